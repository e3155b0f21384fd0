#include "rma/memory.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/memory_limits.hpp"
#include "coll/collectives.hpp"
#include "pt2pt/request.hpp"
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
  std::size_t offset = 0, size = 0, alignment = 1;
};

// Sums of sizes stop here, so that they cannot wrap.
constexpr std::size_t unmappable = std::size_t{1} << 62;

Layout lay_out(const comm::Comm& comm, const std::vector<WinArgs>& all_args, bool allocated,
               bool contiguous) {
  Layout layout;
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (rank == comm.rank) layout.slot = static_cast<std::uint32_t>(layout.ranks.size());
    if (runtime::node_of((*comm.group)[rank]) == runtime::node_of(runtime::self()))
      layout.ranks.push_back(rank);
  }
  // A rank's own pages lie on its own NUMA node, since it touches them first.
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto args_of = [&](int rank) -> const WinArgs& { return all_args[static_cast<std::size_t>(rank)]; };
  layout.alignment = page;
  for (const int rank : layout.ranks) layout.alignment = std::max(layout.alignment, args_of(rank).alignment);
  // Contiguous memory can be aligned only at its start, which then suits what any rank asked for.
  layout.size = round_up(layout.ranks.size() * sizeof(Control), contiguous ? layout.alignment : page);
  for (const int rank : layout.ranks) {
    const auto size = allocated ? static_cast<std::size_t>(args_of(rank).size) : 0;
    if (!contiguous && size != 0) layout.size = round_up(layout.size, args_of(rank).alignment);
    if (rank == comm.rank) layout.offset = layout.size;
    layout.size = std::min(layout.size + (contiguous ? size : round_up(size, page)), unmappable);
  }
  return layout;
}

// Returns why the node's ranks together could not fill the memory that they ask for, or an empty string.
std::string shortfall(const MemoryHeadroom& room, const std::vector<WinArgs>& all_args,
                      const Layout& layout) {
  std::size_t on_node = 0, in_cgroup = 0;
  for (const int rank : layout.ranks) {
    const WinArgs& args = all_args[static_cast<std::size_t>(rank)];
    const auto size = static_cast<std::size_t>(args.size);
    on_node = std::min(on_node + size, unmappable);
    if (args.cgroup_id == room.cgroup_id) in_cgroup = std::min(in_cgroup + size, unmappable);
  }
  return room.shortfall(on_node, in_cgroup);
}

// The node's first rank creates the segment. Returns why this rank could not map it, or an empty string.
std::string map_segment(comm::Comm& comm, const Layout& layout, SharedMemory& segment) {
  std::string trouble;
  const auto attempt = [&](auto source) {
    try {
      SharedMemory mapped(source);
      mapped.align(layout.alignment);
      segment = std::move(mapped);
    } catch (const std::exception& error) {
      trouble = error.what();
    }
  };
  if (layout.slot == 0) attempt(layout.size);
  const SharedMemory::Name name = exchange(comm, segment.name())[static_cast<std::size_t>(layout.ranks[0])];
  if (layout.slot != 0 && name.size != 0) attempt(name);
  return trouble;
}

// For the log: the mechanism that the ranks have agreed on, and the reason.
std::string describe(const comm::Comm& comm, const Memory& memory, bool one_node) {
  const auto first_without = [&](bool Bounds::*property) {
    return std::ranges::find(memory.bounds, false, property) - memory.bounds.begin();
  };
  if (comm.size() == 1) return "loads and stores, because it has one rank";
  if (one_node) {
    return memory.mechanism.shared_memory
               ? "shared memory, because the library allocated it on one node"
               : "handlers, because its ranks are on one node and the memory is the program's";
  }
  if (comm.group->has_remote_job_peers()) return "handlers, because its ranks belong to several jobs";
  if (runtime::rdma_netmod() == nullptr) return "handlers, because no netmod offers RDMA between its nodes";
  const std::string_view netmod = runtime::rdma_netmod()->name();
  if (const auto rank = first_without(&Bounds::registered); rank != comm.size())
    return fmt::format("handlers, because rank {} could not register its memory with {}", rank, netmod);
  if (memory.mechanism.nic_atomics)
    return fmt::format("the NIC ({}), because every rank has registered its memory and has atomics", netmod);
  const auto rank = first_without(&Bounds::has_atomics);
  if (!memory.mechanism.rdma)
    return fmt::format("handlers, because it is dynamic and rank {} has no atomics", rank);
  return fmt::format(
      "the NIC ({}) for puts and gets and handlers for the rest, because rank {} has no atomics", netmod,
      rank);
}

}  // namespace

