#include "comm/hints.hpp"

#include <algorithm>

#include "base/hint.hpp"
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
  for (const auto& [key, value] : info->entries()) {
    if (std::ranges::count(assertions, key) != 0) {
      const std::optional<bool> flag = parse_flag(value);
      flag ? kept_hints(comm)->set(key, *flag ? "true" : "false")
           : warn_of_hint(key, value, "is ignored; give true or false");
    } else if (key == asserted_kinds_key) {
      std::ranges::all_of(split(value), is_supported_kind)
          ? kept_hints(comm)->set(key, value)
          : warn_of_hint(key, value, "is ignored; the kinds of memory are mpi and system");
    } else if (lower(trim(key)).starts_with("mpi_assert_")) {
      warn_of_hint(key, value, "is ignored; check the key's spelling, in small letters");
    }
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
    if (!is_supported_kind(kind))
      warn_of_hint(memory_kinds_key, kind, "is not granted; the kinds of memory are mpi and system");
  }
  return join(kinds, ",");
}

}  // namespace vb::comm
