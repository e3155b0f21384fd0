// An access with a stale key would kill the connection, so every access passes the target's gate. That word
// counts the visitors, has a flag that the owner raises to change the log once they have left, and counts
// the detaches, which tells a visitor whether its copy of the log still holds. A visitor's leaving is
// queued behind its operations, so the owner never waits for an origin's next MPI call.
#include "rma/attachments.hpp"

#include "base/counter.hpp"
#include "base/error.hpp"
#include "runtime/runtime.hpp"

namespace vb::rma {
namespace {

constexpr std::uint64_t visitor = 1, closed = std::uint64_t{1} << 31, visitors = closed - 1;
constexpr std::uint64_t detach_step = std::uint64_t{1} << 32;

Counter records_read{Category::rma, "rma_attachment_records_read",
                     "Records of attached and detached memory that were read from dynamic windows' targets."};

// The log is rewritten when it has this many records for so many attached extents.
constexpr std::size_t most_records(std::size_t extents) { return 2 * extents + 64; }

}  // namespace

template <class Change>
void Attachments::change_log(std::uint64_t version_step, Change change) {
  Target& self = targets_.self();
  targets_.wait_until([&] { return !changing_.exchange(true, std::memory_order_acquire); });
  if ((self.fetch_add(Word::gate, closed) & visitors) != 0) {
    targets_.wait_until([&] { return (self.fetch_add(Word::gate, 0) & visitors) == 0; });
  }
  const auto reopen = [&] {
    self.mapped_control().log = {
        {address_of(log_.data()), log_region_ ? log_region_->remote_key : 0}, log_.size(), generation_};
    order_mapped_accesses();
    self.fetch_add(Word::gate, version_step - closed);
    changing_.store(false, std::memory_order_release);
  };
  try {
    change();
  } catch (...) {
    reopen();
    throw;
  }
  reopen();
}

Attachments::Region Attachments::register_memory(const void* base, std::size_t size) const {
  if (!targets_.mechanism.rdma || size == 0) return {};
  auto region = runtime::rdma_netmod()->register_memory(base, size, netmod::Access::window);
  if (!region) {
    throw_mpi_error(
        MPI_ERR_RMA_ATTACH,
        "the adapter cannot register {} bytes at {}; attach writable memory, raise ulimit -l, or set "
        "VERBENA_VERBS_ATOMICS=off so that dynamic windows need no registration",
        size, base);
  }
  return region;
}

// Only an attach does this, so a detach cannot fail for want of memory.
void Attachments::reserve_log(std::size_t extents) {
  if (log_.capacity() > most_records(extents)) return;
  std::vector<Extent> larger;
  larger.reserve(2 * most_records(extents));
  larger.assign(log_.begin(), log_.end());
  log_region_ = register_memory(larger.data(), larger.capacity() * sizeof(Extent));
  log_ = std::move(larger);
}

// `attached_` has the change already.
void Attachments::record(const Extent& change) {
  if (log_.size() < most_records(attached_.size())) return log_.push_back(change);
  ++generation_;
  log_.clear();
  for (const auto& [address, each] : attached_) log_.push_back(each.extent);
}

void Attachments::attach(const void* base, Count size) {
  Extent added{address_of(base), static_cast<std::uint64_t>(size), 0};
  Region region = register_memory(base, added.size);
  if (region) added.key = region->remote_key;
  change_log(0, [&] {
    if (size == 0) return void(empty_.insert(added.address));
    if (const auto above = attached_.lower_bound(added.address + added.size); above != attached_.begin()) {
      if (const Extent& other = std::prev(above)->second.extent; other.address + other.size > added.address) {
        throw_mpi_error(MPI_ERR_RMA_ATTACH,
                        "the {} bytes at {} overlap the {} attached at {:#x}; detach those first", size, base,
                        other.size, other.address);
      }
    }
    reserve_log(attached_.size() + 1);
    attached_.emplace(added.address, Attached{added, std::move(region)});
    record(added);
  });
}

void Attachments::detach(const void* base) {
  const std::uint64_t address = address_of(base);
  change_log(detach_step, [&] {
    // Empty attachments may share the base; the one that holds memory goes first.
    if (attached_.erase(address) != 0) return record({address, 0, 0});
    const auto empty = empty_.find(address);
    if (empty == empty_.end()) {
      throw_mpi_error(MPI_ERR_RMA_ATTACH,
                      "no memory is attached at {}; pass the base that MPI_Win_attach was given", base);
    }
    empty_.erase(empty);
  });
}

AttachGuard::AttachGuard(Target& target) : target_(target) {
  std::uint64_t gate = 0;
  while (((gate = target.fetch_add(Word::gate, visitor)) & closed) != 0) {
    target.fetch_add(Word::gate, -visitor);
    target.all.wait_until([&] { return (target.fetch_add(Word::gate, 0) & closed) == 0; });
  }
  detaches_ = static_cast<std::uint32_t>(gate / detach_step);
  order_mapped_accesses();
}

AttachGuard::~AttachGuard() {
  order_mapped_accesses();
  target_.accumulates->fetch_add(target_, Word::gate, -visitor, nullptr, target_);
}

std::optional<Extent> AttachGuard::find(std::uint64_t address) {
  if (const Guard guard(target_.all.lock); target_.attached && target_.attached->detaches == detaches_) {
    const std::optional<Extent> extent = target_.attached->around(address);
    if (extent || fresh_) return extent;
  }
  read_log();  // It may have been attached since the copy was made.
  return find(address);
}

// The log stands still during a visit, so threads that read it at once read the same.
void AttachGuard::read_log() {
  const auto read = [&](void* to, netmod::Remote from, std::size_t size) {
    const TargetBuffer place{Buffer::raw(memory_at(from.address), size), from.key};
    if (size == 0) return;
    target_.await(
        [&](Completion& answer) { target_.transfers->get(target_, Buffer::raw(to, size), place, answer); });
  };
  LogHeader log{};
  read(&log, {target_.control.address + offsetof(Control, log), target_.control.key}, sizeof log);
  std::uint64_t first = 0;
  if (const Guard guard(target_.all.lock); target_.attached) first = target_.attached->first_missing(log);
  std::vector<Extent> tail(log.count - first);
  read(tail.data(), {log.records.address + first * sizeof(Extent), log.records.key},
       tail.size() * sizeof(Extent));
  records_read.add(tail.size());

  const Guard guard(target_.all.lock);
  if (!target_.attached) target_.attached = std::make_unique<AttachedExtents>();
  target_.attached->catch_up(log, tail);
  target_.attached->detaches = detaches_;
  fresh_ = true;
}

}  // namespace vb::rma
