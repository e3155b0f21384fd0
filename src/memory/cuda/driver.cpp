#include "memory/cuda/driver.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/text.hpp"
#include "memory/cuda/context.hpp"
#include "memory/cuda/visible.hpp"
#include "memory/drivers.hpp"
#include "memory/map.hpp"

namespace vb::memory {
namespace cuda {
namespace {

const char* missing_function = nullptr;

void attach(void* library) {
#define VB_CUDA_LOAD(name, ...) api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, #name));
#define VB_CUDA_REQUIRE(name, ...) \
  if (api.name == nullptr) missing_function = #name;
  VB_CUDA_FUNCTIONS(VB_CUDA_LOAD)
  VB_CUDA_NEWER_FUNCTIONS(VB_CUDA_LOAD)
  VB_CUDA_FUNCTIONS(VB_CUDA_REQUIRE)
#undef VB_CUDA_LOAD
#undef VB_CUDA_REQUIRE
  dlerror();
}

// The toolkit's stub of the driver has every function, but each returns an error.
bool is_usable() {
  const char* name = nullptr;
  return missing_function == nullptr && api.cuGetErrorName(CUDA_SUCCESS, &name) == CUDA_SUCCESS;
}

struct Contexts {
  std::mutex mutex;
  // By the driver's id. A handle would not do, because it stays the same when the program resets its GPU.
  std::map<Id, const Context*> known;
  std::map<int, ContextHandle> primary;  // By the GPU's ordinal.
};
Contexts& contexts = *new Contexts;

// The program has memory on that GPU, so this makes no context on one that it does not use.
ContextHandle primary_context(int ordinal) {
  const std::lock_guard lock(contexts.mutex);
  ContextHandle& handle = contexts.primary[ordinal];
  if (handle == nullptr) {
    Device device = 0;
    VB_CUDA(cuDeviceGet, &device, ordinal);
    VB_CUDA(cuDevicePrimaryCtxRetain, &handle, device);
  }
  return handle;
}

const Context& context_of(ContextHandle handle) {
  Id id = 0;
  VB_CUDA(cuCtxGetId, handle, &id);
  const std::lock_guard lock(contexts.mutex);
  const Context*& context = contexts.known[id];
  if (context == nullptr) context = new Context(handle);
  return *context;
}

// Only managed memory and that of cuMemMap on the host may belong to no GPU in particular.
ContextHandle context_for(const PointerFacts& facts) {
  ContextHandle handle = facts.context;
  if (handle == nullptr && (facts.is_managed != 0 || facts.type != CU_MEMORYTYPE_DEVICE))
    api.cuCtxGetCurrent(&handle);
  return handle != nullptr ? handle : primary_context(facts.ordinal);
}

Owner owner_of(const void* address) {
  const PointerFacts facts = PointerFacts::of(address_of(address));
  if (!facts.is_on_device()) {
    // A kernel's fault may fail the query, and cuMemMap can map host memory for the GPU alone.
    const bool has_failed = facts.result != CUDA_SUCCESS && facts.result != CUDA_ERROR_NOT_INITIALIZED &&
                            facts.result != CUDA_ERROR_DEINITIALIZED;
    const bool is_doubtful = has_failed || (facts.type == CU_MEMORYTYPE_HOST && facts.context == nullptr);
    if (!is_doubtful || is_readable(address)) return {};
    check("cuPointerGetAttributes", facts.result);
  }
  if (missing_function != nullptr) {
    throw DeviceError(fmt::format("NVIDIA's driver lacks {}; GPU buffers need one for CUDA 12.1 or later",
                                  missing_function));
  }
  const ContextHandle handle = context_for(facts);
  const Context& context = context_of(handle);
  if (facts.has_ipc == 0) {
    context.synchronize_all_memops();
  } else if (facts.syncs_memops == 0) {
    const CurrentContext current(handle);
    synchronize_memops(address_of(address));
  }
  return {&context, facts.allocation};
}

std::string expected_gpu(bool is_attached) {
  // This fails unless the thread has a context.
  if (Device device = 0; is_attached && is_usable() && api.cuCtxGetDevice(&device) == CUDA_SUCCESS)
    return pci_address_of(device);
  return only_visible_gpu("/", std::getenv("CUDA_VISIBLE_DEVICES"));
}

constexpr std::array<std::string_view, 3> restrictors{"device", "managed", "host"};
// The first is made on demand, and the last is Windows' passage into its Linux subsystem.
constexpr std::array signs{"/dev/nvidiactl", "/proc/driver/nvidia/version", "/dev/dxg"};

}  // namespace

std::string describe(const char* call, Result result) {
  const char* name = nullptr;
  api.cuGetErrorName(result, &name);
  const std::string_view full = call;
  return fmt::format("{} has failed with {}", full.substr(0, full.find('_')),
                     name != nullptr ? name : std::to_string(result));
}

void check(const char* call, Result result) {
  if (result == CUDA_SUCCESS) return;
  const char* const remedy = result == CUDA_ERROR_OUT_OF_MEMORY ? "leave some of the GPU's memory free"
                             : result == CUDA_ERROR_INVALID_VALUE
                                 ? "check that the buffer is still allocated"
                                 : "see whether a kernel has failed earlier, with compute-sanitizer";
  throw DeviceError(fmt::format("the GPU driver's {}; {}", describe(call, result), remedy));
}

// The call fails before cuInit and after the driver has shut down. The process then has no such memory.
PointerFacts PointerFacts::of(Address address) {
  static constexpr std::array<int, 9> attributes{
      CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
      CU_POINTER_ATTRIBUTE_IS_MANAGED,       CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
      CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
      CU_POINTER_ATTRIBUTE_BUFFER_ID};
  PointerFacts facts;
  std::array<void*, attributes.size()> values{
      &facts.context,      &facts.type,    &facts.is_managed,       &facts.has_ipc,
      &facts.syncs_memops, &facts.ordinal, &facts.allocation.start, &facts.allocation.size,
      &facts.allocation.id};
  const Result result =
      api.cuPointerGetAttributes == nullptr
          ? CUDA_ERROR_NOT_INITIALIZED
          : api.cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), address);
  return result == CUDA_SUCCESS ? facts : PointerFacts{.result = result};
}

// If the context cannot be made current, the calls in the scope fail and say why.
CurrentContext::CurrentContext(ContextHandle context) noexcept {
  ContextHandle current = nullptr;
  api.cuCtxGetCurrent(&current);
  is_pushed_ = current != context && api.cuCtxPushCurrent_v2(context) == CUDA_SUCCESS;
  api.cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

CurrentContext::~CurrentContext() {
  api.cuThreadExchangeStreamCaptureMode(&capture_mode_);
  if (ContextHandle popped = nullptr; is_pushed_) api.cuCtxPopCurrent_v2(&popped);
}

void synchronize_memops(Address address) {
  const unsigned on = 1;
  api.cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
}

std::string pci_address_of(Device device) {
  std::array<char, 32> text{};
  api.cuDeviceGetPCIBusId(text.data(), text.size(), device);
  return lower(text.data());
}

}  // namespace cuda

constinit const GpuMaker cuda_maker{"cuda",       cuda::restrictors, "libcuda.so.1", cuda::signs,
                                    cuda::attach, cuda::is_usable,   cuda::owner_of, cuda::expected_gpu};

}  // namespace vb::memory
