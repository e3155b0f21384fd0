#include "rma/target.hpp"

#include "runtime/runtime.hpp"

namespace vb::rma {

Target::Target(Targets& all, int rank)
    : Bounds(all.bounds[static_cast<std::size_t>(rank)]), all(all), channel(all.channel), rank(rank) {
  const Mechanism& mechanism = all.mechanism;
  const bool on_node = all.on_node(rank);
  const bool in_reach = rank == all.comm->rank || (on_node && mechanism.shared_memory);
  if (on_node) shift = static_cast<Count>(address_of(all.segment + slot * sizeof(Control)) - control.address);
  if (mechanism.nic_atomics) {
    transfers = in_reach ? &mapped_path : &nic_path;
    accumulates = words = &nic_path;
  } else {
    accumulates = in_reach ? &mapped_path : &handler_path;
    transfers = mechanism.rdma && !on_node ? &nic_path : accumulates;
    words = on_node ? &mapped_path : &handler_path;
  }
  direct = accumulates == &mapped_path;

  on_zero = [](Completion& completion) {
    auto& self = static_cast<Target&>(completion);
    self.atomics = Atomics::none;
    self.reading = false;
    self.drains.store(self.drains.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  };
  const netmod::Peer peer = (*all.comm->group)[rank];
  const Guard guard = channel.guard();
  if (transfers == &nic_path || accumulates == &nic_path) {
    rdma = channel.rdma(peer);
    max_copy = runtime::rdma_netmod()->capabilities().max_payload;
    if (channel.index != runtime::Channel::service_index) {
      if (transfers == &nic_path) unguarded_copy = max_copy;
      if (accumulates == &nic_path && !mechanism.by_lock) nic_words_ = units_with_room(8);
    }
  }
  if (accumulates == &handler_path) vc = &channel.vc(peer);
}

std::optional<std::uint32_t> Target::awaited_drain() {
  const Guard guard = channel.guard();
  if (pending == 0) return std::nullopt;
  return drains.load(std::memory_order_relaxed);
}

void Target::wait_slowly() {
  if (const auto drain = awaited_drain()) all.wait_until([&] { return drained_since(*drain); });
}

std::uint64_t Target::fetch_add(Word word, std::uint64_t add) {
  std::uint64_t old = 0;
  const auto issue = [&](Completion& answer) { words->fetch_add(*this, word, add, &old, answer); };
  words == &mapped_path ? issue(*this) : await(issue);
  return old;
}

std::uint64_t Target::compare_swap(Word word, std::uint64_t expected, std::uint64_t desired) {
  std::uint64_t old = 0;
  const auto issue = [&](Completion& answer) {
    words->compare_swap(*this, word, expected, desired, &old, answer);
  };
  words == &mapped_path ? issue(*this) : await(issue);
  return old;
}

namespace {

bool on_one_node(const comm::Group& group) {
  for (int rank = 1; rank < group.size(); ++rank) {
    if (runtime::node_of(group[rank]) != runtime::node_of(group[0])) return false;
  }
  return true;
}

using Drains = std::vector<std::pair<Target*, std::uint32_t>>;

runtime::Task await_drains(runtime::Channel& channel, Drains drains) {
  for (const auto& drain : drains) {
    co_await runtime::Until(channel, [&drain] { return drain.first->drained_since(drain.second); });
  }
}

}  // namespace

Targets::Targets(Ref<comm::Comm> comm, std::vector<Bounds> bounds, Mechanism mechanism, std::byte* segment)
    : comm(std::move(comm)),
      bounds(std::move(bounds)),
      mechanism(mechanism),
      segment(segment),
      all_direct(this->comm->size() == 1 || (mechanism.shared_memory && on_one_node(*this->comm->group))),
      channel(all_direct || mechanism.nic_atomics ? *this->comm->channel : runtime::service_channel()),
      table_(static_cast<std::atomic<Target*>*>(std::calloc(this->bounds.size(), sizeof(Target*)))) {
  if (!table_) throw std::bad_alloc();
  if (&channel == &runtime::service_channel()) service_user_.emplace();
}

bool Targets::on_node(int rank) const {
  return runtime::node_of((*comm->group)[rank]) == runtime::node_of(runtime::self());
}

Target& Targets::add(int rank) {
  const Guard guard(lock);
  if (find(rank) == nullptr) {
    made_.push_back(std::make_unique<Target>(*this, rank));
    table_[rank].store(made_.back().get(), std::memory_order_release);
  }
  return *find(rank);
}

std::vector<Target*> Targets::busy(CompletionScope reach) {
  std::vector<Target*> found;
  const Guard guard = channel.guard();
  if (reach == CompletionScope::remote) {
    while (Target* target = unflushed_.pop_front()) {
      target->unflushed = false;
      mark_busy(*target);
    }
  }
  for (Target *target = busy_.front(), *next = nullptr; target != nullptr; target = next) {
    next = decltype(busy_)::next(*target);
    const bool needs_flush = target->written || target->unanswered;
    target->busy = target->pending != 0 || (needs_flush && reach == CompletionScope::remote);
    target->busy ? found.push_back(target) : busy_.remove(*target);
    if (!target->busy && needs_flush && !std::exchange(target->unflushed, true))
      unflushed_.push_back(*target);
  }
  return found;
}

runtime::Task Targets::flush(const std::vector<Target*>& targets) {
  Drains drains;
  for (Target* target : targets) {
    target->start_flush();
    if (const auto drain = target->awaited_drain()) drains.emplace_back(target, *drain);
  }
  return await_drains(*comm->channel, std::move(drains));
}

SubCompletion::SubCompletion(Target& target, Completion& whole)
    : channel_(target.channel), state_(new State{}) {
  state_->whole = &whole;
  state_->pending = 1;
  state_->on_zero = [](Completion& completion) {
    std::unique_ptr<State> state(static_cast<State*>(&completion));
    state->destination.unpack(0, state->staged.size(), state->staged.data());
    if (state->request != nullptr) state->request->complete();
    // Once the whole is finished the user may unmap the memory, so registrations go first.
    Completion& finished = *state->whole;
    state.reset();
    finished.finish();
  };
  const Guard guard = channel_.guard();
  ++whole.pending;
}

SubCompletion::~SubCompletion() {
  const Guard guard = channel_.guard();
  state_->finish();
}

}  // namespace vb::rma
