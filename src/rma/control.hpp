// The words beside each rank's window memory that origins synchronise on. All zeros is the initial state.
#pragma once

#include <cstdint>

#include "base/lock.hpp"
#include "rma/attachment_log.hpp"

namespace vb::rma {

enum class Word : std::uint8_t {
  lock,         // MPI_Win_lock; see locks.cpp.
  writers,      // The queue for an exclusive lock.
  accumulates,  // The queue of origins that combine by get and put.
  gate,         // Keeps a dynamic window's log still; see attachments.cpp.
};

struct alignas(cache_line) Control {
  // Updated by NIC atomics or by CPU atomics, never by both in one window.
  std::array<std::uint64_t, 4> words;
  LogHeader log;  // Of a dynamic window's attached memory.

  alignas(cache_line) SpinLock combining;  // Held by a CPU that accumulates without atomics.
};

}  // namespace vb::rma
