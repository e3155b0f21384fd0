// NVIDIA's driver, once the program has loaded it.
#pragma once

#include <string>

#include "memory/cuda/api.hpp"
#include "memory/kind.hpp"

namespace vb::memory::cuda {

inline constinit Api api;

// The call's name and its result's, for a message.
std::string describe(const char* call, Result result);
// Throws DeviceError unless the result is success.
void check(const char* call, Result result);
#define VB_CUDA(name, ...) check(#name, api.name(__VA_ARGS__))

struct PointerFacts {
  static PointerFacts of(Address address);
  bool is_on_device() const { return is_managed != 0 || type == CU_MEMORYTYPE_DEVICE; }

  Result result = CUDA_SUCCESS;     // Otherwise the rest is empty.
  ContextHandle context = nullptr;  // Null for memory from a pool or from cuMemMap.
  unsigned type = 0, is_managed = 0, has_ipc = 0, syncs_memops = 0;
  int ordinal = 0;
  Allocation allocation;
};

// Makes a context current for a scope. If the application is capturing a graph on another thread, the calls
// in that scope are no part of it, and only those on the whole context spoil it.
class CurrentContext {
 public:
  explicit CurrentContext(ContextHandle context) noexcept;
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext();

 private:
  bool is_pushed_ = false;
  int capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Makes the driver's synchronous copies on that allocation wait until the data is there. RDMA needs that, and
// so do the library's streams, which do not wait for the program's. The call itself waits for such a copy
// that is under way. It needs a current context.
void synchronize_memops(Address address);

std::string pci_address_of(Device device);

}  // namespace vb::memory::cuda
