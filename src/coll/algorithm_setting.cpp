#include "coll/algorithm_setting.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace vb::coll {
namespace {

// Released values, which must keep working. A setting accepts an alias if the name is one of its choices.
struct Alias {
  std::string_view alias, name;
};
constexpr std::array<Alias, 8> aliases{{{"shared", "shm"},
                                        {"nodes", "hierarchical"},
                                        {"tree", "binomial"},
                                        {"direct", "linear"},
                                        {"doubling", "recursive_doubling"},
                                        {"halving", "recursive_halving"},
                                        {"split", "scatter_allgather"},
                                        {"split", "rabenseifner"}}};

bool means(std::string_view word, std::string_view choice) {
  return word == choice || std::ranges::any_of(aliases, [&](const Alias& entry) {
           return entry.alias == word && entry.name == choice;
         });
}

}  // namespace

std::string AlgorithmSetting::accepted_text() const {
  std::vector<std::string> accepted = choices(), meanings;
  for (const Alias& entry : aliases) {
    if (std::ranges::count(choices(), entry.name) == 0) continue;
    accepted.emplace_back(entry.alias);
    meanings.push_back(accepted.back() + " means " + std::string(entry.name));
  }
  return "one of " + join(accepted) + "; or NAME:SIZE,...,NAME with rising powers of two; " + join(meanings);
}

bool AlgorithmSetting::parse(std::string_view text) {
  const std::vector<std::string> steps = split(lower(text));
  std::vector<std::uint8_t> chosen;
  for (const std::string& step : steps) {
    const std::vector<std::string> words = split(step, ':');
    const bool last = &step == &steps.back();
    if (words.size() != (last ? 1 : 2)) return false;
    const auto name =
        std::ranges::find_if(choices(), [&](const std::string& choice) { return means(words[0], choice); });
    const auto limit = static_cast<std::uint64_t>(last ? 1 : parse_size(words[1]).value_or(0));
    const std::size_t end = last ? by_power_.size() : std::bit_width(limit);
    if (name == choices().end() || !std::has_single_bit(limit) || end <= chosen.size()) return false;
    chosen.resize(end, static_cast<std::uint8_t>(name - choices().begin()));
  }
  if (steps.empty()) return false;
  std::copy(chosen.begin(), chosen.end(), by_power_.begin());
  forcing -= static_cast<int>(text_ != "auto");
  text_ = join(steps, ",");
  forcing += static_cast<int>(text_ != "auto");
  return ChoiceSetting::parse(steps.size() == 1 ? choices()[chosen[0]] : choices()[0]);
}

}  // namespace vb::coll
