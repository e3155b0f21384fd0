// The shm netmod: segments, connections and the receiving side.
#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/node_socket.hpp"
#include "base/setting.hpp"
#include "netmod/shm/sender.hpp"
#include "netmod/table.hpp"

namespace vb::netmod {
namespace shm {
namespace {

IntegerSetting ring_slots{
    Category::shm,
    "shm_ring_slots",
    0,
    {0, 65536},
    "Messages that one rank can have in flight to another on its node. Rounded up to a power "
    "of two; each takes 64 bytes. 0 means 256, but 128 on a node of over 32 ranks and 64 on one of over 64."};
IntegerSetting pool_size{
    Category::shm,
    "shm_pool_size",
    2 << 20,
    {0, 1 << 30},
    "Shared memory from which a rank sends payloads over 40 bytes, per channel. Fastest at "
    "twice the size of the L2 cache. Up to half as much again goes back and forth between pairs of ranks."};

// A rank has a ring and a spare chunk for each neighbour. On a node of many ranks both are smaller, so that
// up to 128 ranks they take 1.5 MiB at most.
Geometry geometry_for(const Job& job) {
  const std::size_t neighbours = job.neighbours.size();
  const std::size_t divisor = std::clamp<std::size_t>(std::bit_ceil(neighbours) / 32, 1, 4);
  const std::size_t chunk_size = largest_chunk / divisor;
  const std::size_t slots =
      ring_slots.size() != 0 ? std::max<std::size_t>(ring_slots.size(), 2) : 256 / divisor;
  return {.neighbours = neighbours,
          .channels = job.channels,
          .slots = std::bit_ceil(slots),
          .chunks = pool_size.size() / chunk_size + neighbours,
          .shuttles = pool_size.size() / largest_chunk / 2,
          .chunk_size = chunk_size};
}

class Shm final : public Netmod {
 public:
  explicit Shm(Job given) : job(std::move(given)), own_index(index_of(job.self)) {
    const Geometry geometry = geometry_for(job);
    capabilities_.max_payload = geometry.chunk_size;
    SharedMemory& own = segments_[own_index] = SharedMemory(geometry.channel_offset(job.channels));
    std::memcpy(own.data(), &geometry, sizeof(geometry));
    own_name = own.name();
  }

  std::string_view name() const override { return "shm"; }
  const Capabilities& capabilities() const override { return capabilities_; }
  std::string address() const override {
    return {reinterpret_cast<const char*>(&own_name), sizeof(own_name)};
  }
  std::unique_ptr<Context> open(unsigned channel, Receiver& receiver) override;

  std::size_t index_of(Peer peer) const {
    return static_cast<std::size_t>(std::ranges::lower_bound(job.neighbours, peer) - job.neighbours.begin());
  }

  // Maps the neighbour's segment on first use, or throws. A neighbour that has connected has written its
  // segment's `name` into its ring, which saves asking the launcher.
  Area attach(std::size_t index, unsigned channel, const SharedMemory::Name* name = nullptr) {
    const std::lock_guard lock(mutex_);
    if (!segments_.contains(index)) {
      const std::string address = name != nullptr ? "" : job.address_of(job.neighbours[index]);
      if (name == nullptr && address.size() != sizeof *name)
        throw_setup_error("it runs another version of Verbena");
      segments_[index] = SharedMemory(name != nullptr ? *name : load<SharedMemory::Name>(address.data()));
    }
    return {segments_[index].data(), channel};
  }

  const Job job;
  const std::size_t own_index;
  SharedMemory::Name own_name;

 private:
  Capabilities capabilities_;
  std::mutex mutex_;
  std::map<std::size_t, SharedMemory> segments_;
};

// Stands for a neighbour whose segment cannot be mapped.
class Unreachable final : public Endpoint {
 public:
  using Endpoint::Endpoint;
  Post send(MessageType, Header, const void* /*payload*/, std::size_t /*size*/) override {
    return Post::failed;
  }
  std::byte* reserve(std::size_t /*size*/) override { return nullptr; }
  Post commit(MessageType, Header, std::size_t /*size*/) override { return Post::failed; }

 private:
  void release() override {}
};

class ShmContext final : public Context {
 public:
  ShmContext(Shm& shm, unsigned channel, Receiver& receiver)
      : Context(receiver),
        own_(shm.attach(shm.own_index, channel)),
        doorbell_(own_.doorbell()),
        mask_(static_cast<std::uint32_t>(own_.geometry.slots - 1)),
        shm_(shm),
        channel_(channel),
        pool_(own_, channel) {
    doorbell_.address = UnixAddress::abstract(socket_.name);
  }

  Endpoint& endpoint(Peer peer) override {
    if (const auto known = endpoints_.find(peer); known != endpoints_.end()) return *known->second;
    try {
      Endpoint& made = add(std::make_unique<Sender>(
          peer, shm_.capabilities(), shm_.attach(shm_.index_of(peer), channel_), shm_.own_index,
          shm_.own_name, pool_, shuttles_[peer], socket_.get(), channel_ == 0));
      VB_LOG(connect, "rank {} over shm, channel {}: ready, its segment is mapped", peer, channel_);
      return made;
    } catch (const std::runtime_error& error) {
      return fail(peer, error);
    }
  }

