// Three of the driver's calls wait until all the work of their context has finished, and hold up the other
// threads' calls meanwhile: loading a module, closing a mapping and setting the context's flags. That work
// may be a kernel that waits for a message, so the library makes those calls only when the context is idle.
#pragma once

#include <mutex>

#include "memory/cuda/driver.hpp"

namespace vb::memory::cuda {

// Whether the user has said that graphs are captured during MPI calls. Asking whether a context is idle
// spoils a capture, and so does setting the context's flags.
bool may_be_capturing();

// One for each context. Any thread may call it, with the context current.
class IdleCheck {
 public:
  explicit IdleCheck(ContextHandle context) : context_(context) {}

  // Waits a limited time for the work that has been submitted so far, and returns whether it has finished.
  // Work that has outlasted one wait is not waited for again.
  bool becomes_idle();

 private:
  const ContextHandle context_;
  std::mutex mutex_;
  Event event_ = nullptr;
};

}  // namespace vb::memory::cuda
