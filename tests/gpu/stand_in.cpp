// A stand-in for NVIDIA's driver, with two GPUs. It is as strict and as late as the driver's documentation
// allows: device and managed memory fault when the CPU touches them, work on a stream is done only when it is
// waited for or has been asked about three times, and a freed address is used again at once. A call that the
// documentation forbids, or that would wait for the application's work, ends the process.
//
// TEST_GPU_FAULT breaks one part: jit, copy_kernel, reduce_kernel, ipc_refused, ipc_wrong or query. With
// shared, each copy takes as long as on a GPU that must switch from another process.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "memory/cuda/api.hpp"
#include "memory/cuda/kernels.hpp"

namespace vb::memory::cuda {

struct OpaqueContext {
  int ordinal;
  Id id = 0;  // 0 until it is retained.
  Result sticky = CUDA_SUCCESS;
  unsigned flags = 0;
  bool is_capture_spoiled = false, is_capturing = false;
};
struct OpaqueStream {
  ContextHandle context;
  Id context_id;
  std::deque<std::function<void()>> queued;
  std::uint64_t done = 0;
};
struct OpaqueEvent {
  Stream stream = nullptr;
  std::uint64_t end = 0;
  int queries = 0;
  long host_functions = 0;  // For an event of a whole context, those of the application's that it waits for.
};
struct OpaqueFunction {
  ContextHandle context;
  bool copies;
};

namespace {

enum class Sort { device, managed, pool, pinned, imported };
struct Exported {
  int process, descriptor;
  std::uint64_t offset, size, start, id;
};
struct Range {
  Sort sort;
  ContextHandle context;
  std::byte* bytes;  // Where the CPU can reach it.
  Exported facts;
  bool syncs_memops = false;
  int opens = 1;
};

constexpr std::uint64_t arena_size = std::uint64_t{64} << 30, granule = 2 << 20;

struct State {
  std::recursive_mutex mutex;
  bool is_initialized = false;
  std::array<OpaqueContext, 2> contexts{{{0}, {1}}};
  Id last_id = 0;
  int file = -1;
  std::uint64_t arena = 0, file_end = 0;
  std::map<Address, Range> ranges;
  std::vector<Stream> streams;
  long copies_until_failure = -1, flushes = 0, copies = 0, copies_by_rows = 0;
  std::atomic<long> started{0}, finished{0};  // The application's host functions.
};
State& state = *new State;
thread_local std::vector<ContextHandle> stack;

bool has_fault(std::string_view name) {
  const char* fault = std::getenv("TEST_GPU_FAULT");
  return fault != nullptr && name == fault;
}

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "the driver's contract is broken: %s\n", rule);
  std::abort();
}

void require_idle() { require(state.finished == state.started, "the call waits for the application's work"); }

ContextHandle current() { return stack.empty() ? nullptr : stack.back(); }

// For the calls that concern all of a context's streams.
Result spoil_capture() {
  if (!current()->is_capturing) return CUDA_SUCCESS;
  current()->is_capture_spoiled = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

// Runs `body` for a call that needs a context.
Result in_context(auto body) {
  const std::lock_guard lock(state.mutex);
  require(current() != nullptr && current()->id != 0, "the call needs a current context");
  return current()->sticky != CUDA_SUCCESS ? current()->sticky : body();
}

std::pair<const Address, Range>* range_at(Address address) {
  const auto after = state.ranges.upper_bound(address);
  if (after == state.ranges.begin()) return nullptr;
  auto& found = *std::prev(after);
  return address - found.first < found.second.facts.size ? &found : nullptr;
}

// Null if the GPU cannot address all those bytes.
std::byte* behind(Address address, std::size_t size) {
  const auto* found = range_at(address);
  if (found == nullptr || address + size > found->first + found->second.facts.size) return nullptr;
  return found->second.bytes + (address - found->first);
}

struct GpuMemory {
  template <class T>
  static T& at(std::uint64_t address) {
    static thread_local Address start = 0, end = 0;
    static thread_local std::byte* bytes = nullptr;
    static thread_local Id id = 0;
    if (id != state.last_id || address < start || address + sizeof(T) > end) {
      require(behind(address, sizeof(T)) != nullptr, "a kernel has left the memory that the GPU can address");
      const auto& [found, range] = *range_at(address);
      require(range.sort != Sort::device || range.context == current(), "a kernel has touched another GPU");
      start = found, end = found + range.facts.size, bytes = range.bytes, id = state.last_id;
    }
    require(address % alignof(T) == 0, "a kernel's access is misaligned");
    return *reinterpret_cast<T*>(bytes + (address - start));
  }
};

std::byte* map_file(int file, std::uint64_t offset, std::size_t size) {
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, static_cast<off_t>(offset));
  require(bytes != MAP_FAILED, "the stand-in cannot map its memory");
  return static_cast<std::byte*>(bytes);
}

