// An access with a stale key would break the connection, so every access holds a reader-writer lock at the
// target, Word::attachments. That word has the count of origins that are accessing, a flag that the owner
// raises to change the log once they have left, and the count of detaches, which tells an origin whether its
// copy of the log still holds. An origin's release is queued behind its operations, so the owner never waits
// for that origin's next MPI call.
#include "rma/attachments.hpp"

#include "base/counter.hpp"
#include "base/error.hpp"
#include "mpi_types.h"
#include "runtime/runtime.hpp"

namespace vb::rma {
namespace {

constexpr std::uint64_t one_reader = 1, writer = std::uint64_t{1} << 31, reader_mask = writer - 1;
constexpr std::uint64_t detach_step = std::uint64_t{1} << 32;

Counter records_read{Category::rma, "rma_attachment_records_read",
                     "Records of attached and detached memory that were read from dynamic windows' targets."};

// The log is rewritten when it has this many records for so many attached extents.
constexpr std::size_t most_records(std::size_t extents) { return 2 * extents + 64; }

}  // namespace

// Calls `change` while no origin is accessing this rank. `count_step` is `detach_step` for a detach, else 0.
template <class Change>
void Attachments::change_log(std::uint64_t count_step, Change change) {
  Target& self = targets_.self();
  targets_.wait_until([&] { return !changing_.exchange(true, std::memory_order_acquire); });
  struct EndChange {
    std::atomic<bool>& changing;
    ~EndChange() { changing.store(false, std::memory_order_release); }
  } const end_change{changing_};
  if ((self.fetch_add(Word::attachments, writer) & reader_mask) != 0 && !targets_.wait_unless_cancelled([&] {
        return (self.fetch_add(Word::attachments, 0) & reader_mask) == 0;
      })) {
    self.fetch_add(Word::attachments, -writer);
    runtime::Channel::throw_for(targets_.cancellation());
  }
  const auto unlock = [&] {
    self.route.mapped_control().log = {
        {address_of(log_.data()), log_region_ ? log_region_->remote_key : 0}, log_.size(), generation_};
    order_mapped_accesses();
    self.fetch_add(Word::attachments, count_step - writer);
  };
  try {
    change();
  } catch (...) {
    unlock();
    throw;
  }
  unlock();
}

Attachments::Region Attachments::register_memory(const void* base, std::size_t size) const {
  if (!targets_.mechanism.rdma || size == 0) return {};
  if (memory::kind_of(base) != nullptr) {
    throw_mpi_error(MPI_ERR_RMA_ATTACH,
                    "base is a GPU's memory, but the window was made for host memory; make it after the "
                    "program's first call of the GPU's library, and without mpi_assert_memory_alloc_kinds");
  }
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

// Only an attach makes the log's buffer grow, so a detach cannot fail for want of memory.
void Attachments::reserve_log(std::size_t extents) {
  if (log_.capacity() > most_records(extents)) return;
  std::vector<Extent> larger;
  larger.reserve(2 * most_records(extents));
  larger.assign(log_.begin(), log_.end());
  log_region_ = register_memory(larger.data(), larger.capacity() * sizeof(Extent));
  log_ = std::move(larger);
}

// Logs a change that `attached_` has already. A log that is full starts a new generation instead.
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

AttachGuard::AttachGuard(Attachments& attachments, Target& target)
    : attachments_(attachments), target_(target) {
  std::uint64_t state = 0;
  while (((state = target.fetch_add(Word::attachments, one_reader)) & writer) != 0) {
    target.fetch_add(Word::attachments, -one_reader);
    if (!target.all.wait_unless_cancelled(
            [&] { return (target.fetch_add(Word::attachments, 0) & writer) == 0; }))
      runtime::Channel::throw_for(target.all.cancellation());
  }
  detaches_ = static_cast<std::uint32_t>(state / detach_step);
  order_mapped_accesses();
}

AttachGuard::~AttachGuard() {
  order_mapped_accesses();
  target_.route.accumulates().fetch_add(target_, Word::attachments, -one_reader, nullptr,
                                        target_.completion());
}

std::optional<Extent> AttachGuard::find(std::uint64_t address) {
  {
    const Guard guard(attachments_.copies_lock_);
    if (const AttachedExtents& copy = attachments_.copies_[target_.rank]; copy.detaches == detaches_) {
      const std::optional<Extent> extent = copy.around(address);
      if (extent || log_read_) return extent;
    }
  }
  read_log();  // It may have been attached since the copy was made.
  return find(address);
}

// The log cannot change while a guard exists, so threads that read it at the same time read the same records.
void AttachGuard::read_log() {
  const auto read = [&](void* to, netmod::Remote from, std::size_t size) {
    const TargetBuffer place{Buffer::raw(memory_at(from.address), size), from.key};
    if (size == 0) return;
    target_.await([&](Completion& answer) {
      target_.route.transfers().get(target_, Buffer::raw(to, size), place, answer);
    });
  };
  LogHeader log{};
  read(&log, {target_.bounds.control.address + offsetof(Control, log), target_.bounds.control.key},
       sizeof log);
  std::uint64_t first = 0;
  {
    const Guard guard(attachments_.copies_lock_);
    first = attachments_.copies_[target_.rank].first_missing(log);
  }
  std::vector<Extent> tail(log.count - first);
  read(tail.data(), {log.records.address + first * sizeof(Extent), log.records.key},
       tail.size() * sizeof(Extent));
  records_read.add(tail.size());

  const Guard guard(attachments_.copies_lock_);
  AttachedExtents& copy = attachments_.copies_[target_.rank];
  copy.catch_up(log, tail);
  copy.detaches = detaches_;
  log_read_ = true;
}

}  // namespace vb::rma
