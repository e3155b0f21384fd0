#include "rma/window.hpp"

#include <climits>

#include "base/error.hpp"
#include "coll/collectives.hpp"
#include "coll/construct.hpp"
#include "comm/hints.hpp"
#include "memory/drivers.hpp"

namespace vb::rma {

Window::Window(comm::Comm& parent, const WinArgs& args, const comm::Info* info)
    : ErrorScope(object_kind),
      flavor(args.flavor),
      ranks(static_cast<unsigned>(parent.size())),
      hints(info),
      comm_(coll::duplicate(parent)),
      vote_(parent, *comm_),
      memory_(*comm_, with_hints(args)),
      size_(args.size),
      unit_(args.unit <= INT_MAX ? static_cast<int>(args.unit) : MPI_UNDEFINED),
      targets(comm_, memory_, memory_.mechanism) {
  coll::expect_only_short_data(*comm_);  // From here on it runs only barriers.
  comm_->fails_whole = true;
  comm_->catch_up_with_faults();
  targets.ordered = !hints.is("accumulate_ordering", "none");
  epochs.loads_and_stores = flavor == MPI_WIN_FLAVOR_SHARED;
  hints.values.set(comm::memory_kinds_key, comm::memory_kinds_of(parent));
  // These report what all ranks agreed on.
  hints.values.set(accumulate_lock_key, memory_.lock_requested ? "true" : "false");
  hints.values.set(adapter_only_key, memory_.adapter_only ? "true" : "false");
  if (memory_.contiguous && hints.is("alloc_shared_noncontig")) {
    warn(
        "ignoring the window hint alloc_shared_noncontig=true, which some rank did not give; give it on all");
    hints.values.set("alloc_shared_noncontig", "false");
  }
  if (!args.allocates() && address_of(args.base) % hints.alignment() != 0) {
    warn("ignoring the window hint {}={}, since the memory is the program's; give it to MPI_Alloc_mem",
         alignment_key, hints.alignment());
    hints.values.erase(alignment_key);
  }
  vote_.confirm();
}

void Window::take_assertion() {
  has_only_host_buffers = comm::promises_host_buffers(hints.values, comm_->session.get());
}

WinArgs Window::with_hints(WinArgs args) {
  take_assertion();
  args.may_attach_devices = dynamic() && !has_only_host_buffers && memory::notice_drivers();
  args.contiguous = flavor == MPI_WIN_FLAVOR_SHARED && !hints.is("alloc_shared_noncontig");
  args.by_lock = hints.is(accumulate_lock_key);
  args.adapter_only = hints.is(adapter_only_key);
  args.alignment = hints.alignment();
  return args;
}

std::optional<void*> Window::predefined_attribute(int keyval) {
  switch (keyval) {
    case MPI_WIN_BASE:
      return memory_.base;
    case MPI_WIN_SIZE:
      return &size_;
    case MPI_WIN_DISP_UNIT:
      return &unit_;
    case MPI_WIN_CREATE_FLAVOR:
      return &flavor;
    case MPI_WIN_MODEL:
      return &model_;
    default:
      return std::nullopt;
  }
}

void Window::set_info(const comm::Info& info) {
  hints.update(info);
  take_assertion();
  targets.ordered = !hints.is("accumulate_ordering", "none");
}

Window::MappedMemory Window::shared_query(int rank) {
  if (rank == MPI_PROC_NULL) {
    const auto first =
        std::ranges::find_if(targets.bounds, [](const Bounds& each) { return each.size != 0; });
    rank = first != targets.bounds.end() ? static_cast<int>(first - targets.bounds.begin()) : comm_->rank;
  }
  const bool is_mapped = targets.mechanism.maps(targets.locality(rank));
  // A rank with no memory has an address only if the ranks' memory is contiguous.
  const Bounds& bounds = targets.bounds[static_cast<std::size_t>(rank)];
  if (!is_mapped || (bounds.size == 0 && !memory_.contiguous)) return {nullptr, 0, bounds.unit};
  if (rank != comm_->rank) epochs.loads_and_stores = true;
  const Target& target = targets[rank];
  return {target.route.mapped(memory_at(target.bounds.memory.address)), target.bounds.size,
          target.bounds.unit};
}

}  // namespace vb::rma
