#include "coll/async/atomic_barrier.hpp"

#include "coll/algorithms.hpp"
#include "coll/hierarchical.hpp"
#include "protocol/transfer.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll::async {

// Barriers share the word, so they take turns. That cannot deadlock: all ranks start them in
// one order, and a rank that has entered a barrier has entered those before it.
Task AtomicBarrier::pass(Call& call) {
  if (std::exchange(busy_, true)) {
    runtime::Event turn(*call.channel);
    ++turn.pending;
    queued_.push_back(&turn);
    co_await turn;
  }
  const auto among_leaders = [this](const Team& leaders) { return among(leaders); };
  co_await barrier_by_leaders(Team::by_nodes(call), among_leaders);
  busy_ = !queued_.empty();
  if (!busy_) co_return;
  queued_.front()->finish();
  queued_.pop_front();
}

Task AtomicBarrier::among(Team leaders) {
  if (!agreed_) return set_up(leaders);
  return counter_.address != 0 ? count(leaders) : barrier(leaders);
}

// Tells all leaders where the word is. The allgather also serves as the first barrier.
Task AtomicBarrier::set_up(Team leaders) {
  struct Card {
    netmod::Remote counter;
    std::uint64_t atomics;
  };
  netmod::Netmod& netmod = *runtime::rdma_netmod();
  std::vector<Card> cards(leaders.size);
  Card& own = cards[leaders.rank];
  own.atomics = netmod.capabilities().atomics ? 1 : 0;
  if (leaders.rank == 0 && own.atomics != 0)
    region_ = netmod.register_memory(&word_, sizeof(word_), netmod::Access::window);
  if (region_) own.counter = {reinterpret_cast<std::uintptr_t>(&word_), region_->remote_key};
  const Parts all{Buffer::raw(cards.data(), cards.size() * sizeof(Card)), sizeof(Card)};
  co_await allgather(leaders, all[leaders.rank], all);
  if (leaders.call->status == netmod::Status::ok && std::ranges::all_of(cards, &Card::atomics))
    counter_ = cards[0].counter;
  agreed_ = true;
}

// The word only grows. Nobody adds to it for the next barrier before all have added for this one.
Task AtomicBarrier::count(Team leaders) {
  Call& call = *leaders.call;
  // The first node's own addition goes through its adapter as well: the CPU's would not be atomic with it.
  netmod::Rdma& rdma = *call.channel->rdma(leaders.peer(0));
  pt2pt::Batch event(*call.channel);
  std::uint64_t before = 0;
  co_await runtime::Until(*call.channel,
                          [&] { return event.settles(rdma.fetch_add(counter_, 1, &before, event)); });
  co_await event;
  const int tag = call.tag + barrier_release;
  const bool last = event.status == netmod::Status::ok && (before + 1) % leaders.size == 0;
  if (event.status == netmod::Status::ok && !last) {
    event.receive({call.context, MPI_ANY_SOURCE, tag}, {});
    co_await event;
  }
  // The call reports a failure at its end, so that the node's ranks hear of it and the next barrier gets its
  // turn.
  if (event.status != netmod::Status::ok) call.status = event.status;
  if (!last) co_return;
  for (int distance = 1; distance < leaders.size; ++distance)
    protocol::notify(leaders.vc(leaders.neighbour(distance)), {call.context, call.rank, tag});
}

}  // namespace vb::coll::async
