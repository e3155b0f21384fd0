#include "rma/hints.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "comm/hints.hpp"

namespace vb::rma {
namespace {

// Each parser below returns a hint's value in canonical form, or nothing if the value is invalid.
using Canonical = std::optional<std::string>;

Canonical flag(std::string_view text) {
  const auto value = parse_flag(text);
  return value ? Canonical(*value ? "true" : "false") : std::nullopt;
}

Canonical natural(std::string_view text) {
  const auto value = parse_size(trim(text));
  return value && *value >= 0 ? Canonical(std::to_string(*value)) : std::nullopt;
}

Canonical orderings(std::string_view text) {
  const std::vector<std::string> words = split(lower(text));
  const bool known = std::all_of(words.begin(), words.end(), [&](const std::string& word) {
    return word == "rar" || word == "raw" || word == "war" || word == "waw" ||
           (word == "none" && words.size() == 1);
  });
  return known && !words.empty() ? Canonical(join(words, ",")) : std::nullopt;
}

Canonical operations(std::string_view text) {
  const std::string word = lower(trim(text));
  return word == "same_op" || word == "same_op_no_op" ? Canonical(word) : std::nullopt;
}

Canonical power_of_two(std::string_view text) {
  const auto value = parse_alignment(text);
  return value ? Canonical(std::to_string(*value)) : std::nullopt;
}

// The standard wants this one reported as it was given.
Canonical supported_kinds(std::string_view text) {
  return std::ranges::all_of(split(text), comm::is_supported_kind) ? Canonical(text) : std::nullopt;
}

struct Key {
  std::string_view name, initial;  // With no initial value, it is reported only once it is set.
  Canonical (*parse)(std::string_view);
  std::string_view accepted;  // The valid values, for the warning.
  bool fixed;                 // Whether it can be set only when the window is made.
};

constexpr std::array keys{
    Key{"no_locks", "false", flag, "true or false", false},
    Key{"accumulate_ordering", "rar,raw,war,waw", orderings, "none, or some of rar,raw,war,waw", false},
    Key{"accumulate_ops", "same_op_no_op", operations, "same_op or same_op_no_op", false},
    Key{"mpi_accumulate_granularity", "0", natural, "a number of bytes", false},
    Key{"same_size", "false", flag, "true or false", true},
    Key{"same_disp_unit", "false", flag, "true or false", true},
    Key{"alloc_shared_noncontig", "false", flag, "true or false", true},
    Key{alignment_key, "", power_of_two, "a power of two", true},
    Key{comm::asserted_kinds_key, "", supported_kinds, "kinds of memory that work here, such as mpi,system",
        false},
    Key{accumulate_lock_key, "false", flag, "true or false", true},
    Key{adapter_only_key, "false", flag, "true or false", true},
};

}  // namespace

std::optional<std::size_t> parse_alignment(std::string_view text) {
  const std::int64_t value = parse_size(trim(text)).value_or(0);
  if (value <= 0 || !std::has_single_bit(static_cast<std::size_t>(value))) return std::nullopt;
  return value;
}

Hints::Hints(const comm::Info* info) {
  for (const Key& key : keys) {
    if (!key.initial.empty()) values.set(key.name, key.initial);
  }
  if (info != nullptr) take(*info, true);
}

std::size_t Hints::alignment() const {
  return parse_alignment(values.get(alignment_key).value_or("")).value_or(1);
}

void Hints::take(const comm::Info& info, bool creating) {
  for (const auto& [name, text] : info.entries()) {
    const auto* const key = std::ranges::find(keys, lower(name), &Key::name);
    if (key == keys.end()) {
      // Other keys are meant for other objects, or other libraries.
      if (lower(name).starts_with("verbena_"))
        warn("ignoring the window hint {}, which does not exist; check its spelling", name);
      continue;
    }
    const Canonical value = key->parse(text);
    if (!value) {
      warn("ignoring the window hint {}={}; give {}", name, text, key->accepted);
    } else if (creating || !key->fixed) {
      values.set(key->name, *value);
    } else if (!is(key->name, *value)) {
      warn("ignoring the window hint {}={}; give it when the window is made", name, text);
    }
  }
}

}  // namespace vb::rma
