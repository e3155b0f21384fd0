// Cross-memory attach: copying straight between this process and a neighbour, by process_vm_readv and
// process_vm_writev. The kernel pins the neighbour's pages one by one, so on many machines this is slower
// than two copies through shared memory. But it needs no help from the neighbour.
#pragma once

#include "netmod/shm/layout.hpp"

namespace vb::netmod::shm {

// Lets the other children of this process's launcher attach, where Yama would allow only its ancestors.
void allow_cross_memory_attach();

// What copying has cost on one channel of this process.
struct CopyCosts {
  std::atomic<CopyCost> by_messages{0};  // Both copies together.
  std::atomic<CopyCost> by_kernel{0}, by_loads{0};
  std::atomic<std::uint32_t> comparisons{0};
};

// It implements those calls of Neighbour that have the same names.
class CrossMemory {
 public:
  CrossMemory(Peer peer, const Area& target, Doorbell& own, CopyCosts& costs)
      : peer_(peer), target_(target.preamble()), doorbell_(target.doorbell()), own_(own), costs_(costs) {}
  bool is_accessible();
  bool calls_for_single_copy(std::size_t size, Neighbour::Copier copier);
  bool read(Neighbour::Runs to, Neighbour::Runs from) { return copy(process_vm_readv, to, from); }
  bool write(Neighbour::Runs from, Neighbour::Runs to) { return copy(process_vm_writev, from, to); }

 private:
  using Clock = std::chrono::steady_clock;
  bool is_polling(Clock::duration patience);
  bool copy(decltype(&process_vm_readv) call, Neighbour::Runs here, Neighbour::Runs there);

  enum class Permission : std::uint8_t { unknown, granted, refused };
  const Peer peer_;
  std::atomic<Permission> permission_{Permission::unknown};
  const Preamble& target_;
  const Doorbell& doorbell_;
  Doorbell& own_;
  CopyCosts& costs_;
  // What `is_polling` last found. Threads may mix these up, which can only lead to the slower way.
  std::atomic<std::uint32_t> last_heartbeat_{0};
  std::atomic<bool> was_polling_{false};
  std::atomic<Clock::time_point> last_look_{};
};

}  // namespace vb::netmod::shm
