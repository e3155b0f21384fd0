#include "base/counter.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace vb {
namespace {

std::vector<Counter*>& all_counters() {
  static std::vector<Counter*> counters;
  return counters;
}

}  // namespace

Counter::Counter(Category category, std::string_view name, std::string_view help,
                 std::uint64_t (*elsewhere)())
    : name(name), help(help), category(category), elsewhere_(elsewhere) {
  all_counters().insert(std::ranges::upper_bound(all_counters(), name, {}, &Counter::name), this);
}

const std::vector<Counter*>& Counter::all() { return all_counters(); }

const Counter& Counter::named(std::string_view name) {
  const auto found = std::ranges::find(all(), name, &Counter::name);
  if (found == all().end()) throw_setup_error("there is no counter named {}; verbena-info lists them", name);
  return **found;
}

void Counter::add_for_thread() {
  static constinit std::atomic<unsigned> threads{0};
  thread_local const unsigned cell = threads.fetch_add(1, std::memory_order_relaxed) % max_channels;
  cells_[cell].value.fetch_add(1, std::memory_order_relaxed);
}

std::uint64_t Counter::get() const {
  std::uint64_t total = shared_.load(std::memory_order_relaxed) + (elsewhere_ != nullptr ? elsewhere_() : 0);
  for (const Cell& cell : cells_) total += cell.value.load(std::memory_order_relaxed);
  return total;
}

}  // namespace vb
