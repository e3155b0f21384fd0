// How an origin reaches one target: the path of each kind of operation, and what those paths need.
#pragma once

#include <atomic>
#include <cstdint>

#include "rma/path.hpp"
#include "runtime/channel.hpp"

namespace vb::rma {

// One rank's part of a window. Each node keeps one table of these for all its ranks, in shared memory.
struct Bounds {
  // How many displacements, counting from 0, have at least `bytes` bytes of the window at them.
  std::uint64_t displacements_for(Count bytes) const { return size >= bytes ? (size - bytes) / unit + 1 : 0; }

  netmod::Remote memory, control;
  Count size, unit;  // The size in bytes, and the displacement unit.
};

// Where a target is, as seen from the origin.
enum class Locality : std::uint8_t { self, same_node, other_node };

// How a window is accessed. All ranks agree on it.
struct Mechanism {
  // Whether this process can load from and store to the window memory of such a target.
  bool maps(Locality locality) const {
    return locality == Locality::self || (locality == Locality::same_node && shared_memory);
  }

  bool shared_memory = false;   // Window memory lies in the node's segment.
  bool rdma = false;            // Puts and gets between nodes go through the NIC.
  bool nic_atomics = false;     // So do all accumulates and locks, even those of the target's own node.
  bool by_lock = false;         // Integers are accumulated under a lock, like any other element.
  bool has_gpu_memory = false;  // Some rank's memory lies on a GPU.
  bool is_dynamic = false;
  bool is_twin = false;  // These targets carry the packed data of a window with NIC atomics.
  // A work request costs as much as packing and unpacking this many bytes. At 0 the NIC path packs nothing.
  std::uint16_t run_cost = 0;
};

// A route never changes, so any thread may read it without a lock. The constructor asserts that:
// - accumulates take the NIC only if the control words do too, since NIC and CPU atomics ignore each other;
// - if accumulates are mapped, so is everything else, and the route is `direct`.
class Route {
 public:
  // `control` is this process's mapping of the target's Control, or null on another node. `block` is that of
  // the target's block of MPI_Alloc_mem, or null. Takes the channel's guard, and may start to connect.
  Route(const Mechanism& mechanism, const Bounds& bounds, Locality locality, const Control* control,
        const std::byte* block, runtime::Channel& channel, netmod::Peer peer);

  const TransferPath& transfers() const { return *transfers_; }  // For puts and gets.
  const Path& accumulates() const { return *accumulates_; }
  const Path& control_words() const { return *control_words_; }  // For locks.
  bool maps_transfers() const { return transfers_ == &mapped_path; }
  // Whether all three paths are mapped, so that nothing is ever in flight.
  bool direct() const { return direct_; }

  // For the mapped path. This turns an address in the target's process into one in this process.
  std::byte* mapped(const void* address) const { return Buffer::offset(address, shift_); }
  Buffer mapped(Buffer data) const {
    data.base = mapped(data.base);
    return data;
  }
  Control& mapped_control() const {
    return *reinterpret_cast<Control*>(memory_at(control_.address + control_shift_));
  }
  std::atomic_ref<std::uint64_t> mapped_word(Word word) const {
    return std::atomic_ref(mapped_control().words[static_cast<std::size_t>(word)]);
  }

  // For the other two paths.
  netmod::Remote remote_word(Word word) const {
    return {control_.address + static_cast<std::uint64_t>(word) * sizeof(std::uint64_t), control_.key};
  }
  netmod::Rdma& rdma() const {
    VB_ASSERT(rdma_ != nullptr);
    return *rdma_;
  }
  const netmod::Capabilities& rdma_limits() const {
    VB_ASSERT(rdma_limits_ != nullptr);
    return *rdma_limits_;
  }
  runtime::VirtualConnection& vc() const {
    VB_ASSERT(vc_ != nullptr);
    return *vc_;
  }

  // What the quick path may post to `rdma`: puts and gets of up to so many bytes, and 64-bit atomics. It is
  // not used on the service channel.
  std::size_t max_quick_copy() const { return max_quick_copy_; }
  bool has_quick_atomics() const { return quick_atomics_; }

 private:
  void connect(const Mechanism& mechanism, runtime::Channel& channel, netmod::Peer peer, Locality locality);

  const TransferPath* transfers_;
  const Path *accumulates_, *control_words_;
  netmod::Remote control_;
  // The target's memory and its Control lie this much higher in this process than in the target's.
  Count shift_ = 0, control_shift_ = 0;
  netmod::Rdma* rdma_ = nullptr;
  const netmod::Capabilities* rdma_limits_ = nullptr;
  runtime::VirtualConnection* vc_ = nullptr;
  std::uint32_t max_quick_copy_ = 0;
  bool quick_atomics_ = false, direct_ = false;
};

}  // namespace vb::rma
