// Event counters. Each is declared once, at namespace scope beside its use:
//
//   Counter pinned{"verbs_registrations", "Memory regions registered with the adapter."};
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/lock.hpp"

namespace vb {

inline constexpr unsigned max_channels = 17;  // The service channel and 16 for the application.

class Counter {
 public:
  Counter(std::string_view name, std::string_view help);

  // Sorted by name.
  static const std::vector<Counter*>& all();
  // Throws if there is none of that name.
  static const Counter& named(std::string_view name);

  // From any thread.
  void add(std::uint64_t amount = 1) { shared_.fetch_add(amount, std::memory_order_relaxed); }
  // For the holder of that channel's lock: no atomic instruction, and no line shared with another channel.
  void add_on(unsigned channel, std::uint64_t amount = 1) {
    auto& cell = cells_[channel].value;
    cell.store(cell.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }
  std::uint64_t get() const;

  const std::string_view name;
  const std::string_view help;

 private:
  struct alignas(cache_line) Cell {
    std::atomic<std::uint64_t> value{0};
  };
  std::atomic<std::uint64_t> shared_{0};
  std::array<Cell, max_channels> cells_;
};

}  // namespace vb
