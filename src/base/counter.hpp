// Event counters. Each is declared once, at namespace scope beside its use:
//
//   Counter pinned{Category::verbs, "verbs_registrations", "Memory regions registered with the adapter."};
//
// That makes an MPI_T performance variable. Its class is AGGREGATE if its name contains "bytes", and
// otherwise COUNTER.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/category.hpp"
#include "base/lock.hpp"

namespace vb {

inline constexpr unsigned max_channels = 17;  // The service channel and 16 for the application.

// A number that one thread at a time changes, with no atomic instruction, and that any thread may read.
class RelaxedCounter {
 public:
  std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  std::uint64_t add(std::uint64_t amount) {
    const std::uint64_t sum = get() + amount;
    set(sum);
    return sum;
  }
  void subtract(std::uint64_t amount) { set(get() - amount); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

class Counter {
 public:
  // If `elsewhere` is given, `get` adds its result, for counts that are kept in another structure.
  Counter(Category category, std::string_view name, std::string_view help,
          std::uint64_t (*elsewhere)() = nullptr);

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
  // For application threads that hold no lock. A counter that uses this must not also use `add_on`.
  void add_here() { threaded() ? add_for_thread() : add_on(0); }
  std::uint64_t get() const;
  // What `add_on` has counted for that channel.
  std::uint64_t get_on(unsigned channel) const {
    return cells_[channel].value.load(std::memory_order_relaxed);
  }

  const std::string_view name;
  const std::string_view help;
  const Category category;

 private:
  void add_for_thread();
  struct alignas(cache_line) Cell {
    std::atomic<std::uint64_t> value{0};
  };
  std::uint64_t (*const elsewhere_)();
  std::atomic<std::uint64_t> shared_{0};
  std::array<Cell, max_channels> cells_;
};

}  // namespace vb
