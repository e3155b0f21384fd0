#include "rma/memory.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "coll/collectives.hpp"
#include "runtime/runtime.hpp"

namespace vb::rma {
namespace {

template <class T>
std::vector<T> exchange(comm::Comm& comm, const T& mine) {
  std::vector<T> all(static_cast<std::size_t>(comm.size()));
  pt2pt::run_task(*comm.channel, coll::allgather(comm, &mine, all.data(), sizeof(T)));
  return all;
}

template <class T, class Test>
bool holds_for_all(const std::vector<T>& items, Test test) {
  return std::all_of(items.begin(), items.end(), test);
}

// This node's segment, and this rank's part in it.
struct Layout {
  std::vector<int> ranks;
  std::uint32_t slot = 0;
  std::size_t offset = 0, size = 0;
};

Layout lay_out(const comm::Comm& comm, const std::vector<Wish>& wishes, bool allocated, bool contiguous) {
  Layout layout;
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (rank == comm.rank) layout.slot = static_cast<std::uint32_t>(layout.ranks.size());
    if (runtime::node_of((*comm.group)[rank]) == runtime::node_of(runtime::self()))
      layout.ranks.push_back(rank);
  }
  // A rank's own pages lie on its own NUMA node, since it touches them first.
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  constexpr std::size_t unmappable = std::size_t{1} << 62;
  layout.size = round_up(layout.ranks.size() * sizeof(Control), page);
  for (const int rank : layout.ranks) {
    if (rank == comm.rank) layout.offset = layout.size;
    const auto size = allocated ? static_cast<std::size_t>(wishes[static_cast<std::size_t>(rank)].size) : 0;
    layout.size = std::min(layout.size + (contiguous ? size : round_up(size, page)), unmappable);
  }
  return layout;
}

// The node's first rank creates the segment. Returns why this rank could not map it, if so.
std::string map_segment(comm::Comm& comm, const Layout& layout, SharedMemory& segment) {
  std::string trouble;
  const auto attempt = [&](auto source) {
    try {
      segment = SharedMemory(source);
    } catch (const std::exception& error) {
      trouble = error.what();
    }
  };
  if (layout.slot == 0) attempt(layout.size);
  const SharedMemory::Name name = exchange(comm, segment.name())[static_cast<std::size_t>(layout.ranks[0])];
  if (layout.slot != 0 && name.size != 0) attempt(name);
  return trouble;
}

}  // namespace

Memory::Memory(comm::Comm& comm, const Wish& wish) : base(wish.base) {
  const std::vector<Wish> wishes = exchange(comm, wish);
  const bool allocated = wish.flavor == MPI_WIN_FLAVOR_ALLOCATE || wish.flavor == MPI_WIN_FLAVOR_SHARED;
  contiguous = !holds_for_all(wishes, [](const Wish& other) { return !other.contiguous; });
  lock_requested = !holds_for_all(wishes, [](const Wish& other) { return !other.by_lock; });
  const Layout layout = lay_out(comm, wishes, allocated, contiguous);
  const bool one_node = layout.ranks.size() == wishes.size();
  if (wish.flavor == MPI_WIN_FLAVOR_SHARED && !one_node) {
    fail(MPI_ERR_RMA_SHARED,
         "the communicator spans several nodes; split it by MPI_Comm_split_type with MPI_COMM_TYPE_SHARED");
  }

  const std::string trouble = map_segment(comm, layout, segment);
  Bounds mine{.size = wish.size, .unit = wish.unit, .slot = layout.slot, .usable = segment.data() != nullptr};
  if (mine.usable) {
    if (allocated) base = segment.data() + layout.offset;
    std::byte* const control = segment.data() + layout.slot * sizeof(Control);
    if (netmod::Netmod* nic = one_node || comm.group->has_strangers() ? nullptr : runtime::rdma_netmod()) {
      control_region = nic->pin(control, sizeof(Control), netmod::Access::window);
      if (wish.size != 0)
        region = nic->pin(base, static_cast<std::size_t>(wish.size), netmod::Access::window);
      mine.registered = control_region && (region || wish.size == 0);
      mine.has_atomics = nic->limits().atomics;
      if (static std::atomic<bool> warned; !mine.registered && !warned.exchange(true)) {
        warn("cannot register a window of {} bytes, so its targets' CPUs will serve it; check ulimit -l",
             wish.size);
      }
    }
    mine.memory = {address_of(base), region ? region->remote_key : 0};
    mine.control = {address_of(control), control_region ? control_region->remote_key : 0};
  }
  bounds = exchange(comm, mine);
  segment.seal();
  if (!holds_for_all(bounds, [](const Bounds& other) { return other.usable; })) {
    fail(MPI_ERR_NO_MEM, "{}",
         trouble.empty() ? "another rank could not map the window; ask for less memory" : trouble);
  }

  const bool registered = holds_for_all(bounds, [](const Bounds& other) { return other.registered; });
  mechanism.shared_memory = allocated;
  mechanism.nic_atomics =
      registered && holds_for_all(bounds, [](const Bounds& other) { return other.has_atomics; });
  // A dynamic window's gate must be passed on the same path as its data.
  mechanism.rdma = wish.flavor == MPI_WIN_FLAVOR_DYNAMIC ? mechanism.nic_atomics : registered;
  // Where only the owner's process touches the memory, its lock is no dearer than one atomic.
  mechanism.by_lock = lock_requested || (!allocated && !mechanism.nic_atomics);
  if (!mechanism.rdma) region = control_region = {};
}

}  // namespace vb::rma
