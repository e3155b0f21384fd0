#include "netmod/shm/cross_memory.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/counter.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"

namespace vb::netmod::shm {
namespace {

using namespace std::chrono_literals;

enum SingleCopy : std::size_t { where_it_wins, wherever_possible, nowhere };
ChoiceSetting single_copy{
    Category::shm,
    "shm_single_copy",
    {"auto", "on", "off"},
    "Whether long messages, and puts and gets on the program's own memory, are copied straight between two "
    "ranks by the kernel, if it allows that. With auto they are while the other rank is outside MPI, and "
    "where that has proved faster."};

Counter attached_bytes{Category::shm, "shm_cross_memory_bytes",
                       "Bytes that the kernel has copied between this rank and another of its node."};

constexpr std::size_t least_timed = 64 << 10;  // The cost of a shorter copy is mostly that of the call.

}  // namespace

// Without Yama this fails, and is not needed.
void allow_cross_memory_attach() {
  if (single_copy.index() != nowhere && getppid() > 1) prctl(PR_SET_PTRACER, getppid());
}

bool CrossMemory::is_accessible() {
  if (permission_.load(std::memory_order_relaxed) == Permission::unknown) {
    std::uint64_t key = 0;
    const iovec here{&key, sizeof key}, there{memory_at(target_.key_address), sizeof key};
    const bool wanted = single_copy.index() != nowhere;
    const bool has_read = wanted && process_vm_readv(target_.pid, &here, 1, &there, 1, 0) == sizeof key;
    const bool granted = has_read && key == target_.key;
    VB_LOG(path, "rank {}: cross-memory attach is {}", peer_,
           granted    ? "allowed"
           : has_read ? "impossible, because that rank is in another PID namespace"
           : wanted   ? "refused: " + errno_text(errno)
                      : "off, by VERBENA_SHM_SINGLE_COPY");
    permission_.store(granted ? Permission::granted : Permission::refused, std::memory_order_relaxed);
  }
  return permission_.load(std::memory_order_relaxed) == Permission::granted;
}

bool CrossMemory::calls_for_single_copy(std::size_t size, Neighbour::Copier copier) {
  const bool by_loads = copier == Neighbour::Copier::loads;
  if (!by_loads && !is_accessible()) return false;
  if (single_copy.index() == wherever_possible) return true;
  // With one sender and one receiver, the two copies of messages overlap, and the kernel cannot beat them.
  if (copier != Neighbour::Copier::kernel && size >= least_timed) {
    // A single copy has a cost that is not measured: the sender's next stores must take its lines back from
    // the reader. That is up to twice what plain loads take, and a smaller part of the kernel's time.
    const CopyCost single = (by_loads ? costs_.by_loads : costs_.by_kernel).load(std::memory_order_relaxed);
    const CopyCost twice = costs_.by_messages.load(std::memory_order_relaxed);
    const bool wins = single != 0 && (by_loads ? 3 * single < twice : 4 * single < 3 * twice);
    // Now and then the loser is taken, to keep its cost up to date.
    if (wins != (costs_.comparisons.fetch_add(1, std::memory_order_relaxed) % 64 == 4)) return true;
  }
  // It is not worth waiting for much longer than the kernel would take.
  return !is_polling(std::min<Clock::duration>(700ns + std::chrono::nanoseconds(size / 16), 6us));
}

bool CrossMemory::is_polling(Clock::duration patience) {
  constexpr auto relaxed = std::memory_order_relaxed;
  const Clock::time_point start = Clock::now();
  const Clock::duration age = start - last_look_.load(relaxed);
  if (age < 5us && was_polling_.load(relaxed)) return true;
  const std::uint32_t first = doorbell_.heartbeat.load(relaxed);
  const bool has_polled = first != last_heartbeat_.load(relaxed);
  bool polls = has_polled && age < 10us;
  // The neighbour may be watching this process in the same way.
  for (; has_polled && !polls && Clock::now() < start + patience; own_.beat())
    polls = doorbell_.heartbeat.load(relaxed) != first;
  last_heartbeat_.store(first, relaxed);
  was_polling_.store(polls, relaxed);
  last_look_.store(start, relaxed);
  return polls;
}

bool CrossMemory::copy(decltype(&process_vm_readv) call, Neighbour::Runs here, Neighbour::Runs there) {
  std::size_t size = 0;
  for (const iovec& run : here) size += run.iov_len;
  const Clock::time_point start = size >= least_timed ? Clock::now() : Clock::time_point{};
  if (call(target_.pid, here.data(), here.size(), there.data(), there.size(), 0) !=
      static_cast<ssize_t>(size))
    return false;
  if (size >= least_timed) costs_.by_kernel.store(cost_since(start, size), std::memory_order_relaxed);
  attached_bytes.add(size);
  own_.beat();
  return true;
}

}  // namespace vb::netmod::shm
