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

// What a channel keeps for a neighbour with which it has exchanged a message.
struct alignas(cache_line) Link {
  bool has_message() const { return next->number.load(std::memory_order_acquire) == consumed + 1; }

  const Slot* next = nullptr;  // In `ring`.
  std::uint32_t consumed = 0;
  Peer peer = 0;
  Ring* ring = nullptr;             // Null until the neighbour's first message.
  const std::byte* pool = nullptr;  // The neighbour's. Null if that could not be mapped.
  std::unique_ptr<Endpoint> endpoint;
  Sender* sender = nullptr;            // The same, unless the neighbour is unreachable.
  std::uint32_t consumed_at_turn = 0;  // For a polled ring: `consumed` when it last stood to be replaced.
  std::uint32_t consumed_at_stall = 0;
  Clock::time_point stalled_since{};
  Shuttles shuttles;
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
        pool_(own_, channel, socket_.get()),
        by_index_(own_.geometry.neighbours) {
    doorbell_.address = UnixAddress::abstract(socket_.name);
  }

  Endpoint& endpoint(Peer peer) override {
    const std::size_t index = shm_.index_of(peer);
    Link& link = link_to(index);
    if (link.endpoint) return *link.endpoint;
    try {
      const Area target = shm_.attach(index, channel_);
      auto made = std::make_unique<Sender>(peer, shm_, target, pool_, link.shuttles);
      link.sender = made.get();
      link.endpoint = std::move(made);
      VB_LOG(connect, "rank {} over shm, channel {}: ready, its segment is mapped", peer, channel_);
    } catch (const std::runtime_error& error) {
      fail(link, error);
    }
    return *link.endpoint;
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
    for (Link& link : links_) inspect(link, /*at_once=*/true);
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

  Link& link_to(std::size_t index) {
    if (by_index_[index] == nullptr) {
      by_index_[index] = &links_.emplace_back();
      links_.back().peer = shm_.job.neighbours[index];
    }
    return *by_index_[index];
  }

  // The ring has a message. Returns false if that is never to be handled.
  [[gnu::always_inline]] bool receive(Link& link) {
    if (link.endpoint && !link.endpoint->usable()) [[unlikely]]
      return false;
    const Slot& slot = *link.next;
    const Slot* const next = &link.ring->slots()[(link.consumed + 1) & mask_];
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
    for (std::uint64_t bits = std::exchange(announced_, 0); bits != 0; bits &= bits - 1) {
      for (std::size_t index = std::countr_zero(bits); index < by_index_.size();
           index += Doorbell::sender_bits) {
        if (!doorbell_.connected()[index].load(std::memory_order_acquire)) continue;
        Link& link = link_to(index);
        if (link.ring == nullptr) open_ring(link, index);
        if (link.ring->polled.load(std::memory_order_relaxed) || !link.has_message() || !receive(link))
          continue;
        progressed = true;
        announced_ |= Doorbell::bit_of(index);
        announced_messages.add_on(channel_);
        consider_polling(link);
      }
    }
    return progressed;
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
      announced_ |= Doorbell::bit_of(shm_.index_of(place->peer));
    }
    place = &link;
    link.ring->polled.store(true, std::memory_order_relaxed);
  }

  [[gnu::noinline]] void inspect_next() {
    if (links_.empty()) return;
    inspected_ = inspected_ + 1 < links_.size() ? inspected_ + 1 : 0;
    inspect(links_[inspected_], /*at_once=*/false);
  }

  // Finds a message that went unannounced, or a neighbour that has left MPI with more to send to this rank.
  void inspect(Link& link, bool at_once) {
    using namespace std::chrono_literals;
    if (link.ring == nullptr) return;
    if (link.has_message()) {
      announced_ |= Doorbell::bit_of(shm_.index_of(link.peer));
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
    const Area neighbour = shm_.attach(shm_.index_of(link.peer), channel_);
    if ((neighbour.doorbell().news.fetch_or(Doorbell::poll_wanted) & Doorbell::poll_wanted) != 0) return;
    neighbour.service_doorbell().wake_owner(socket_.get());
    polls_requested.add_on(channel_);
  }

  [[gnu::cold, gnu::noinline]] void open_ring(Link& link, std::size_t index) {
    link.ring = &own_.ring(index);
    link.next = link.ring->slots();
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
  const std::uint32_t mask_;
  Shm& shm_;
  const unsigned channel_;
  const NodeSocket socket_;
  Pool pool_;
  std::deque<Link> links_;
  std::vector<Link*> by_index_;
  std::size_t turn_ = 0, inspected_ = 0;
  bool has_stalled_link_ = false;
};

}  // namespace

std::unique_ptr<Context> Shm::open(unsigned channel, Receiver& receiver) {
  return std::make_unique<ShmContext>(*this, channel, receiver);
}

}  // namespace vb::netmod::shm
