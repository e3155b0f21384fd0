#include "memory/cuda/context.hpp"

#include <algorithm>
#include <chrono>

#include "base/counter.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"

namespace vb::memory::cuda {
namespace {

IntegerSetting scratch_size{Category::gpu,
                            "gpu_scratch_size",
                            256 << 20,
                            {0, std::int64_t{1} << 40},
                            "The most memory of a GPU that the library takes, as it needs it, for packed "
                            "messages and partial results. What does not fit goes through the host."};
IntegerSetting pinned_size{Category::gpu,
                           "gpu_pinned_size",
                           64 << 20,
                           {0, std::int64_t{1} << 40},
                           "The most host memory that is pinned for the long messages of one GPU. Those "
                           "that find none are copied without overlap."};
Counter staged_bytes{Category::gpu, "gpu_staged_bytes",
                     "Bytes copied between a GPU and host memory that may not be pinned."};

constexpr std::size_t bounce_size = 1 << 20;
// The driver stages a longer run itself, and overlaps that with the transfer.
constexpr std::size_t longest_bounced_run = 64 << 10;
// The driver gives a longer one to a copy engine.
constexpr std::size_t longest_inline_upload = 32 << 10;

std::byte* allocate_on_device(ContextHandle context, std::size_t size) {
  const CurrentContext current(context);
  Address address = 0;
  if (api.cuMemAlloc_v2(&address, size) != CUDA_SUCCESS) return nullptr;
  synchronize_memops(address);
  return memory_at(address);
}

Result allocate_pinned(ContextHandle context, std::size_t size, std::byte*& bytes) {
  const CurrentContext current(context);
  return api.cuMemHostAlloc(reinterpret_cast<void**>(&bytes), size,
                            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
}

}  // namespace

class Context::Copy final : public PendingCopy {
 public:
  // The context must be current.
  explicit Copy(const Context& context) : context_(context) {
    const std::lock_guard lock(context.events_mutex_);
    if (context.idle_events_.empty()) {
      VB_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    } else {
      event = context.idle_events_.back();
      context.idle_events_.pop_back();
    }
  }
  Copy(const Copy&) = delete;
  Copy& operator=(const Copy&) = delete;
  ~Copy() override {
    if (is_running) finish();
    const std::lock_guard lock(context_.events_mutex_);
    context_.idle_events_.push_back(event);
  }

  bool is_done() override {
    const CurrentContext current(context_.handle_);
    const Result result = api.cuEventQuery(event);
    is_running = result == CUDA_ERROR_NOT_READY;
    if (!is_running) check("cuEventQuery", result);
    return !is_running;
  }
  void wait() override { check("cuEventSynchronize", finish()); }

  Event event = nullptr;
  bool is_running = false;

 private:
  Result finish() {
    const CurrentContext current(context_.handle_);
    is_running = false;
    return api.cuEventSynchronize(event);
  }

