#include "base/counter.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace vb {
namespace {

std::vector<Counter*>& registry() {
  static std::vector<Counter*> counters;
  return counters;
}

}  // namespace

Counter::Counter(std::string_view name, std::string_view help) : name(name), help(help) {
  registry().insert(std::ranges::upper_bound(registry(), name, {}, &Counter::name), this);
}

const std::vector<Counter*>& Counter::all() { return registry(); }

const Counter& Counter::named(std::string_view name) {
  const auto found = std::ranges::find(all(), name, &Counter::name);
  if (found == all().end()) refuse("there is no counter named {}; verbena-info lists them", name);
  return **found;
}

std::uint64_t Counter::get() const {
  std::uint64_t total = shared_.load(std::memory_order_relaxed);
  for (const Cell& cell : cells_) total += cell.value.load(std::memory_order_relaxed);
  return total;
}

}  // namespace vb
