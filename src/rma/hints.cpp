#include "rma/hints.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vb::rma {
namespace {

using Plain = std::optional<std::string>;

Plain flag(std::string_view text) {
  const auto value = parse_flag(text);
  return value ? Plain(*value ? "true" : "false") : std::nullopt;
}

Plain natural(std::string_view text) {
  const auto value = parse_integer(text);
  return value && *value >= 0 ? Plain(std::to_string(*value)) : std::nullopt;
}

Plain orderings(std::string_view text) {
  const std::vector<std::string> words = split(lower(text));
  const bool known = std::all_of(words.begin(), words.end(), [&](const std::string& word) {
    return word == "rar" || word == "raw" || word == "war" || word == "waw" ||
           (word == "none" && words.size() == 1);
  });
  return known && !words.empty() ? Plain(join(words, ",")) : std::nullopt;
}

Plain operations(std::string_view text) {
  const std::string word = lower(trim(text));
  return word == "same_op" || word == "same_op_no_op" ? Plain(word) : std::nullopt;
}

struct Key {
  std::string_view name, initial;
  Plain (*plain)(std::string_view);
  std::string_view accepted;
  bool fixed;  // At creation.
};

constexpr std::array keys{
    Key{"no_locks", "false", flag, "true or false", false},
    Key{"accumulate_ordering", "rar,raw,war,waw", orderings, "none, or some of rar,raw,war,waw", false},
    Key{"accumulate_ops", "same_op_no_op", operations, "same_op or same_op_no_op", false},
    Key{"mpi_accumulate_granularity", "0", natural, "a number of bytes", false},
    Key{"same_size", "false", flag, "true or false", true},
    Key{"same_disp_unit", "false", flag, "true or false", true},
    Key{"alloc_shared_noncontig", "false", flag, "true or false", true},
    Key{accumulate_lock_key, "false", flag, "true or false", true},
};

}  // namespace

Hints::Hints(const comm::Info* info) {
  for (const Key& key : keys) values.set(key.name, key.initial);
  values.set("mpi_memory_alloc_kinds", "mpi,system");
  if (info != nullptr) take(*info, true);
}

void Hints::take(const comm::Info& info, bool creating) {
  for (const Key& key : keys) {
    const auto text = info.get(key.name);
    if (!text || (key.fixed && !creating)) continue;
    if (const Plain value = key.plain(*text)) {
      values.set(key.name, *value);
    } else {
      warn("ignoring the window hint {}={}; give {}", key.name, *text, key.accepted);
    }
  }
}

}  // namespace vb::rma