  const Context& context_;
};

Context::Context(ContextHandle handle)
    : handle_(handle),
      idle_(handle),
      device_pool_(16 << 20, scratch_size.size(),
                   [handle](std::size_t size) { return allocate_on_device(handle, size); }),
      pinned_pool_(4 << 20, pinned_size.size(),
                   [handle](std::size_t size) {
                     std::byte* bytes = nullptr;
                     return allocate_pinned(handle, size, bytes) == CUDA_SUCCESS ? bytes : nullptr;
                   }),
      module_(*this, idle_),
      ipc_(*this, handle, idle_) {
  const CurrentContext current(handle);
  VB_CUDA(cuCtxGetDevice, &device_);
  // With the highest priority, a kernel takes the next free processor ahead of the application's blocks.
  int lowest = 0, highest = 0;
  VB_CUDA(cuCtxGetStreamPriorityRange, &lowest, &highest);
  for (Stream& stream : streams_)
    VB_CUDA(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, highest);
  check("cuMemHostAlloc", allocate_pinned(handle, bounce_size, bounce_));
  // A GPU that has neither the order nor the flush shows the writes to any work that is submitted later. All
  // GPUs must see them, since a neighbour may be the next to read this memory.
  int ordering = 0, flushes = 0;
  api.cuDeviceGetAttribute(&ordering, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, device_);
  api.cuDeviceGetAttribute(&flushes, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, device_);
  flushes_rdma_writes_ = ordering < CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES &&
                         (flushes & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0;
  VB_LOG(memory, "the first buffer on the GPU at {}; RDMA writes to it {} flushed", pci_address(),
         flushes_rdma_writes_ ? "are" : "need not be");
}

void Context::synchronize_all_memops() const {
  if (synchronizes_all_.load(std::memory_order_acquire) || may_be_capturing()) return;
  const CurrentContext current(handle_);
  if (!idle_.becomes_idle()) return;
  unsigned flags = 0;
  VB_CUDA(cuCtxGetFlags, &flags);
  synchronizes_all_ = api.cuCtxSetFlags(flags | CU_CTX_SYNC_MEMOPS) != CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

void Context::enqueue(Stream stream, const Place& to, const Place& from, std::size_t size) const {
  if (!to.is_run() || !from.is_run()) return module_.copy(stream, to, from, size);
  VB_CUDA(cuMemcpyAsync, to.shape.base + to.shape.first, from.shape.base + from.shape.first, size, stream);
}

bool Context::copy(const Place& to, const Place& from, std::size_t size) const {
  const CurrentContext current(handle_);
  const bool is_staged = to.needs_staging || from.needs_staging, are_runs = to.is_run() && from.is_run();
  // Loading the kernels and their tables copies too, so it must come before the lock.
  if (!are_runs && !module_.prepare(to, from)) return false;
  if (is_staged) staged_bytes.add(size);
  if (is_staged && (!are_runs || size <= longest_bounced_run)) {
    const std::lock_guard lock(bounce_mutex_);
    copy_through_bounce(to, from, size);
  } else {
    enqueue(streams_[0], to, from, size);
    VB_CUDA(cuStreamSynchronize, streams_[0]);
  }
  return true;
}

void Context::copy_through_bounce(Place to, Place from, std::size_t size) const {
  const bool is_download = to.needs_staging;
  Place& on_host = is_download ? to : from;
  Place& on_device = is_download ? from : to;
  std::byte* const host = memory_at(on_host.shape.base + on_host.shape.first);
  on_host = Place::run(bounce_);
  for (std::size_t done = 0; done < size; done += bounce_size, on_device.shape.first += bounce_size) {
    const std::size_t piece = std::min(bounce_size, size - done);
    if (!is_download) copy_bytes(bounce_, host + done, piece);
    if (!is_download && to.is_run() && size <= longest_inline_upload)
      return upload_short_run(to.shape.base + to.shape.first, size);
    enqueue(streams_[0], to, from, piece);
    VB_CUDA(cuStreamSynchronize, streams_[0]);
    if (is_download) copy_bytes(host + done, bounce_, piece);
  }
}

// The driver writes a short upload into the commands of the context's compute engine. That is the quickest
// way, unless another process uses the GPU, which must then first switch contexts, at twenty times the cost.
// A copy of two rows goes to a copy engine, which needs no switch.
void Context::upload_short_run(Address to, std::size_t size) const {
  constexpr int signs_of_sharing = 4;
  constexpr std::chrono::microseconds slow{60};
  const auto two_rows = [&](std::size_t first, std::size_t row) {
    const Copy2D copy{{.address = address_of(bounce_) + first, .pitch = row},
                      {.address = to + first, .pitch = row},
                      row,
                      2};
    VB_CUDA(cuMemcpy2DAsync_v2, &copy, streams_[0]);
  };
  if (slow_uploads_ == signs_of_sharing && size >= 2) {
    two_rows(0, size / 2);
    if (size % 2 != 0) two_rows(size - 2, 1);
    return VB_CUDA(cuStreamSynchronize, streams_[0]);
  }
  const auto start = std::chrono::steady_clock::now();
  VB_CUDA(cuMemcpyAsync, to, address_of(bounce_), size, streams_[0]);
  VB_CUDA(cuStreamSynchronize, streams_[0]);
  if (slow_uploads_ == signs_of_sharing) return;
  slow_uploads_ = std::chrono::steady_clock::now() - start > slow ? slow_uploads_ + 1 : 0;
  if (slow_uploads_ == signs_of_sharing)
    VB_LOG(memory, "the GPU seems shared, so short uploads take a copy engine");
}

std::unique_ptr<PendingCopy> Context::start_copy(const Place& to, const Place& from, std::size_t size) const {
  const CurrentContext current(handle_);
  if ((!to.is_run() || !from.is_run()) && !module_.prepare(to, from)) return nullptr;
  auto copy = std::make_unique<Copy>(*this);
  const Stream stream = streams_[1 + started_++ % (streams_.size() - 1)];
  enqueue(stream, to, from, size);
  if (const Result result = api.cuEventRecord(copy->event, stream); result != CUDA_SUCCESS) {
    api.cuStreamSynchronize(stream);  // The caller may free the buffers.
    check("cuEventRecord", result);
  }
  copy->is_running = true;
  return copy;
}

bool Context::reduce(ReduceOp op, Scalar type, const void* left, const void* right, void* out,
                     std::size_t count) const {
  const CurrentContext current(handle_);
  if (!module_.prepare({}, {})) return false;
  module_.reduce(streams_[0], {address_of(left), address_of(right), address_of(out), count, op, type});
  VB_CUDA(cuStreamSynchronize, streams_[0]);
  return true;
}

// Managed memory moves, and that of a pool or of cuMemMap cannot be given SYNC_MEMOPS or an IPC handle.
std::optional<Allocation> Context::exportable(const void* address, std::size_t size) const {
  const PointerFacts facts = PointerFacts::of(address_of(address));
  const Allocation& whole = facts.allocation;
  if (facts.type != CU_MEMORYTYPE_DEVICE || facts.is_managed != 0 || facts.has_ipc == 0 ||
      address_of(address) + size > whole.start + whole.size)
    return std::nullopt;
  return whole;
}

Descriptor Context::dma_buffer(std::uint64_t start, std::size_t size) const {
  const CurrentContext current(handle_);
  int descriptor = -1;
  const Result result =
      api.cuMemGetHandleForAddressRange(&descriptor, start, size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
  return Descriptor(result == CUDA_SUCCESS ? descriptor : -1);
}

void Context::flush_rdma_writes() const {
  if (!flushes_rdma_writes_) return;
  const CurrentContext current(handle_);
  VB_CUDA(cuFlushGPUDirectRDMAWrites, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
          CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
}

}  // namespace vb::memory::cuda
