// A setting that names an algorithm, or one for each range of sizes: "shm:4K, binomial:64K, auto".
// It also accepts the names that earlier releases gave the algorithms, and reads back with the names that it
// was given.
#pragma once

#include <array>
#include <bit>

#include "base/setting.hpp"

namespace vb::coll {

// `index()` is that of the choice if one name covers all sizes. For a list it is 0, as for "auto".
class AlgorithmSetting final : public ChoiceSetting {
 public:
  AlgorithmSetting(std::string_view name, std::vector<std::string> choices, std::string_view help)
      : ChoiceSetting(Category::coll, name, std::move(choices), help, Change::together) {}
  std::size_t index_for(std::size_t bytes) const {
    return by_power_[std::bit_width(bytes - (bytes != 0))].load(std::memory_order_relaxed);
  }
  // Whether any such setting is other than "auto".
  static bool any_forces() { return forcing.load(std::memory_order_relaxed) != 0; }
  std::string value_text() const override { return text_; }
  std::string accepted_text() const override;
  bool parse(std::string_view text) override;

 private:
  static inline constinit std::atomic<int> forcing{0};
  // Entry i is the index of the choice for sizes above 2^(i-1) and up to 2^i.
  std::array<std::atomic<std::uint8_t>, 65> by_power_{};
  std::string text_ = "auto";
};

}  // namespace vb::coll
