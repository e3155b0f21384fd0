// A setting that names an algorithm, or one for each range of sizes: "shared:4K, doubling:64K, auto".
#pragma once

#include <array>
#include <bit>

#include "base/setting.hpp"

namespace vb::coll {

// `index` is that of a choice for all sizes, and otherwise 0.
class SizedChoice final : public ChoiceSetting {
 public:
  SizedChoice(std::string_view name, std::vector<std::string> choices, std::string_view help)
      : ChoiceSetting(Category::coll, name, std::move(choices), help, Change::together) {}
  std::size_t index_for(std::size_t bytes) const {
    return by_power_[std::bit_width(bytes - (bytes != 0))].load(std::memory_order_relaxed);
  }
  std::string value_text() const override { return text_; }
  std::string accepted_text() const override;
  bool parse(std::string_view text) override;

 private:
  std::array<std::atomic<std::uint8_t>, 65> by_power_{};  // For sizes up to 2 to that power.
  std::string text_ = "auto";
};

}  // namespace vb::coll
