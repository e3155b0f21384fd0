// A user's buffer as a list of registered segments, which a NIC can gather from or scatter into.
#pragma once

#include <memory>
#include <vector>

#include "dtype/buffer.hpp"
#include "memory/long_lived.hpp"
#include "netmod/netmod.hpp"

namespace vb::protocol {

struct RegisteredBuffer {
  // Empty if the buffer is better copied, because its blocks are small, or if it cannot be registered.
  static RegisteredBuffer of(netmod::Netmod& netmod, const dtype::Buffer& data, netmod::Access access);
  explicit operator bool() const { return !segments.empty(); }
  // Registers a buffer that is one region on the netmod's further rails too. It returns the remote keys of a
  // source, or the local keys of a destination.
  netmod::FurtherKeys add_further_rails(netmod::Netmod& netmod, netmod::Access access);

  std::vector<netmod::Segment> segments;  // In stream order, with local keys.
  std::vector<netmod::Key> remote_keys;   // Of the same segments.
  std::vector<std::shared_ptr<const netmod::MemoryRegion>> regions;
  Bytes range;  // The last region's, with its layout.
  std::uint64_t layout = 0;
};

// Whether each transfer of this buffer by RDMA would have to register it.
bool is_uncached(const dtype::Buffer& data);
// How much of the buffer to register at a time: all of it, unless it is long and uncached.
std::size_t registration_chunk(const dtype::Buffer& data);

// Tells the registration cache that the buffer belongs to a persistent request, while the result is held.
using PersistentBuffer = std::vector<memory::LongLived::Declaration>;
PersistentBuffer declare_persistent(const dtype::Buffer& data);

// Cuts a list of segments into scatter/gather lists that each fit one put or get.
class SegmentCursor {
 public:
  SegmentCursor(std::span<const netmod::Segment> segments, const netmod::Capabilities& capabilities)
      : rest_(segments), capabilities_(capabilities) {}
  // Returns the next list, of at most `most` bytes, and its length in `taken`. It is valid until the next
  // call.
  std::span<const netmod::Segment> take(std::size_t most, std::size_t& taken);

 private:
  std::span<const netmod::Segment> rest_;
  std::size_t used_ = 0;  // Bytes already taken from the first segment of `rest_`.
  const netmod::Capabilities& capabilities_;
  std::vector<netmod::Segment> list_;
};

}  // namespace vb::protocol