Address lowest_free_address(std::size_t size, Address start = state.arena) {
  for (auto next = state.ranges.lower_bound(start); next != state.ranges.end() && next->first < start + size;
       ++next)
    start = (next->first + next->second.facts.size + granule - 1) / granule * granule;
  return start;
}

Result allocate(Address* address, std::size_t size, Sort sort) {
  return in_context([&] {
    require(size != 0, "an allocation is empty");
    const std::uint64_t offset = state.file_end;
    state.file_end += (size + granule - 1) / granule * granule;
    require(ftruncate(state.file, static_cast<off_t>(state.file_end)) == 0, "the stand-in has no memory");
    std::byte* const bytes = map_file(state.file, offset, size);
    *address = sort == Sort::pinned ? reinterpret_cast<Address>(bytes) : lowest_free_address(size);
    state.ranges[*address] = {
        sort, current(), bytes, {getpid(), state.file, offset, size, *address, ++state.last_id}};
    return CUDA_SUCCESS;
  });
}

// The bytes stay in the file, as memory does that another process or an adapter has mapped.
Result release(Address address) {
  munmap(state.ranges.at(address).bytes, state.ranges.at(address).facts.size);
  state.ranges.erase(address);
  ++state.last_id;
  return CUDA_SUCCESS;
}

void check_stream(Stream stream) {
  require(reinterpret_cast<std::uintptr_t>(stream) > 2, "the default streams belong to the application");
  require(stream->context == current() && stream->context_id == current()->id,
          "the stream is another context's");
}

Result run_until(OpaqueStream& stream, std::uint64_t end) {
  for (; stream.done < end; ++stream.done) {
    stream.queued.front()();
    stream.queued.pop_front();
  }
  return CUDA_SUCCESS;
}

Result enqueue(Stream stream, std::function<void()> work) {
  check_stream(stream);
  ++state.copies;
  if (state.copies_until_failure >= 0 && state.copies_until_failure-- == 0)
    return current()->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
  stream->queued.push_back(std::move(work));
  return CUDA_SUCCESS;
}

void copy_now(Address to, Address from, std::size_t size) {
  const auto place = [size](Address address) {
    const bool is_on_device = address - state.arena < arena_size;
    require(!is_on_device || behind(address, size) != nullptr, "a copy's memory is not allocated");
    return is_on_device ? behind(address, size) : reinterpret_cast<std::byte*>(address);
  };
  require(to + size <= from || from + size <= to, "a copy's ranges overlap");
  std::memcpy(place(to), place(from), size);
}

}  // namespace

