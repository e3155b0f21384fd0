// One channel of the shm netmod: its endpoints, and the receiving side.
//
// A poll costs the same on a node of any size. It looks at the rings of the few senders that have been most
// active, and at one word in which all others announce their messages. A sender has no fence between its
// message and its look at Ring::polled, so a message can go unannounced just as its ring stops being polled.
// Idle polls therefore also look at every ring in turn, and so does `arm`.
#include <algorithm>
#include <bit>
#include <deque>

#include "base/counter.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/node_socket.hpp"
#include "netmod/shm/segments.hpp"
#include "netmod/shm/sender.hpp"

namespace vb::netmod::shm {
namespace {

using Clock = std::chrono::steady_clock;

Counter announced_messages{Category::shm, "shm_announced_messages",
                           "Messages from neighbours whose rings were not among those that each poll reads."};
Counter polls_requested{Category::shm, "shm_polls_requested",
                        "Times that this rank woke a neighbour's service thread, to send what it waits for."};

// Stands for a neighbour whose segment cannot be mapped. If that is because a process of another job has
// ended, it stays usable until `peer_ended`, and has no room.
class Unreachable final : public Endpoint {
 public:
  using Endpoint::Endpoint;
  Post send(MessageType, Header, const void* /*payload*/, std::size_t /*size*/) override { return refusal(); }
  std::byte* reserve(std::size_t /*size*/) override { return nullptr; }
  Post commit(MessageType, Header, std::size_t /*size*/) override { return Post::failed; }

 private:
  void release() override {}
};

// What a link has besides if it leads to another job.
struct RemoteJobLink {
  SharedMemory inbox, outbox, segment;  // The outbox is this process's inbox at the peer.
  std::optional<Pool> pool;             // In the outbox.
  Capabilities capabilities;
};

// What a channel keeps for a neighbour with which it has exchanged a message.
struct alignas(cache_line) Link {
  bool has_message() const { return next->number.load(std::memory_order_acquire) == consumed + 1; }

  const Slot* next = nullptr;  // In `ring`.
  std::uint32_t consumed = 0;
  Peer peer = 0;
  std::uint32_t mask = 0;           // The ring's slots, less one.
  Ring* ring = nullptr;             // Null until the neighbour's first message.
  const std::byte* pool = nullptr;  // The neighbour's. Null if that could not be mapped.
  std::unique_ptr<Endpoint> endpoint;
  Sender* sender = nullptr;            // The same, unless the neighbour is unreachable.
  std::uint32_t consumed_at_turn = 0;  // For a polled ring: `consumed` when it last stood to be replaced.
  std::uint32_t consumed_at_stall = 0;
  Clock::time_point stalled_since{};
  std::uint64_t bit = 0;  // The neighbour's in Doorbell::news.
  std::unique_ptr<RemoteJobLink> remote_job;
  Shuttles shuttles;
};

class ShmContext final : public Context {
 public:
  ShmContext(Shm& shm, unsigned channel, Receiver& receiver)
      : Context(receiver),
        own_(shm.attach(shm.own_index, channel)),
        doorbell_(own_.doorbell()),
        shm_(shm),
        channel_(channel),
        pool_(own_, doorbell_, channel, socket_.get(), 4),
        by_index_(own_.geometry.neighbours) {
    doorbell_.address = UnixAddress::abstract(socket_.name);
  }

  Endpoint& endpoint(Peer peer) override {
    Link& link = peer < shm_.job.size ? link_to(shm_.index_of(peer)) : link_to_remote_job(peer);
    if (link.endpoint) return *link.endpoint;
    try {
      auto made = link.remote_job ? connect_to_remote_job(link) : connect(link);
      if (!made) return *(link.endpoint = std::make_unique<Unreachable>(peer, shm_.capabilities()));
      link.sender = made.get();
      link.endpoint = std::move(made);
      VB_LOG(connect, "rank {} over shm, channel {}: ready, its segment is mapped", peer, channel_);
    } catch (const std::runtime_error& error) {
      fail(link, error);
    }
    return *link.endpoint;
  }

  void peer_ended(Peer peer) override {
    if (peer < shm_.job.size) {
      const std::size_t index = shm_.index_of(peer);
      if (index == by_index_.size() || shm_.job.neighbours[index] != peer) return;
      Link& link = link_to(index);
      if (link.ring == nullptr && doorbell_.connected()[index].load(std::memory_order_acquire))
        open_ring(link, index);
      close_link(link);
      return shm_.detach(index, channel_);
    }
    open_inboxes();
    const auto found = by_remote_job_peer_.find(peer);
    if (found == by_remote_job_peer_.end()) return;
    Link& link = found->second;
    close_link(link);
    link.ring = nullptr;
    for (SharedMemory* memory :
         {&link.remote_job->inbox, &link.remote_job->outbox, &link.remote_job->segment})
      *memory = {};
  }

