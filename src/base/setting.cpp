#include "base/setting.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <numeric>

#include "base/error.hpp"
#include "base/settings_file.hpp"
#include "base/text.hpp"

namespace vb {
namespace {

constexpr std::string_view prefix = "VERBENA_";
constexpr std::string_view multiples = "KMG";

std::vector<Setting*>& all_settings() {
  static std::vector<Setting*> settings;
  return settings;
}

TextSetting settings_file{Category::runtime, "settings_file", "", "a file's path",
                          "A file of settings, such as verbena-bench --tune writes. Variables override it."};

constinit std::mutex changes;  // Guards `started`, and serialises MPI_T's reads and writes.
constinit bool started = false;

// The fewest insertions, deletions and replacements that turn one into the other.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// Suggests the nearest variable, if `capitals` is within a few typos of it, or has the right prefix and is a
// part of it.
std::optional<std::string> meant_by(std::string_view capitals) {
  const bool prefixed = capitals.starts_with(prefix);
  const std::string_view rest = capitals.substr(prefixed ? prefix.size() : 0);
  const std::size_t typos = prefixed ? std::clamp<std::size_t>(rest.size() / 3, 1, 4) : 2;
  std::optional<std::pair<std::size_t, std::string>> best;
  for (const Setting* setting : Setting::all()) {
    const std::string variable = setting->variable();
    const std::pair candidate{edit_distance(capitals, variable), variable};
    const bool part = prefixed && rest.size() >= 4 && variable.find(rest, prefix.size()) != std::string::npos;
    if ((candidate.first <= typos || part) && (!best || candidate < *best)) best = candidate;
  }
  return best ? std::optional(best->second) : std::nullopt;
}

std::string with_multiple(std::int64_t value) {
  std::size_t power = 0;
  for (; value != 0 && value % 1024 == 0 && power < multiples.size(); ++power) value /= 1024;
  return fmt::format("{}{}", value, power == 0 ? "" : multiples.substr(power - 1, 1));
}

}  // namespace

Setting::Setting(Category category, std::string_view name, std::string_view help, Change change)
    : name(name), help(help), change(change), category(category) {
  all_settings().insert(std::ranges::upper_bound(all_settings(), name, {}, &Setting::name), this);
}

const std::vector<Setting*>& Setting::all() { return all_settings(); }

std::string Setting::variable() const { return std::string(prefix) + upper(name); }

void Setting::load() {
  const auto in_environment = [](const Setting& setting) {
    const char* given = std::getenv(setting.variable().c_str());
    return trim(given != nullptr ? given : "");
  };
  settings_file.take(in_environment(settings_file));
  for (const Assignment& assignment : read_settings_file(settings_file.get())) {
    const std::string &place = assignment.place, &given = assignment.name;
    const std::string variable = given.starts_with(prefix) ? given : std::string(prefix) + given;
    const auto found = std::ranges::find(all(), variable, &Setting::variable);
    if (found == all().end() || *found == &settings_file) {
      const auto meant = found == all().end() ? meant_by(variable) : std::nullopt;
      throw_setup_error("{}: {} is no setting for a file; {}", place, given,
                        meant ? fmt::format("did you mean {}?", *meant) : "verbena-info lists them");
    }
    const std::string text = assignment.value((*found)->accepted_text().ends_with("path"));
    if (!(*found)->take(text))
      throw_setup_error("{}: {} is \"{}\"; set it to {}", place, given, text, (*found)->accepted_text());
  }
  for (Setting* setting : all()) {
    if (const std::string_view text = in_environment(*setting); !setting->take(text))
      throw_setup_error("{} is \"{}\"; set it to {}", setting->variable(), text, setting->accepted_text());
  }
}

void Setting::load_all() {
  const std::lock_guard lock(changes);
  started = true;
  load();
}

void Setting::preview_all() {
  const std::lock_guard lock(changes);
  try {
    if (!started) load();
  } catch (const std::runtime_error&) {
    return;
  }
}

Setting::Written Setting::write(std::string_view text) {
  const std::lock_guard lock(changes);
  if (started && change == Change::before_start) return Written::too_late;
  if (!parse(trim(text))) return Written::refused;
  written_ = true;
  return Written::done;
}

std::string Setting::read() const {
  const std::lock_guard lock(changes);
  return value_text();
}

std::vector<std::string> Setting::unknown_variables() {
  std::vector<std::string> messages;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const std::string_view given = assignment.substr(0, assignment.find('='));
    const std::string capitals = upper(given);
    if (edit_distance(capitals.substr(0, prefix.size()), prefix) > 2) continue;
    const std::optional<std::string> meant = meant_by(capitals);
    if (meant == given) continue;
    if (meant == capitals) {
      messages.push_back(fmt::format("{} is ignored; write it as {}", given, capitals));
    } else if (meant) {
      messages.push_back(fmt::format("{} is not a setting and is ignored; did you mean {}?", given, *meant));
    } else if (capitals.starts_with(prefix)) {
      messages.push_back(fmt::format("{} is not a setting and is ignored; verbena-info lists them", given));
    }
  }
  return messages;
}

std::string IntegerSetting::value_text() const { return with_multiple(get()); }

std::string IntegerSetting::accepted_text() const {
  return fmt::format("a whole number from {} to {}", with_multiple(range_.least), with_multiple(range_.most));
}

std::optional<std::int64_t> parse_size(std::string_view text) {
  const std::string capitals = upper(text);
  const std::size_t digits = std::min(capitals.find_first_of("KMGB"), capitals.size());
  std::string_view unit = std::string_view(capitals).substr(digits);
  std::int64_t factor = 1;
  if (!unit.empty() && unit[0] != 'B') {
    factor <<= 10 * (multiples.find(unit[0]) + 1);
    unit.remove_prefix(unit.ends_with("IB") ? 2 : 1);
  }
  const auto number = parse_integer(text.substr(0, digits));
  std::int64_t value = 0;
  if (!number || !(unit.empty() || unit == "B") || __builtin_mul_overflow(*number, factor, &value))
    return std::nullopt;
  return value;
}

bool IntegerSetting::parse(std::string_view text) {
  const auto value = parse_size(text);
  if (!value || *value < range_.least || *value > range_.most) return false;
  value_ = *value;
  return true;
}

bool FlagSetting::parse(std::string_view text) {
  const auto flag = parse_flag(text);
  value_ = flag.value_or(get());
  return flag.has_value();
}

std::string ChoiceSetting::accepted_text() const { return "one of " + join(choices_); }

bool ChoiceSetting::parse(std::string_view text) {
  std::string word = lower(trim(text));
  if (const std::optional<bool> flag = parse_flag(word)) {
    // A setting that can be "none" also takes on and off, where on means its default.
    const bool has_none = std::ranges::count(choices_, "none") != 0;
    word = *flag ? (has_none ? choices_[0] : "on") : (has_none ? "none" : "off");
  }
  const auto found = std::ranges::find(choices_, word);
  if (found == choices_.end()) return false;
  index_ = static_cast<std::size_t>(found - choices_.begin());
  return true;
}

bool TextSetting::parse(std::string_view text) {
  value_ = trim(text);
  return true;
}

}  // namespace vb
