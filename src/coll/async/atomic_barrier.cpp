#include "coll/async/atomic_barrier.hpp"

#include <mutex>

#include "base/random.hpp"
#include "coll/algorithms.hpp"
#include "coll/hierarchical/leaders.hpp"
#include "protocol/transfer.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll::async {

// A rank whose reply was lost reads the word again, perhaps after the first node has freed the communicator.
// So a word stays registered for good, and only grows as it passes from one communicator to the next.
struct AtomicBarrier::Word {
  static Word* take() {
    const std::lock_guard guard(mutex);
    if (first_free != nullptr) return std::exchange(first_free, first_free->next_free);
    auto made = std::make_unique<Word>();
    made->region =
        runtime::rdma_netmod()->register_memory(&made->value, sizeof value, netmod::Access::window);
    return made->region ? made.release() : nullptr;
  }
  void give_back() {
    const std::lock_guard guard(mutex);
    next_free = std::exchange(first_free, this);
  }

  std::uint64_t value = 0;  // Only the netmod touches it.
  std::uint64_t last_goal = 0;
  std::shared_ptr<const netmod::MemoryRegion> region;
  Word* next_free = nullptr;
  static inline constinit std::mutex mutex;
  static inline constinit Word* first_free = nullptr;
};

AtomicBarrier::~AtomicBarrier() {
  if (word_ == nullptr || failed_) return;
  word_->last_goal = std::max(word_->last_goal, goal_);
  word_->give_back();
}

Task AtomicBarrier::pass(Call& call) {
  return barrier_by_leaders(Team::by_nodes(call), [this](const Team& leaders) { return among(leaders); });
}

// Barriers share the word, so they take turns. That cannot deadlock: all ranks start them in one order, they
// leave their node's first stage in that order, and a rank that has entered a barrier has entered those
// before it.
Task AtomicBarrier::among(Team leaders) {
  if (std::exchange(busy_, true)) {
    runtime::Event turn(*leaders.call->channel);
    ++turn.pending;
    queued_.push_back(&turn);
    co_await turn;
  }
  Task task = !agreed_ ? set_up(leaders) : counter_.address != 0 ? count(leaders) : barrier(leaders);
  co_await task;
  busy_ = !queued_.empty();
  if (!busy_) co_return;
  queued_.front()->finish();
  queued_.pop_front();
}

// Tells all leaders where the word is. The allgather also serves as the first barrier.
Task AtomicBarrier::set_up(Team leaders) {
  struct Card {
    netmod::Remote counter;
    std::uint64_t atomics, goal, salt;
  };
  std::vector<Card> cards(leaders.size);
  Card& own = cards[leaders.rank];
  own.atomics = runtime::rdma_netmod()->capabilities().atomics ? 1 : 0;
  if (leaders.rank == 0 && own.atomics != 0) word_ = Word::take();
  if (word_ != nullptr) {
    own = {{reinterpret_cast<std::uintptr_t>(&word_->value), word_->region->remote_key},
           1,
           word_->last_goal,
           random_number()};
  }
  const Parts all{Buffer::raw(cards.data(), cards.size() * sizeof(Card)), sizeof(Card)};
  co_await allgather(leaders, all[leaders.rank], all);
  if (leaders.call->status == netmod::Status::ok && std::ranges::all_of(cards, &Card::atomics))
    counter_ = cards[0].counter;
  goal_ = cards[0].goal;
  salt_ = cards[0].salt;
  agreed_ = true;
}

// The word only grows. Nobody adds to it for the next barrier before all have added for this one.
Task AtomicBarrier::count(Team leaders) {
  Call& call = *leaders.call;
  // The first node's own addition goes through its adapter as well: the CPU's would not be atomic with it.
  netmod::Rdma& rdma = *call.channel->rdma(leaders.peer(0));
  pt2pt::Batch event(*call.channel);
  goal_ += leaders.size;
  std::uint64_t before = 0;
  co_await runtime::Until(*call.channel,
                          [&] { return event.settles(rdma.fetch_add(counter_, 1, &before, event)); });
  co_await event;
  bool last = before + 1 == goal_;
  // If all have entered by now, this rank may have been the last, and so releases them. Another may do so
  // too.
  if (event.status == netmod::Status::reply_lost) {
    event.status = netmod::Status::ok;
    co_await runtime::Until(*call.channel,
                            [&] { return event.settles(rdma.fetch_add(counter_, 0, &before, event)); });
    co_await event;
    last = before >= goal_;
  }
  const int tag = call.tag + side_by_side;
  const std::uint64_t name = goal_ + salt_;
  // A second release of an earlier barrier may have the same tag.
  for (std::uint64_t released = ~name; event.status == netmod::Status::ok && !last && released != name;) {
    event.receive({call.context, MPI_ANY_SOURCE, tag}, Buffer::raw(&released, sizeof released));
    co_await event;
  }
  // The call reports a failure at its end, so that the node's ranks hear of it and the next barrier gets its
  // turn.
  if (event.status != netmod::Status::ok) {
    call.status = event.status;
    failed_ = true;
    co_return;
  }
  for (int distance = 1; last && distance < leaders.size; ++distance)
    protocol::notify(leaders.vc(leaders.neighbour(distance)), {call.context, call.rank, tag}, bytes_of(name));
}

}  // namespace vb::coll::async
