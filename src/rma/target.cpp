#include "rma/target.hpp"

#include <utility>

#include "base/log.hpp"
#include "runtime/runtime.hpp"

namespace vb::rma {
namespace {

const char* name_of(const TransferPath& path) {
  if (&path == &cross_memory_path) return "cross-memory attach or handlers";
  if (&path == &device_path) return "the GPU or handlers";
  if (&path == &mapped_path) return "mapped memory";
  return &path == &nic_path ? "the NIC" : "handlers";
}

const char* name_of(Locality locality) {
  if (locality == Locality::self) return "this process";
  return locality == Locality::same_node ? "on this node" : "on another node";
}

// Targets, each with the result of its `next_drain`.
using Drains = std::vector<std::pair<Target*, std::optional<std::uint32_t>>>;

runtime::Task await_drains(runtime::Channel& channel, Drains drains) {
  for (const auto& drain : drains) {
    if (!drain.second) continue;
    co_await runtime::Until(channel, [&drain] { return drain.first->has_drained(*drain.second); });
  }
  for (const auto& drain : drains) check(drain.first->drained_status());
}

}  // namespace

Target::Target(Targets& all, int rank)
    : all(all),
      channel(all.channel),
      rank(rank),
      bounds(all.bounds[static_cast<std::size_t>(rank)]),
      route(all.mechanism, bounds, all.locality(rank), all.control_of(rank), all.map_block_of(rank), channel,
            (*all.comm->group)[rank]),
      epoch(bounds.displacements_for(1),
            route.has_quick_atomics() ? bounds.displacements_for(sizeof(std::uint64_t)) : 0),
      ordering_(all.ordered) {
  on_zero = [](Completion& completion) {
    auto& self = static_cast<Target&>(completion);
    self.ordering().record_drained();
    self.drained_status_.store(self.status, std::memory_order_relaxed);
    self.drains_.store(self.drains_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  };
  if (all.mechanism.is_twin) {
    VB_LOG(path, "window {:#x}, target {}: short runs go packed, through handlers", all.comm->context, rank);
    return;
  }
  VB_LOG(path,
         "window {:#x}, target {}, {}: puts and gets go through {}, accumulates through {}, locks through {}",
         all.comm->context, rank, name_of(all.locality(rank)), name_of(route.transfers()),
         name_of(route.accumulates()), name_of(route.control_words()));
}

Target& Target::twin() {
  if (twin_.load(std::memory_order_acquire) == nullptr)
    twin_.store(&all.twins()[rank], std::memory_order_release);
  return *twin_.load(std::memory_order_acquire);
}

std::optional<std::uint32_t> Target::next_drain() {
  const Guard guard = channel.guard();
  if (pending != 0) return drains_.load(std::memory_order_relaxed);
  VB_ASSERT(!ordering_.reads_in_flight());
  // A post that failed has changed the status without a drain.
  drained_status_.store(status, std::memory_order_relaxed);
  return std::nullopt;
}

netmod::Status Target::wait_for_drain() {
  if (const auto drain = next_drain()) all.wait_until([&] { return has_drained(*drain); });
  return drained_status();
}

template <class Issue>
std::optional<std::uint64_t> Target::await_word(Issue issue) {
  const Path& path = route.control_words();
  std::uint64_t old = 0;
  if (&path == &mapped_path) {
    issue(path, &old, completion());
    return old;
  }
  const netmod::Status result = await_status([&](Completion& answer) { issue(path, &old, answer); });
  if (result == netmod::Status::reply_lost) return std::nullopt;
  check(result);
  return old;
}

std::optional<std::uint64_t> Target::try_fetch_add(Word word, std::uint64_t add) {
  return await_word([&](const Path& path, std::uint64_t* old, Completion& answer) {
    path.fetch_add(*this, word, add, old, answer);
  });
}

std::optional<std::uint64_t> Target::try_compare_swap(Word word, std::uint64_t expected,
                                                      std::uint64_t desired) {
  return await_word([&](const Path& path, std::uint64_t* old, Completion& answer) {
    path.compare_swap(*this, word, expected, desired, old, answer);
  });
}

std::uint64_t Target::fetch_add(Word word, std::uint64_t add) {
  std::optional<std::uint64_t> old = try_fetch_add(word, add);
  if (old) return *old;
  while (!old) old = try_fetch_add(word, 0);
  return *old - add;
}

Targets::Targets(Ref<comm::Comm> comm, const Memory& memory, const Mechanism& mechanism)
    : comm(std::move(comm)),
      bounds(memory.bounds),
      local_ranks(memory.local_ranks),
      mechanism(mechanism),
      controls(reinterpret_cast<const Control*>(memory.segment.data())),
      all_direct((bounds.size() == 1 && !controls->is_on_device) ||
                 (mechanism.shared_memory && local_ranks.size() == bounds.size())),
      channel(all_direct || mechanism.nic_atomics ? *this->comm->channel : runtime::service_channel()),
      table_(bounds.size()),
      registered_gpu_(memory.region ? memory.kind : nullptr),
      memory_(memory) {
  if (&channel == &runtime::service_channel()) service_user_.emplace();
}

Locality Targets::locality(int rank) const {
  if (rank == comm->rank) return Locality::self;
  return control_of(rank) != nullptr ? Locality::same_node : Locality::other_node;
}

const Control* Targets::control_of(int rank) const {
  const auto found = std::ranges::lower_bound(local_ranks, rank);
  return found != local_ranks.end() && *found == rank ? &controls[found - local_ranks.begin()] : nullptr;
}

const std::byte* Targets::map_block_of(int rank) {
  if (locality(rank) != Locality::same_node || !control_of(rank)->block) return nullptr;
  const auto& block = blocks_.emplace_back(memory::map_shared_block(control_of(rank)->block));
  return block ? block->data() : nullptr;
}

Target& Targets::add(int rank) {
  const Guard guard(adding_);
  if (find(rank) == nullptr) {
    owned_.push_back(std::make_unique<Target>(*this, rank));
    table_.set(static_cast<std::size_t>(rank), owned_.back().get());
  }
  return *find(rank);
}

Targets& Targets::twins() {
  const Guard guard(adding_);
  if (!twins_) twins_ = std::make_unique<Targets>(comm, memory_, Mechanism{.by_lock = true, .is_twin = true});
  return *twins_;
}

netmod::Status Targets::cancellation() const {
  const Guard guard = comm->channel->guard();
  return comm->channel->cancellation(comm->context);
}

netmod::Status Targets::status_of_rank(int rank) const {
  const Guard guard = comm->channel->guard();
  return comm->channel->settled_failures().contains((*comm->group)[rank]) ? netmod::Status::failed
                                                                          : netmod::Status::ok;
}

// A lock's word does not tell whether the dead held it. So after a failure, a live holder gets some time.
bool Targets::gives_up(std::optional<std::chrono::steady_clock::time_point>& deadline) const {
  const netmod::Status cause = cancellation();
  if (cause != netmod::Status::failed) return cause != netmod::Status::ok;
  const auto now = std::chrono::steady_clock::now();
  if (!deadline) deadline = now + std::chrono::seconds(1);
  return now > *deadline;
}

std::vector<Target*> Targets::busy(CompletionScope scope) {
  std::vector<Target*> found;
  const Guard guard = channel.guard();
  if (scope == CompletionScope::remote) {
    while (Target* target = unflushed_.pop_front()) {
      target->in_unflushed_ = false;
      mark_busy(*target);
    }
  }
  for (Target *target = busy_.front(), *next = nullptr; target != nullptr; target = next) {
    VB_ASSERT(target->in_busy_);
    next = decltype(busy_)::next(*target);
    const bool needs_flush = target->ordering().needs_flush();
    if (target->pending != 0 || target->status != netmod::Status::ok ||
        (needs_flush && scope == CompletionScope::remote)) {
      found.push_back(target);
      continue;
    }
    target->in_busy_ = false;
    busy_.remove(*target);
    if (needs_flush && !std::exchange(target->in_unflushed_, true)) unflushed_.push_back(*target);
  }
  return found;
}

void Targets::forget_lost_replies(const Target* only) {
  channel.assert_guarded();
  for (Target* target = busy_.front(); target != nullptr; target = decltype(busy_)::next(*target)) {
    if ((only == nullptr || only == target) && target->status == netmod::Status::reply_lost)
      target->status = netmod::Status::ok;
  }
}

void Targets::unmap_devices() {
  const memory::MemoryKind* const kind = mapped_by;
  if (kind == nullptr) return;
  for (const Control& control : std::span(controls, local_ranks.size())) kind->unmap(control.device);
}

runtime::Task Targets::flush(const std::vector<Target*>& targets) {
  Drains drains;
  for (Target* target : targets) {
    target->start_flush();
    drains.emplace_back(target, target->next_drain());
  }
  return await_drains(*comm->channel, std::move(drains));
}

}  // namespace vb::rma
