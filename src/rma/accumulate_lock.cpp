#include "rma/accumulate_lock.hpp"

#include "runtime/fault/faults.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::rma {

void AccumulateLock::contend() {
  if (own_name == 0) own_name = runtime::unique_name_of(runtime::self());
  const auto has_died = [](std::uint64_t holder) {
    const runtime::Failures known = runtime::known_failures();
    return std::ranges::count(std::span(known.peers).first(known.settled), holder, runtime::unique_name_of) !=
           0;
  };
  for (unsigned tries = 1;; ++tries) {
    std::uint64_t holder = holder_.load(std::memory_order_relaxed);
    const bool is_free = holder == 0 || (tries % 1024 == 0 && runtime::has_faults() && has_died(holder));
    if (is_free && holder_.compare_exchange_strong(holder, own_name, std::memory_order_acquire)) return;
    tries < 64 ? cpu_relax() : void(sched_yield());
  }
}

}  // namespace vb::rma