  // Takes at most one message from each ring, so that the caller can stop as soon as it has what it waits
  // for.
  bool progress() override {
    doorbell_.beat();
    bool progressed = false;
    for (Link* const* link = polled_.data(); *link != nullptr; ++link) {
      if ((*link)->has_message()) progressed |= receive(**link);
    }
    if ((announced_ | doorbell_.news.load(std::memory_order_relaxed)) != 0) [[unlikely]]
      progressed |= poll_announced();
    if (!progressed && ++idle_polls_ % 16 == 0) [[unlikely]]
      inspect_next();
    return progressed;
  }

  // A sender stores its message and then loads `armed`; this thread stores `armed` and then polls. The poll's
  // loads only acquire, so without the fence they could pass the store, and each side miss the other's.
  void arm() override {
    doorbell_.armed.exchange(1);
    full_fence();
    has_stalled_link_ = false;
    for (Link* link : incoming_) inspect(*link, /*at_once=*/true);
  }
  bool needs_timeout() const override { return has_stalled_link_; }
  void disarm() override {
    doorbell_.armed.store(0, std::memory_order_relaxed);
    while (recv(socket_.get(), nullptr, 0, 0) >= 0) continue;
  }
  void interrupt() override { doorbell_.ring(socket_.get()); }
  int descriptor() const override { return socket_.get(); }
  bool drained() override { return std::ranges::all_of(pool_.senders, &Sender::noticed); }
  bool wants_poll() const override {
    return (doorbell_.news.load(std::memory_order_relaxed) & Doorbell::poll_wanted) != 0;
  }

 private:
  static constexpr std::size_t most_polled = 6;

  void close_link(Link& link) {
    while (link.ring != nullptr && link.has_message() && receive(link)) continue;
    if (!link.endpoint) link.endpoint = std::make_unique<Unreachable>(link.peer, shm_.capabilities());
    link.endpoint->close();
    if (link.sender != nullptr && !link.remote_job) link.sender->give_back_chunks();
    std::erase(incoming_, &link);
    std::erase(inbox_links_, &link);
    std::fill(std::remove(polled_.begin(), polled_.end(), &link), polled_.end(), nullptr);
    turn_ = (std::ranges::find(polled_, nullptr) - polled_.begin()) % most_polled;
  }

  Link& link_to(std::size_t index) {
    if (by_index_[index] == nullptr) {
      by_index_[index] = &links_.emplace_back();
      links_.back().peer = shm_.job.neighbours[index];
      links_.back().bit = Doorbell::bit_of(index);
    }
    return *by_index_[index];
  }

  Link& link_to_remote_job(Peer peer) {
    const auto [entry, added] = by_remote_job_peer_.try_emplace(peer);
    if (added) {
      entry->second.peer = peer;
      entry->second.remote_job = std::make_unique<RemoteJobLink>();
    }
    return entry->second;
  }

  std::unique_ptr<Sender> connect(Link& link) {
    const Area target = shm_.attach(shm_.index_of(link.peer), channel_);
    Ring& ring = target.ring(shm_.own_index);
    ring.sender = shm_.own_name;
    target.doorbell().connected()[shm_.own_index].store(true, std::memory_order_release);
    const Sender::Destination to{ring, target.geometry.slots, Doorbell::bit_of(shm_.own_index)};
    return std::make_unique<Sender>(link.peer, shm_.capabilities(), target, to, pool_, link.shuttles);
  }

  // Returns null if that process has ended.
  std::unique_ptr<Sender> connect_to_remote_job(Link& link) {
    RemoteJobLink& remote = *link.remote_job;
    const SharedMemory::Name name = Shm::name_in(shm_.job.address_of(link.peer));
    auto segment = SharedMemory::attach_if_there(name);
    if (!segment) return nullptr;
    const Area target(segment->data(), channel_);
    auto outbox = SharedMemory::attach_if_there(shm_.inboxes->name_at(name, target, channel_));
    if (!outbox) return nullptr;
    const Area area(outbox->data(), 0);
    remote.segment = std::move(*segment);
    remote.outbox = std::move(*outbox);
    remote.capabilities.max_payload = area.geometry.chunk_size;
    const Sender::Destination to{area.ring(0), area.geometry.slots, shm_.inboxes->own_bit()};
    return std::make_unique<Sender>(link.peer, remote.capabilities, target, to,
                                    remote.pool.emplace(area, doorbell_, channel_, socket_.get(), 1),
                                    link.shuttles);
  }

