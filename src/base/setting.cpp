#include "base/setting.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vb {
namespace {

constexpr std::string_view prefix = "VERBENA_";
constexpr std::string_view multiples = "KMG";

std::vector<Setting*>& registry() {
  static std::vector<Setting*> settings;
  return settings;
}

std::string with_multiple(std::int64_t value) {
  std::size_t power = 0;
  for (; value != 0 && value % 1024 == 0 && power < multiples.size(); ++power) value /= 1024;
  return fmt::format("{}{}", value, power == 0 ? "" : multiples.substr(power - 1, 1));
}

}  // namespace

Setting::Setting(std::string_view name, std::string_view help) : name(name), help(help) {
  registry().insert(std::ranges::upper_bound(registry(), name, {}, &Setting::name), this);
}

const std::vector<Setting*>& Setting::all() { return registry(); }

std::string Setting::variable() const { return std::string(prefix) + upper(name); }

void Setting::load_all() {
  for (Setting* setting : all()) {
    const char* given = std::getenv(setting->variable().c_str());
    const std::string_view text = trim(given != nullptr ? given : "");
    if (!text.empty() && !setting->parse(text)) {
      refuse("{} is \"{}\"; set it to {}", setting->variable(), text, setting->accepted_text());
    }
  }
}

std::vector<std::string> Setting::unknown_variables() {
  std::vector<std::string> messages;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const std::string_view given = assignment.substr(0, assignment.find('='));
    const std::string capitals = upper(given);
    if (!capitals.starts_with(prefix)) continue;
    if (std::ranges::find(all(), capitals, &Setting::variable) == all().end()) {
      messages.push_back(fmt::format("{} is not a setting and is ignored; verbena-info lists them", given));
    } else if (given != capitals) {
      messages.push_back(fmt::format("{} is ignored; write it as {}", given, capitals));
    }
  }
  return messages;
}

std::string IntegerSetting::value_text() const { return with_multiple(value_); }

std::string IntegerSetting::accepted_text() const {
  return fmt::format("a whole number from {} to {}", with_multiple(range_.least), with_multiple(range_.most));
}

bool IntegerSetting::parse(std::string_view text) {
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
    return false;
  if (value < range_.least || value > range_.most) return false;
  value_ = value;
  return true;
}

bool FlagSetting::parse(std::string_view text) {
  const auto flag = parse_flag(text);
  value_ = flag.value_or(value_);
  return flag.has_value();
}

std::string ChoiceSetting::accepted_text() const { return "one of " + join(choices_); }

bool ChoiceSetting::parse(std::string_view text) {
  const auto found = std::ranges::find(choices_, lower(trim(text)));
  if (found == choices_.end()) return false;
  index_ = static_cast<std::size_t>(found - choices_.begin());
  return true;
}

bool TextSetting::parse(std::string_view text) {
  value_ = trim(text);
  return true;
}

}  // namespace vb
