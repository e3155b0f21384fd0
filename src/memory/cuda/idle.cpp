#include "memory/cuda/idle.hpp"

#include <chrono>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"

namespace vb::memory::cuda {
namespace {

FlagSetting concurrent_capture{
    Category::gpu, "gpu_concurrent_capture", false,
    "Whether the program captures CUDA graphs while MPI calls run. The library then avoids the driver's "
    "calls that would spoil a capture, and so may wait for running kernels."};

// Most kernels end far sooner, and doing without the call can cost about as much.
constexpr std::chrono::seconds longest_wait{1};

}  // namespace

bool may_be_capturing() { return concurrent_capture.get(); }

// A driver for CUDA 12.4 or earlier cannot tell. If the context has failed, the call that follows says why.
bool IdleCheck::becomes_idle() {
  if (api.cuCtxRecordEvent == nullptr || may_be_capturing()) return true;
  const std::lock_guard lock(mutex_);
  const auto is_busy = [this] { return api.cuEventQuery(event_) == CUDA_ERROR_NOT_READY; };
  if (event_ == nullptr && api.cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) return true;
  if (is_busy()) return false;
  if (api.cuCtxRecordEvent(context_, event_) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    warn("asking whether the GPU is idle has spoiled the capture of a CUDA graph; set {}=on",
         concurrent_capture.variable());
  for (const auto limit = std::chrono::steady_clock::now() + longest_wait; is_busy();
       std::this_thread::yield()) {
    if (std::chrono::steady_clock::now() < limit) continue;
    VB_LOG(memory, "the GPU stays busy, so the calls that would wait for it are put off");
    return false;
  }
  return true;
}

}  // namespace vb::memory::cuda
