// The call stack of this thread. None of this allocates, so a signal handler may use it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace vb {

class Backtrace {
 public:
  // In a signal handler it starts where the signal struck.
  Backtrace();
  // For the handler of a fault. If walking a damaged stack has caused it, this ends the walk and does not
  // return.
  static void recover_from_fault();

  // The name of the innermost MPI procedure, or "exit" if the process is exiting; null if there is neither.
  // Taking it from the stack means that no MPI call pays for recording it.
  const char* mpi_call() const;
  // Drops the innermost frames that lie in this library.
  void skip_own_frames();
  // To standard error. Only one thread may call it at a time.
  void print() const;

 private:
  // Each is an address within the instruction that the frame is at.
  std::array<std::uintptr_t, 64> frames_{};
  std::size_t first_ = 0, end_ = 0;
};

// `print_line` for a signal handler, with the format of printf. A line is cut at 500 bytes.
[[gnu::format(printf, 1, 2)]] void print_line_safely(const char* format, ...);

}  // namespace vb