Memory::Memory(comm::Comm& comm, WinArgs args) : base(args.base) {
  const bool allocated = args.allocates();
  // This is measured before the exchange, because afterwards other ranks may begin to fill their memory.
  const auto room = MemoryHeadroom::for_request(allocated ? static_cast<std::uint64_t>(args.size) : 0);
  args.cgroup_id = room.cgroup_id;
  const std::vector<WinArgs> all_args = exchange(comm, args);
  contiguous = !holds_for_all(all_args, [](const WinArgs& other) { return !other.contiguous; });
  lock_requested = !holds_for_all(all_args, [](const WinArgs& other) { return !other.by_lock; });
  const Layout layout = lay_out(comm, all_args, allocated, contiguous);
  const bool one_node = layout.ranks.size() == all_args.size();
  if (args.flavor == MPI_WIN_FLAVOR_SHARED && !one_node) {
    throw_mpi_error(
        MPI_ERR_RMA_SHARED,
        "the communicator spans several nodes; split it by MPI_Comm_split_type with MPI_COMM_TYPE_SHARED");
  }

  std::string trouble = map_segment(comm, layout, segment);
  if (std::string lack = shortfall(room, all_args, layout); !lack.empty()) trouble = std::move(lack);
  Bounds mine{.size = args.size,
              .unit = args.unit,
              .slot = layout.slot,
              .usable = segment.data() != nullptr && trouble.empty()};
  if (mine.usable) {
    if (allocated) base = segment.data() + layout.offset;
    std::byte* const control = segment.data() + layout.slot * sizeof(Control);
    if (netmod::Netmod* nic =
            one_node || comm.group->has_remote_job_peers() ? nullptr : runtime::rdma_netmod()) {
      control_region = nic->register_memory(control, sizeof(Control), netmod::Access::window);
      if (args.size != 0)
        region = nic->register_memory(base, static_cast<std::size_t>(args.size), netmod::Access::window);
      mine.registered = control_region && (region || args.size == 0);
      mine.has_atomics = nic->capabilities().atomics;
      if (static std::atomic<bool> warned; !mine.registered && !warned.exchange(true)) {
        warn("cannot register a window of {} bytes, so its targets' CPUs will serve it; check ulimit -l",
             args.size);
      }
    }
    mine.memory = {address_of(base), region ? region->remote_key : 0};
    mine.control = {address_of(control), control_region ? control_region->remote_key : 0};
  }
  bounds = exchange(comm, mine);
  segment.seal();
  if (!holds_for_all(bounds, [](const Bounds& other) { return other.usable; })) {
    throw_mpi_error(
        MPI_ERR_NO_MEM, "{}",
        trouble.empty() ? "another rank has no room for the window; ask for less memory" : trouble);
  }

  const bool registered = holds_for_all(bounds, [](const Bounds& other) { return other.registered; });
  mechanism.shared_memory = allocated;
  mechanism.nic_atomics =
      registered && holds_for_all(bounds, [](const Bounds& other) { return other.has_atomics; });
  // The release of a dynamic window's attachment lock has to follow the data, so both must take one path.
  mechanism.rdma = args.flavor == MPI_WIN_FLAVOR_DYNAMIC ? mechanism.nic_atomics : registered;
  // Where only the owner's process touches the memory, the accumulate lock costs no more than one atomic.
  mechanism.by_lock = lock_requested || (!allocated && !mechanism.nic_atomics);
  if (!mechanism.rdma) region = control_region = {};
  VB_LOG(path, "window {:#x} uses {}; aligned integers are accumulated {}", comm.context,
         describe(comm, *this, one_node), mechanism.by_lock ? "under a lock" : "by atomics");
}

}  // namespace vb::rma