// clang-format off
extern "C" {

// For the tests. After so many more copies or kernels, the current context fails as after a kernel's fault.
// With a negative number it works again.
void stand_in_fail_after(long copies) {
  const std::lock_guard lock(state.mutex);
  state.copies_until_failure = copies;
  for (const Stream stream : state.streams) {
    if (stream->context->sticky != CUDA_SUCCESS) stream->done += std::exchange(stream->queued, {}).size();
  }
  for (OpaqueContext& context : state.contexts) context.sticky = CUDA_SUCCESS;
}
long stand_in_mappings() {
  const std::lock_guard lock(state.mutex);
  return std::ranges::count_if(state.ranges, [](const auto& each) { return each.second.sort == Sort::imported; });
}
long stand_in_flushes() {
  const std::lock_guard lock(state.mutex);
  return state.flushes;
}
long stand_in_copies() {
  const std::lock_guard lock(state.mutex);
  return state.copies;
}
long stand_in_copies_by_rows() {
  const std::lock_guard lock(state.mutex);
  return state.copies_by_rows;
}

// What only an application calls.

Result cuInit(unsigned) {
  const std::lock_guard lock(state.mutex);
  if (std::exchange(state.is_initialized, true)) return CUDA_SUCCESS;
  state.file = memfd_create("gpu", MFD_CLOEXEC);
  state.arena = reinterpret_cast<Address>(mmap(nullptr, arena_size + granule, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  state.arena = (state.arena + granule - 1) / granule * granule;
  return CUDA_SUCCESS;
}
Result cuDeviceGetCount(int* count) { return *count = 2, CUDA_SUCCESS; }
Result cuCtxSetCurrent(ContextHandle context) { return stack = {context}, CUDA_SUCCESS; }
Result cuCtxSynchronize() {
  while (state.finished != state.started) std::this_thread::yield();
  return in_context([] { return CUDA_SUCCESS; });
}
Result cuLaunchHostFunc(Stream, void (*function)(void*), void* argument) {
  ++state.started;
  return std::thread([=] { function(argument), ++state.finished; }).detach(), CUDA_SUCCESS;
}
Result cuStreamCreate(Stream* stream, unsigned) { return *stream = nullptr, CUDA_SUCCESS; }
Result cuStreamBeginCapture_v2(Stream, int) { return in_context([] { return current()->is_capturing = true, CUDA_SUCCESS; }); }
Result cuStreamEndCapture(Stream, void**) {
  constexpr Result invalidated = 901;
  return in_context([] { return current()->is_capturing = false, current()->is_capture_spoiled ? invalidated : 0; });
}
Result cuDevicePrimaryCtxGetState(Device device, unsigned* flags, int* is_active) {
  return *flags = 0, *is_active = state.contexts.at(device).id != 0, CUDA_SUCCESS;
}
Result cuDevicePrimaryCtxReset_v2(Device device) {
  const std::lock_guard lock(state.mutex);
  for (auto each = state.ranges.begin(); each != state.ranges.end();) {
    if (const auto& [address, range] = *each++; range.context->ordinal == device) release(address);
  }
  return state.contexts.at(device).id = 0, CUDA_SUCCESS;
}
Result cuMemAllocManaged(Address* address, std::size_t size, unsigned) { return allocate(address, size, Sort::managed); }
Result cuMemAllocAsync(Address* address, std::size_t size, Stream) { return allocate(address, size, Sort::pool); }
Result cuMemFree_v2(Address address) { return in_context([&] { return release(address); }); }
Result cuMemcpy(Address to, Address from, std::size_t size) {
  return in_context([&] { return copy_now(to, from, size), CUDA_SUCCESS; });
}

// What the library calls.

Result cuGetErrorName(Result result, const char** name) {
  *name = result == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR_OTHER";
  return CUDA_SUCCESS;
}
Result cuPointerGetAttributes(unsigned count, const int* attributes, void** values, Address address) {
  const std::lock_guard lock(state.mutex);
  if (!state.is_initialized) return CUDA_ERROR_NOT_INITIALIZED;
  if (has_fault("query")) return CUDA_ERROR_ILLEGAL_ADDRESS;
  const auto* found = range_at(address);
  for (unsigned i = 0; i < count && found != nullptr; ++i) {
    const Range& range = found->second;
    const auto give = [&](auto value) { std::memcpy(values[i], &value, sizeof value); };
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_CONTEXT:        give(range.sort == Sort::pool ? 0 : reinterpret_cast<Address>(range.context)); break;
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:    give(range.sort == Sort::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE); break;
      case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:    give(range.syncs_memops); break;
      case CU_POINTER_ATTRIBUTE_BUFFER_ID:      give(range.facts.id); break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED:     give(range.sort == Sort::managed); break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: give(range.context->ordinal); break;
      case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: give(range.sort == Sort::device); break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: give(found->first); break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE:     give(range.facts.size); break;
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}
Result cuPointerSetAttribute(const void* value, int attribute, Address address) {
  return in_context([&] {
    require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && range_at(address) != nullptr, "no such attribute");
    return range_at(address)->second.syncs_memops = *static_cast<const unsigned*>(value) != 0, CUDA_SUCCESS;
  });
}
Result cuDeviceGet(Device* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
// Its GPUs need RDMA writes flushed.
Result cuDeviceGetAttribute(int* value, int attribute, Device) {
  return *value = attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS ? 1 : 0, CUDA_SUCCESS;
}
Result cuDeviceGetPCIBusId(char* text, int size, Device device) {
  return std::snprintf(text, size, "FFFF:A%d:00.0", device), CUDA_SUCCESS;
}
Result cuDevicePrimaryCtxRetain(ContextHandle* context, Device device) {
  const std::lock_guard lock(state.mutex);
  *context = &state.contexts.at(device);
  if ((*context)->id == 0) (*context)->id = ++state.last_id;
  return CUDA_SUCCESS;
}
Result cuCtxGetCurrent(ContextHandle* context) { return *context = current(), CUDA_SUCCESS; }
Result cuCtxGetDevice(Device* device) {
  return current() == nullptr ? CUDA_ERROR_INVALID_CONTEXT : (*device = current()->ordinal, CUDA_SUCCESS);
}
Result cuCtxGetFlags(unsigned* flags) { return in_context([&] { return *flags = current()->flags, CUDA_SUCCESS; }); }
Result cuCtxSetFlags(unsigned flags) { return in_context([&] { return require_idle(), current()->flags = flags, spoil_capture(); }); }
Result cuCtxGetId(ContextHandle context, Id* id) {
  const std::lock_guard lock(state.mutex);
  return *id = context->id, CUDA_SUCCESS;
}
Result cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  return in_context([&] { return *lowest = 0, *highest = -5, CUDA_SUCCESS; });
}
Result cuCtxPushCurrent_v2(ContextHandle context) { return stack.push_back(context), CUDA_SUCCESS; }
Result cuCtxPopCurrent_v2(ContextHandle* context) { return *context = stack.back(), stack.pop_back(), CUDA_SUCCESS; }
Result cuThreadExchangeStreamCaptureMode(int* mode) {
  static thread_local int own = 0;
  return std::swap(own, *mode), CUDA_SUCCESS;
}
Result cuStreamCreateWithPriority(Stream* stream, unsigned flags, int) {
  require(flags == CU_STREAM_NON_BLOCKING, "a blocking stream waits for the application's default stream");
  return in_context([&] { return *stream = state.streams.emplace_back(new OpaqueStream{current(), current()->id}), CUDA_SUCCESS; });
}
Result cuStreamSynchronize(Stream stream) {
  return in_context([&] { return check_stream(stream), run_until(*stream, stream->done + stream->queued.size()); });
}
Result cuEventCreate(Event* event, unsigned) { return in_context([&] { return *event = new OpaqueEvent, CUDA_SUCCESS; }); }
Result cuEventRecord(Event event, Stream stream) {
  return in_context([&] { return check_stream(stream), *event = {stream, stream->done + stream->queued.size()}, CUDA_SUCCESS; });
}
Result cuCtxRecordEvent(ContextHandle, Event event) {
  return in_context([&] { return *event = {.host_functions = state.started}, spoil_capture(); });
}
Result cuEventQuery(Event event) {
  return in_context([&]() -> Result {
    if (event->stream == nullptr) return state.finished < event->host_functions ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
    return ++event->queries < 3 ? CUDA_ERROR_NOT_READY : run_until(*event->stream, event->end);
  });
}
Result cuEventSynchronize(Event event) { return in_context([&] { return run_until(*event->stream, event->end); }); }
Result cuMemAlloc_v2(Address* address, std::size_t size) { return allocate(address, size, Sort::device); }
Result cuMemHostAlloc(void** bytes, std::size_t size, unsigned) {
  return allocate(reinterpret_cast<Address*>(bytes), size, Sort::pinned);
}
Result cuMemcpyAsync(Address to, Address from, std::size_t size, Stream stream) {
  return in_context([&]() -> Result {
    for (const Address side : {to, from}) {
      if (side - state.arena < arena_size && behind(side, size) == nullptr) return CUDA_ERROR_INVALID_VALUE;
      const auto* found = range_at(side);
      require(found == nullptr || found->second.sort != Sort::pool || found->second.context == current(),
              "a copy has touched another GPU's pool");
    }
    if (has_fault("shared")) std::this_thread::sleep_for(std::chrono::microseconds(150));
    return enqueue(stream, [=] { copy_now(to, from, size); });
  });
}
Result cuMemcpy2DAsync_v2(const Copy2D* copy, Stream stream) {
  const auto& [from, to, width, height] = *copy;
  require(width != 0 && width <= std::min(from.pitch, to.pitch), "a row is empty, or longer than its pitch");
  return in_context([&]() -> Result {
    const Copy2D rows = *copy;
    if (behind(rows.to.address, rows.height * rows.to.pitch) == nullptr) return CUDA_ERROR_INVALID_VALUE;
    ++state.copies_by_rows;
    return enqueue(stream, [rows] {
      for (std::size_t row = 0; row < rows.height; ++row)
        copy_now(rows.to.address + row * rows.to.pitch, rows.from.address + row * rows.from.pitch, rows.width);
    });
  });
}
Result cuModuleLoadData(Module* module, const void* image) {
  constexpr Result no_jit_compiler = 221;
  require_idle();
  *module = static_cast<Module>(const_cast<void*>(image));
  return in_context([] { return has_fault("jit") ? no_jit_compiler : CUDA_SUCCESS; });
}
Result cuModuleGetFunction(Function* function, Module module, const char* name) {
  require(std::strstr(reinterpret_cast<char*>(module), (".entry " + std::string(name) + "(").c_str()), "no such kernel");
  return in_context([&] { return *function = new OpaqueFunction{current(), name == std::string("verbena_copy")}, CUDA_SUCCESS; });
}
// It runs the kernels' own source, as one thread.
Result cuLaunchKernel(Function function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                      unsigned, Stream stream, void** arguments, void**) {
  return in_context([&] {
    require(function->context == current(), "the kernel is another context's");
    require(blocks != 0 && threads != 0 && threads <= 1024, "the grid is invalid");
    if (function->copies) {
      return enqueue(stream, [job = *static_cast<CopyArguments*>(arguments[0])] {
        copy_items<GpuMemory>(job, has_fault("copy_kernel") && job.unit == 8 ? 1 : 0, 1);
      });
    }
    return enqueue(stream, [job = *static_cast<ReduceArguments*>(arguments[0])] {
      reduce_items<GpuMemory>(job, 0, has_fault("reduce_kernel") ? 2 : 1);
    });
  });
}
Result cuIpcGetMemHandle(IpcHandle* handle, Address address) {
  return in_context([&] {
    const auto found = state.ranges.find(address);
    require(found != state.ranges.end() && found->second.sort == Sort::device, "only cuMemAlloc's bases have handles");
    return std::memcpy(handle, &found->second.facts, sizeof(Exported)), CUDA_SUCCESS;
  });
}
Result cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned flags) {
  return in_context([&]() -> Result {
    Exported facts{};
    std::memcpy(&facts, &handle, sizeof facts);
    require(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, "the flag is required");
    if (facts.process == getpid() || has_fault("ipc_refused")) return CUDA_ERROR_INVALID_CONTEXT;
    for (auto& [start, range] : state.ranges) {
      const Exported& old = range.facts;
      if (old.process != facts.process || range.context != current()) continue;
      if (old.id == facts.id) return *address = start, ++range.opens, CUDA_SUCCESS;
      if (old.start < facts.start + facts.size && facts.start < old.start + old.size) return CUDA_ERROR_ALREADY_MAPPED;
    }
    const int file = open(("/proc/" + std::to_string(facts.process) + "/fd/" + std::to_string(facts.descriptor)).c_str(), O_RDWR);
    *address = lowest_free_address(facts.size, state.arena + arena_size / 2);
    state.ranges[*address] = {Sort::imported, current(), map_file(file, has_fault("ipc_wrong") ? 0 : facts.offset, facts.size), facts};
    return close(file), CUDA_SUCCESS;
  });
}
Result cuIpcCloseMemHandle(Address address) {
  require_idle();
  return in_context([&]() -> Result { return --state.ranges.at(address).opens == 0 ? release(address) : CUDA_SUCCESS; });
}
// The descriptor's position tells the tests' ibv_reg_dmabuf_mr where the range lies in the file.
Result cuMemGetHandleForAddressRange(void* handle, Address address, std::size_t size, int type, unsigned long long) {
  return in_context([&] {
    const auto page = static_cast<std::size_t>(getpagesize());
    require(type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && address % page == 0 && size % page == 0, "a dma-buf is whole pages");
    const auto& [start, range] = *range_at(address);
    require(range.sort == Sort::device && range.syncs_memops, "RDMA needs device memory with SYNC_MEMOPS");
    const int file = *static_cast<int*>(handle) = open(("/proc/self/fd/" + std::to_string(state.file)).c_str(), O_RDWR);
    return lseek(file, static_cast<off_t>(range.facts.offset + address - start), SEEK_SET), CUDA_SUCCESS;
  });
}
Result cuFlushGPUDirectRDMAWrites(int, int scope) {
  require(scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES, "a neighbour's GPU may read the data next");
  return in_context([] { return ++state.flushes, CUDA_SUCCESS; });
}
}
// clang-format on

}  // namespace vb::memory::cuda