  // Takes at most one message from each ring, so that the caller can stop as soon as it has what it waits
  // for.
  bool progress() override {
    if (doorbell_.senders.load(std::memory_order_relaxed) != incoming_.size()) [[unlikely]]
      add_new_senders();
    bool progressed = false;
    for (IncomingRing& incoming : incoming_) {
      const Slot& slot = incoming.ring->slots()[incoming.consumed & mask_];
      if (slot.number.load(std::memory_order_acquire) != incoming.consumed + 1) continue;
      if (incoming.endpoint != nullptr && !incoming.endpoint->usable()) [[unlikely]]
        continue;
      if (slot.size <= sizeof(slot.payload)) {
        deliver(incoming, slot, slot.payload.data());
      } else {
        if (incoming.pool == nullptr && !map_pool(incoming)) [[unlikely]]
          return true;
        const auto place = load<PayloadRef>(slot.payload.data());
        deliver(incoming, slot,
                (place.kind == PayloadRef::receivers_shuttle ? pool_.memory : incoming.pool) + place.offset);
        if (place.kind != PayloadRef::pool_chunk) incoming.shuttles->keep(place);
      }
      incoming.ring->consumed.store(++incoming.consumed, std::memory_order_release);
      progressed = true;
    }
    return progressed;
  }

  // A sender stores its message and then loads `armed`; this thread stores `armed` and then polls. The poll's
  // loads only acquire, so without the fence they could pass the store, and each side miss the other's.
  void arm() override {
    doorbell_.armed.exchange(1);
#if !defined(__SANITIZE_THREAD__)  // ThreadSanitizer does not support fences.
    std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
  }
  void disarm() override {
    doorbell_.armed.store(0, std::memory_order_relaxed);
    while (recv(socket_.get(), nullptr, 0, 0) >= 0) continue;
  }
  int descriptor() const override { return socket_.get(); }
  bool drained() override { return std::ranges::all_of(pool_.senders, &Sender::noticed); }

 private:
  struct IncomingRing {
    Ring* ring;
    const std::byte* pool;  // The sender's. Null if that could not be mapped.
    Shuttles* shuttles;
    const Endpoint* endpoint;  // To the same neighbour; null until this process has made it.
    std::uint32_t consumed;
    Peer peer;
  };

  void deliver(const IncomingRing& incoming, const Slot& slot, const std::byte* payload) {
    receiver.handlers[slot.type](receiver, incoming.peer, slot.header, {payload, slot.size});
  }

  [[gnu::noinline]] void add_new_senders() {
    while (incoming_.size() < doorbell_.senders.load()) {
      const std::uint32_t entry = doorbell_.sender_list()[incoming_.size()].load();
      if (entry == 0) return;  // Claimed but not yet written.
      Ring& ring = own_.ring(entry - 1);
      const Peer peer = shm_.job.neighbours[entry - 1];
      const std::byte* pool = nullptr;
      try {
        pool = shm_.attach(entry - 1, channel_, &ring.sender).pool();
      } catch (const std::runtime_error&) {
        // A neighbour that has connected but sent nothing may have finished since, which is no fault.
      }
      const auto own = endpoints_.find(peer);
      incoming_.push_back(
          {&ring, pool, &shuttles_[peer], own != endpoints_.end() ? own->second.get() : nullptr, 0, peer});
    }
  }

  // Returns false, and fails the endpoint, if the sender's pool cannot be mapped.
  [[gnu::cold, gnu::noinline]] bool map_pool(IncomingRing& incoming) {
    try {
      incoming.pool = shm_.attach(shm_.index_of(incoming.peer), channel_, &incoming.ring->sender).pool();
    } catch (const std::runtime_error& error) {
      fail(incoming.peer, error);
    }
    return incoming.pool != nullptr;
  }

  Endpoint& add(std::unique_ptr<Endpoint> made) {
    const auto incoming = std::ranges::find(incoming_, made->peer, &IncomingRing::peer);
    if (incoming != incoming_.end()) incoming->endpoint = made.get();
    const Peer peer = made->peer;
    return *(endpoints_[peer] = std::move(made));
  }

  Endpoint& fail(Peer peer, const std::runtime_error& error) {
    Endpoint& failed = endpoints_.contains(peer)
                           ? *endpoints_[peer]
                           : add(std::make_unique<Unreachable>(peer, shm_.capabilities()));
    report_failure(failed, fmt::format("cannot reach rank {} over shm: {}", peer, error.what()));
    return failed;
  }

  std::vector<IncomingRing> incoming_;
  const Area own_;
  Doorbell& doorbell_;
  const std::uint32_t mask_;
  Shm& shm_;
  const unsigned channel_;
  Pool pool_;
  const NodeSocket socket_;
  std::map<Peer, Shuttles> shuttles_;
  std::map<Peer, std::unique_ptr<Endpoint>> endpoints_;
};

std::unique_ptr<Context> Shm::open(unsigned channel, Receiver& receiver) {
  return std::make_unique<ShmContext>(*this, channel, receiver);
}

}  // namespace
}  // namespace shm

std::unique_ptr<Netmod> open_shm(Job job, bool /*need*/, std::string& /*why_not*/) {
  return std::make_unique<shm::Shm>(std::move(job));
}

}  // namespace vb::netmod
