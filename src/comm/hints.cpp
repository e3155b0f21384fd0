#include "comm/hints.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace vb::comm {
namespace {

constexpr std::array assertions{"mpi_assert_no_any_tag", "mpi_assert_no_any_source",
                                "mpi_assert_exact_length", "mpi_assert_allow_overtaking",
                                "mpi_assert_strict_persistent_collective_ordering"};
constexpr const char* asserted_kinds_key = "mpi_assert_memory_alloc_kinds";

bool is_default_kind(std::string_view kind) { return lower(kind) == "mpi" || lower(kind) == "system"; }

bool is_supported_kind(std::string_view kind) {
  const std::string name = lower(kind);
  return is_default_kind(kind) || name == "mpi:alloc_mem" || name == "mpi:win_allocate" ||
         name == "mpi:win_allocate_shared";
}

Ref<Info> kept_hints(Comm& comm) {
  const Guard guard(comm.annotation_lock);
  if (!comm.hints) comm.hints = make<Info>();
  return comm.hints;
}

}  // namespace

void set_hints(Comm& comm, const Info* info) {
  if (info == nullptr) return;
  for (const char* key : assertions) {
    const std::optional<std::string> value = info->get(key);
    if (!value) continue;
    if (const std::optional<bool> flag = parse_flag(*value)) {
      kept_hints(comm)->set(key, *flag ? "true" : "false");
    } else {
      warn("the hint {} is ignored, since its value is '{}'; use true or false", key, *value);
    }
  }
  if (const std::optional<std::string> value = info->get(asserted_kinds_key)) {
    const std::vector<std::string> kinds = split(*value);
    if (std::all_of(kinds.begin(), kinds.end(), is_supported_kind))
      kept_hints(comm)->set(asserted_kinds_key, *value);
  }
}

Ref<Info> hints_of(Comm& comm) {
  auto all = make<Info>();
  for (const char* key : assertions) all->set(key, "false");
  all->set(memory_kinds_key, comm.session ? comm.session->memory_kinds : memory_kinds());
  for (const auto& [key, value] : kept_hints(comm)->entries()) all->set(key, value);
  return all;
}

std::string memory_kinds(std::string_view requested) {
  std::vector<std::string> kinds{"mpi", "system"};
  for (const std::string& kind : split(requested)) {
    if (is_supported_kind(kind) && !is_default_kind(kind)) kinds.push_back(kind);
  }
  return join(kinds, ",");
}

}  // namespace vb::comm
