// The words beside each rank's window memory that origins synchronise on. All zeros is the initial state.
#pragma once

#include <array>
#include <cstdint>

#include "base/lock.hpp"
#include "memory/kind.hpp"
#include "memory/shared_blocks.hpp"
#include "rma/accumulate_lock.hpp"
#include "rma/attachment_log.hpp"

namespace vb::rma {

// The fields of the lock words are sized for this.
inline constexpr std::uint64_t most_window_ranks = 1 << 21;

enum class Word : std::uint8_t {
  lock,         // The reader-writer lock of MPI_Win_lock; see locks.cpp.
  writers,      // The ticket lock with which origins queue for an exclusive lock.
  accumulates,  // The ticket lock of origins that accumulate by get and put.
  attachments,  // The reader-writer lock on a dynamic window's attached memory; see attachments.cpp.
};

struct alignas(cache_line) Control {
  // Updated by NIC atomics or by CPU atomics, never by both in one window.
  std::array<std::uint64_t, 4> words;
  LogHeader log;  // Where origins find the log of a dynamic window's attached memory.

  alignas(cache_line) AccumulateLock accumulate_lock;  // Held by a CPU that accumulates without atomics.
  memory::SharedBlock block;                           // Set if the window's memory lies in one.
  bool is_on_device = false;  // Whether it is a GPU's, and how the node's other ranks can then map it.
  memory::SharedAllocation device;
};

}  // namespace vb::rma