  // The ring has a message. Returns false if that is never to be handled.
  [[gnu::always_inline]] bool receive(Link& link) {
    if (link.endpoint && !link.endpoint->usable()) [[unlikely]]
      return false;
    const Slot& slot = *link.next;
    const Slot* const next = &link.ring->slots()[(link.consumed + 1) & link.mask];
    if (slot.size <= sizeof(slot.payload)) {
      deliver(link, slot, slot.payload.data());
    } else {
      __builtin_prefetch(next);  // Its miss can overlap those of the payload.
      if (!receive_long(link, slot)) return true;
    }
    link.next = next;
    link.ring->consumed.store(++link.consumed, std::memory_order_release);
    return true;
  }

  void deliver(const Link& link, const Slot& slot, const std::byte* payload) {
    receiver.handlers[slot.type](receiver, link.peer, slot.header, {payload, slot.size});
  }

  // Returns false if the endpoint has failed instead.
  bool receive_long(Link& link, const Slot& slot) {
    if (link.pool == nullptr && !map_pool(link)) [[unlikely]]
      return false;
    const auto place = load<PayloadRef>(slot.payload.data());
    const Clock::time_point start = place.sample != CopyTuner::untimed ? Clock::now() : Clock::time_point{};
    deliver(link, slot,
            (place.kind == PayloadRef::receivers_shuttle ? pool_.memory : link.pool) + place.offset);
    if (place.sample != CopyTuner::untimed) [[unlikely]] {
      link.ring->read_costs[place.tuner_for(slot.size)][place.sample].store(cost_since(start, slot.size),
                                                                            std::memory_order_relaxed);
    }
    if (place.kind != PayloadRef::pool_chunk) link.shuttles.keep(place, slot.size);
    return true;
  }

  // A bit stays in `announced_` until all its rings have been found empty.
  [[gnu::noinline]] bool poll_announced() {
    if (doorbell_.news.load(std::memory_order_relaxed) != 0)
      announced_ |= doorbell_.news.exchange(0, std::memory_order_acquire) & ~Doorbell::poll_wanted;
    bool progressed = false;
    const std::uint64_t announced = std::exchange(announced_, 0);
    for (std::uint64_t bits = announced; bits != 0; bits &= bits - 1) {
      for (std::size_t index = std::countr_zero(bits); index < by_index_.size();
           index += Doorbell::sender_bits) {
        if (!doorbell_.connected()[index].load(std::memory_order_acquire)) continue;
        Link& link = link_to(index);
        if (link.ring == nullptr) open_ring(link, index);
        progressed |= receive_announced(link);
      }
    }
    if (!shm_.inboxes->is_open()) return progressed;
    open_inboxes();
    for (Link* link : inbox_links_) {
      if ((link->bit & announced) != 0) progressed |= receive_announced(*link);
    }
    return progressed;
  }

  [[gnu::always_inline]] bool receive_announced(Link& link) {
    if (link.ring->polled.load(std::memory_order_relaxed) || !link.has_message() || !receive(link))
      return false;
    announced_ |= link.bit;
    announced_messages.add_on(channel_);
    consider_polling(link);
    return true;
  }

  // The polled rings stand in turn to be replaced, and one that has brought nothing since its last turn is.
  // Only some announced messages make a turn, so that traffic from all sides does not keep changing the set.
  void consider_polling(Link& link) {
    if (polled_[turn_] != nullptr && ++unpolled_messages_ % 8 != 0) return;
    Link*& place = polled_[std::exchange(turn_, (turn_ + 1) % most_polled)];
    if (place != nullptr) {
      if (std::exchange(place->consumed_at_turn, place->consumed) != place->consumed) return;
      place->ring->polled.store(false, std::memory_order_relaxed);
      full_fence();
      announced_ |= place->bit;
    }
    place = &link;
    link.ring->polled.store(true, std::memory_order_relaxed);
  }

  [[gnu::noinline]] void inspect_next() {
    if (incoming_.empty()) return;
    inspected_ = inspected_ + 1 < incoming_.size() ? inspected_ + 1 : 0;
    inspect(*incoming_[inspected_], /*at_once=*/false);
  }

