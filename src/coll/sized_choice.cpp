#include "coll/sized_choice.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace vb::coll {

std::string SizedChoice::accepted_text() const {
  return ChoiceSetting::accepted_text() + "; or NAME:SIZE,...,NAME with rising powers of two";
}

bool SizedChoice::parse(std::string_view text) {
  const std::vector<std::string> steps = split(lower(text));
  std::vector<std::uint8_t> chosen;
  for (const std::string& step : steps) {
    const std::vector<std::string> words = split(step, ':');
    const bool last = &step == &steps.back();
    if (words.size() != (last ? 1 : 2)) return false;
    const auto name = std::ranges::find(choices(), words[0]);
    const auto limit = static_cast<std::uint64_t>(last ? 1 : parse_size(words[1]).value_or(0));
    const std::size_t end = last ? by_power_.size() : std::bit_width(limit);
    if (name == choices().end() || !std::has_single_bit(limit) || end <= chosen.size()) return false;
    chosen.resize(end, static_cast<std::uint8_t>(name - choices().begin()));
  }
  if (steps.empty()) return false;
  std::copy(chosen.begin(), chosen.end(), by_power_.begin());
  text_ = join(steps, ",");
  return ChoiceSetting::parse(steps.size() == 1 ? choices()[chosen[0]] : choices()[0]);
}

}  // namespace vb::coll
