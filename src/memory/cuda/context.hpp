// The memory of one of the program's CUDA contexts: device memory and managed memory alike.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "memory/block_pool.hpp"
#include "memory/cuda/driver.hpp"
#include "memory/cuda/idle.hpp"
#include "memory/cuda/ipc.hpp"
#include "memory/cuda/module.hpp"

namespace vb::memory::cuda {

// It frees nothing, since the driver may have shut down before the library does.
class Context final : public MemoryKind {
 public:
  explicit Context(ContextHandle handle);

  // As `synchronize_memops`, for the sorts of memory that cannot be given that attribute one by one.
  void synchronize_all_memops() const;

  bool copy(const Place& to, const Place& from, std::size_t size) const override;
  std::unique_ptr<PendingCopy> start_copy(const Place& to, const Place& from,
                                          std::size_t size) const override;
  bool reduce(ReduceOp op, Scalar type, const void* left, const void* right, void* out,
              std::size_t count) const override;
  Block device_block(std::size_t size) const override { return device_pool_.take(size); }
  Block pinned_block(std::size_t size) const override { return pinned_pool_.take(size); }
  std::optional<Allocation> exportable(const void* address, std::size_t size) const override;
  SharedAllocation share(const Allocation& allocation) const override { return ipc_.share(allocation); }
  Block map(const SharedAllocation& shared) const override { return ipc_.map(shared); }
  void unmap(const SharedAllocation& shared) const override { ipc_.unmap(shared); }
  Descriptor dma_buffer(std::uint64_t start, std::size_t size) const override;
  void flush_rdma_writes() const override;
  std::string pci_address() const override { return pci_address_of(device_); }

 private:
  class Copy;
  // These need the context to be current, and all but the first need `bounce_mutex_`.
  void enqueue(Stream stream, const Place& to, const Place& from, std::size_t size) const;
  void copy_through_bounce(Place to, Place from, std::size_t size) const;
  void upload_short_run(Address to, std::size_t size) const;

  const ContextHandle handle_;
  Device device_ = 0;
  bool flushes_rdma_writes_ = false;
  // The first is for work that the caller waits for. There are few, because the driver deals its hardware
  // queues out to all streams in turn, and work waits behind that of another stream in its queue.
  std::array<Stream, 3> streams_{};
  mutable std::atomic<unsigned> started_{0};
  mutable std::atomic<bool> synchronizes_all_{false};
  mutable IdleCheck idle_;
  mutable BlockPool device_pool_, pinned_pool_;
  mutable KernelModule module_;
  mutable IpcMappings ipc_;

  std::byte* bounce_ = nullptr;   // Pinned.
  mutable int slow_uploads_ = 0;  // In a row.
  mutable std::mutex bounce_mutex_, events_mutex_;
  mutable std::vector<Event> idle_events_;
};

}  // namespace vb::memory::cuda