  // Finds a message that went unannounced, or a neighbour that has left MPI with more to send to this rank.
  void inspect(Link& link, bool at_once) {
    using namespace std::chrono_literals;
    if (link.has_message()) {
      announced_ |= link.bit;
      return;
    }
    const bool stalled = link.ring->refused.load(std::memory_order_relaxed) == link.consumed + 1 ||
                         (link.sender != nullptr && link.sender->awaits_handling());
    if (!stalled || channel_ == 0 || link.pool == nullptr || link.peer == shm_.job.self) return;
    has_stalled_link_ = true;
    const Clock::time_point now = Clock::now();
    if (std::exchange(link.consumed_at_stall, link.consumed) != link.consumed) link.stalled_since = now;
    if (!at_once && now - link.stalled_since < 100us) return;
    link.stalled_since = now;
    // If the sender is refused again it says so again. If it has withdrawn its message, it is not asked for
    // ever.
    std::uint32_t refused = link.consumed + 1;
    link.ring->refused.compare_exchange_strong(refused, 0);
    if (link.remote_job && endpoint(link.peer).neighbour() == nullptr) return;
    const Area neighbour = link.remote_job ? Area(link.remote_job->segment.data(), channel_)
                                           : shm_.attach(shm_.index_of(link.peer), channel_);
    if ((neighbour.doorbell().news.fetch_or(Doorbell::poll_wanted) & Doorbell::poll_wanted) != 0) return;
    neighbour.service_doorbell().wake_owner(socket_.get());
    polls_requested.add_on(channel_);
  }

  void start_reading(Link& link, const Area& area, std::size_t index) {
    link.ring = &area.ring(index);
    link.next = link.ring->slots();
    link.mask = static_cast<std::uint32_t>(area.geometry.slots - 1);
    incoming_.push_back(&link);
  }

  void open_inboxes() {
    for (Inboxes::Inbox& inbox : shm_.inboxes->take(channel_)) {
      Link& link = link_to_remote_job(inbox.sender);
      if (!inbox.error.empty()) fail(link, std::runtime_error(inbox.error));
      if (link.ring != nullptr || (link.endpoint && !link.endpoint->usable())) continue;
      const Area area(inbox.memory.data(), 0);
      link.remote_job->inbox = std::move(inbox.memory);
      link.bit = inbox.bit;
      link.pool = area.pool();
      start_reading(link, area, 0);
      inbox_links_.push_back(&link);
    }
  }

  [[gnu::cold, gnu::noinline]] void open_ring(Link& link, std::size_t index) {
    start_reading(link, own_, index);
    try {
      link.pool = shm_.attach(index, channel_, &link.ring->sender).pool();
    } catch (const std::runtime_error&) {
      // A neighbour that has connected but sent nothing may have finished since, which is no fault.
    }
  }

  // Returns false, and fails the endpoint, if the sender's pool cannot be mapped.
  [[gnu::cold, gnu::noinline]] bool map_pool(Link& link) {
    try {
      link.pool = shm_.attach(shm_.index_of(link.peer), channel_, &link.ring->sender).pool();
    } catch (const std::runtime_error& error) {
      fail(link, error);
    }
    return link.pool != nullptr;
  }

  void fail(Link& link, const std::runtime_error& error) {
    if (!link.endpoint) link.endpoint = std::make_unique<Unreachable>(link.peer, shm_.capabilities());
    report_failure(*link.endpoint, fmt::format("cannot reach rank {} over shm: {}", link.peer, error.what()));
  }

  std::array<Link*, most_polled + 1> polled_{};  // It fills from the start, and ends with null.
  std::uint64_t announced_ = 0;
  std::uint32_t idle_polls_ = 0, unpolled_messages_ = 0;
  const Area own_;
  Doorbell& doorbell_;
  Shm& shm_;
  const unsigned channel_;
  const NodeSocket socket_;
  Pool pool_;
  std::deque<Link> links_;
  std::vector<Link*> by_index_;
  std::map<Peer, Link> by_remote_job_peer_;
  std::vector<Link*> incoming_;     // The links that have a ring.
  std::vector<Link*> inbox_links_;  // Those of them that lead to other jobs.
  std::size_t turn_ = 0, inspected_ = 0;
  bool has_stalled_link_ = false;
};

}  // namespace

std::unique_ptr<Context> Shm::open(unsigned channel, Receiver& receiver) {
  return std::make_unique<ShmContext>(*this, channel, receiver);
}

}  // namespace vb::netmod::shm
