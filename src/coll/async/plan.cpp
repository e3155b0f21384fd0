#include "coll/async/plan.hpp"

#include <map>

#include "base/counter.hpp"

namespace vb::coll::async {
namespace {

Counter planned_keys{Category::coll, "coll_offload_planned_keys",
                     "Memory keys that persistent collectives sent at init."};

bool has_key(const Plan::Step& step) { return step.sends && step.region != nullptr; }

}  // namespace

Plan::Plan(Call call, const std::function<Task(Plan&, Call&)>& rehearse) {
  struct Outcome final : Task::Observer {
    void task_ended(std::exception_ptr thrown) override { error = std::move(thrown); }
    std::exception_ptr error;
  } outcome;
  // Nothing is ever pending, so the task ends without suspending and needs no guard.
  call.transport = this;
  rehearse(*this, call).start(&outcome);
  if (outcome.error) std::rethrow_exception(outcome.error);
  // This leaves each buffer in the cache as a whole, where all its steps will find it.
  for (const StandIn& each : stand_ins_) {
    if (!each.sent && !each.received) continue;
    runtime::rdma_netmod()->register_memory(each.real.base, each.real.size,
                                            each.sent ? netmod::Access::source : netmod::Access::destination);
  }
  stand_ins_.clear();
  place_staged_steps();

  const Guard guard = runtime::service_channel().guard();
  for (const Step& step : steps_) {
    if (!has_key(step)) continue;
    const netmod::Remote source{address_of(step.place), step.region->remote_key};
    signal(step.peer, {address_of(&step), 0, Kind::key}, bytes_of(source));
    planned_keys.add();
  }
}

Plan::~Plan() {
  const Guard guard = runtime::service_channel().guard();
  for (const Step& step : steps_) {
    if (has_key(step)) signal(step.peer, {address_of(&step), 0, Kind::forget});
  }
}

void Plan::stand_in(Buffer& buffer) {
  if (buffer.size == 0) return;
  // Pages that are only read take no memory.
  StandIn made{buffer, {static_cast<std::byte*>(std::calloc(buffer.size, 1)), {}}};
  if (!made.memory) throw std::bad_alloc();
  buffer = Buffer::raw(made.memory.get(), buffer.size);
  stand_ins_.push_back(std::move(made));
}

Plan::StandIn* Plan::stand_in_at(const std::byte* place) {
  for (StandIn& each : stand_ins_) {
    if (address_of(place) - address_of(each.memory.get()) < each.real.size) return &each;
  }
  return nullptr;
}

void Plan::send(Peer to, const Buffer& data, netmod::Completion& /*completion*/) { note(to, true, data); }

void Plan::receive(Peer from, const Buffer& data, netmod::Completion& /*completion*/) {
  // Reducing whatever scratch space held could raise floating-point exceptions.
  if (data.size != 0 && stand_in_at(data.base) == nullptr) std::memset(data.base, 0, data.size);
  note(from, false, data);
}

void Plan::note(Peer peer, bool sends, const Buffer& data) {
  if (data.size <= short_step) return;
  Step& step = steps_.emplace_back(Step{peer, sends, data.size, data.base, nullptr, true});
  StandIn* user = stand_in_at(data.base);
  if (user == nullptr || !user->real.contiguous()) return;
  (sends ? user->sent : user->received) = true;
  step = {peer, sends, data.size, user->real.base + (data.base - user->memory.get()), nullptr, false};
}

// Steps that used the same bytes in the rehearsal either follow each other or send the same data, so they
// can share a place.
void Plan::place_staged_steps() {
  std::map<std::pair<const std::byte*, std::size_t>, std::size_t> offsets;
  std::size_t total = 0;
  for (const Step& step : steps_) {
    if (step.staged && offsets.try_emplace({step.place, step.size}, total).second)
      total += round_up(step.size, cache_line);
  }
  if (total == 0) return;
  // As a window, that is for writing too: a page pinned only for reading could be replaced by the first
  // store.
  staging_region_ =
      runtime::rdma_netmod()->register_memory(staging_.emplace(total).data, total, netmod::Access::window);
  const netmod::MemoryRegion* region = staging_region_.get();
  if (region == nullptr) staging_.reset();
  for (Step& step : steps_) {
    if (!step.staged || region == nullptr) continue;
    step.place = staging_->data + offsets[{step.place, step.size}];
    step.region = region;
  }
}

}  // namespace vb::coll::async
