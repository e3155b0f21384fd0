// An access with a stale key would kill the connection, so every access passes the target's gate. That word
// counts the visitors, has a flag that the owner raises to change the table once they have left, and counts
// the detaches, which tells a visitor whether its copy of the table still holds. A visitor's leaving is
// queued behind its operations, so the owner never waits for an origin's next MPI call.
#include "rma/attachments.hpp"

#include "base/error.hpp"
#include "runtime/runtime.hpp"

namespace vb::rma {
namespace {

constexpr std::uint64_t visitor = 1, closed = std::uint64_t{1} << 31, visitors = closed - 1;
constexpr std::uint64_t detach_step = std::uint64_t{1} << 32;

// The first extent that ends after `address`.
auto first_after(const std::vector<Extent>& table, std::uint64_t address) {
  return std::partition_point(table.begin(), table.end(),
                              [&](const Extent& extent) { return extent.address + extent.size <= address; });
}

}  // namespace

template <class Change>
void Attachments::change_table(std::uint64_t version_step, Change change) {
  Target& self = targets_.self();
  targets_.wait_until([&] { return !changing_.exchange(true, std::memory_order_acquire); });
  if ((self.fetch_add(Word::gate, closed) & visitors) != 0) {
    targets_.wait_until([&] { return (self.fetch_add(Word::gate, 0) & visitors) == 0; });
  }
  const auto reopen = [&] {
    self.mapped_control().table = {{address_of(table_.data()), table_region_ ? table_region_->remote_key : 0},
                                   table_.size()};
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

std::shared_ptr<const netmod::Region> Attachments::pin(const void* base, std::size_t size) const {
  if (!targets_.mechanism.rdma || size == 0) return {};
  auto region = runtime::rdma_netmod()->pin(base, size, netmod::Access::window);
  if (!region) {
    fail(MPI_ERR_RMA_ATTACH,
         "the adapter cannot register {} bytes at {}; attach writable memory, raise ulimit -l, or set "
         "VERBENA_VERBS_ATOMICS=off so that dynamic windows need no registration",
         size, base);
  }
  return region;
}

void Attachments::attach(const void* base, Count size) {
  Extent added{address_of(base), static_cast<std::uint64_t>(size), 0};
  auto region = pin(base, added.size);
  if (region) added.key = region->remote_key;
  change_table(0, [&] {
    if (size != 0) {
      const auto next = first_after(table_, added.address);
      if (next != table_.end() && next->address < added.address + added.size) {
        fail(MPI_ERR_RMA_ATTACH, "the {} bytes at {} overlap the {} attached at {:#x}; detach those first",
             size, base, next->size, next->address);
      }
      const auto position = next - table_.begin();
      if (table_.size() == table_.capacity()) {
        std::vector<Extent> larger;
        larger.reserve(std::max<std::size_t>(64, 2 * table_.size()));
        larger.assign(table_.begin(), table_.end());
        table_region_ = pin(larger.data(), larger.capacity() * sizeof(Extent));
        table_ = std::move(larger);
      }
      table_.insert(table_.begin() + position, added);
    }
    regions_.emplace(base, std::move(region));
  });
}

void Attachments::detach(const void* base) {
  change_table(detach_step, [&] {
    if (!regions_.contains(base)) {
      fail(MPI_ERR_RMA_ATTACH, "no memory is attached at {}; pass the base that MPI_Win_attach was given",
           base);
    }
    const auto extent = first_after(table_, address_of(base));
    if (extent != table_.end() && extent->address == address_of(base)) table_.erase(extent);
    // Empty attachments may share the base; the one that holds a registration goes first.
    auto [chosen, end] = regions_.equal_range(base);
    for (auto other = chosen; other != end; ++other) {
      if (other->second) chosen = other;
    }
    regions_.erase(chosen);
  });
}

Visit::Visit(Target& target) : target_(target) {
  std::uint64_t gate = 0;
  while (((gate = target.fetch_add(Word::gate, visitor)) & closed) != 0) {
    target.fetch_add(Word::gate, -visitor);
    target.all.wait_until([&] { return (target.fetch_add(Word::gate, 0) & closed) == 0; });
  }
  version_ = static_cast<std::uint32_t>(gate / detach_step);
  const Guard guard(target.all.lock);
  if (target.extents_version == version_) extents_ = target.extents;
}

Visit::~Visit() { target_.accumulates->fetch_add(target_, Word::gate, -visitor, nullptr, target_); }

std::optional<Extent> Visit::find(std::uint64_t address) {
  if (extents_) {
    const auto extent = first_after(*extents_, address);
    if (extent != extents_->end() && extent->address <= address) return *extent;
  }
  if (fresh_) return std::nullopt;
  read_table();  // It may have been attached since the copy was made.
  return find(address);
}

void Visit::read_table() {
  const auto read = [&](void* to, netmod::Remote from, std::size_t size) {
    const Place place{Buffer::raw(memory_at(from.address), size), from.key};
    if (size == 0) return;
    target_.await(
        [&](Completion& answer) { target_.transfers->get(target_, Buffer::raw(to, size), place, answer); });
  };
  Control::Table table{};
  read(&table, {target_.control.address + offsetof(Control, table), target_.control.key}, sizeof table);
  auto extents = std::make_shared<std::vector<Extent>>(table.count);
  read(extents->data(), table.entries, table.count * sizeof(Extent));
  extents_ = std::move(extents);
  fresh_ = true;
  const Guard guard(target_.all.lock);
  target_.extents = extents_;
  target_.extents_version = version_;
}

}  // namespace vb::rma
