#include "rma/memory.hpp"

#include <unistd.h>

#include <array>
#include <list>
#include <mutex>
#include <numeric>

#include "base/counter.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/memory_limits.hpp"
#include "coll/collectives.hpp"
#include "coll/nodes.hpp"
#include "coll/recovery.hpp"
#include "pt2pt/request.hpp"
#include "runtime/fault/faults.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::rma {
namespace {

// For each flag, the lowest rank that has set it, or the communicator's size if none has. Collective.
template <std::size_t count>
std::array<std::int64_t, count> first_ranks_with(comm::Comm& comm, const bool (&flags)[count]) {
  std::array<std::int64_t, count> ranks{};
  std::ranges::transform(flags, ranks.begin(), [&](bool has) { return has ? comm.rank : comm.size(); });
  pt2pt::run_task(*comm.channel, coll::allreduce(comm, ranks, coll::Operation::min));
  return ranks;
}

std::vector<int> ranks_on_this_node(const comm::Comm& comm) {
  if (const auto nodes = coll::Nodes::of(comm.group)) return nodes->local;
  std::vector<int> all(static_cast<std::size_t>(comm.size()));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// This node's segment, and this rank's part in it.
struct Layout {
  std::size_t slot = 0;
  std::size_t table_offset = 0, offset = 0, size = 0, alignment = 1;
};

// Sums of sizes stop here, so that they cannot wrap.
constexpr std::size_t unmappable = std::size_t{1} << 62;

// `local_args` has the arguments of this node's ranks, among which this one has the index `slot`.
Layout lay_out(const std::vector<WinArgs>& local_args, std::size_t slot, std::size_t ranks, bool contiguous) {
  // A rank's own pages lie on its own NUMA node, since it touches them first.
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  Layout layout{.slot = slot, .table_offset = local_args.size() * sizeof(Control), .alignment = page};
  for (const WinArgs& args : local_args) layout.alignment = std::max(layout.alignment, args.alignment);
  // Contiguous memory can be aligned only at its start, which then suits what any rank asked for.
  layout.size = round_up(layout.table_offset + ranks * sizeof(Bounds), contiguous ? layout.alignment : page);
  for (const WinArgs& args : local_args) {
    const auto size = local_args[slot].allocates() ? static_cast<std::size_t>(args.size) : 0;
    if (!contiguous && size != 0) layout.size = round_up(layout.size, args.alignment);
    if (&args == &local_args[slot]) layout.offset = layout.size;
    layout.size = std::min(layout.size + (contiguous ? size : round_up(size, page)), unmappable);
  }
  return layout;
}

// Returns why the node's ranks together could not fill the memory that they ask for, or an empty string.
std::string shortfall(const MemoryHeadroom& room, const std::vector<WinArgs>& local_args) {
  std::size_t on_node = 0, in_cgroup = 0;
  for (const WinArgs& args : local_args) {
    const auto size = static_cast<std::size_t>(args.size);
    on_node = std::min(on_node + size, unmappable);
    if (args.cgroup_id == room.cgroup_id) in_cgroup = std::min(in_cgroup + size, unmappable);
  }
  return room.shortfall(on_node, in_cgroup);
}

// Making and mapping a segment costs more than all else in a window's life, so each rank keeps the small
// segments of the last few windows that lay on one node. If a new window has as many ranks, and each offers
// the same segment, they are the same processes and all have freed the old window.
struct SpareSegment {
  static constexpr std::size_t most = 4, largest = 256 << 10;
  static SpareSegment take(std::size_t ranks);
  void keep() &&;

  SharedMemory memory;
  std::uint64_t key = 0;
  std::size_t ranks = 0;
};
Counter segments_reused{Category::rma, "rma_segments_reused",
                        "Windows that took the shared memory of a window that had been freed."};
constinit std::mutex spare_segments_mutex;
std::list<SpareSegment>& spare_segments = *new std::list<SpareSegment>;  // The newest first.

SpareSegment SpareSegment::take(std::size_t ranks) {
  const std::lock_guard lock(spare_segments_mutex);
  const auto found = std::ranges::find(spare_segments, ranks, &SpareSegment::ranks);
  if (found == spare_segments.end()) return {};
  SpareSegment taken = std::move(*found);
  spare_segments.erase(found);
  return taken;
}

void SpareSegment::keep() && {
  if (memory.size() > largest) return;
  const std::lock_guard lock(spare_segments_mutex);
  spare_segments.push_front(std::move(*this));
  if (spare_segments.size() > most) spare_segments.pop_back();
}

// The node's first rank creates the segment. Returns why this rank could not map it, or an empty string.
std::string map_segment(comm::Comm& comm, const Layout& layout, SharedMemory& segment, std::uint64_t& key) {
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
  SharedMemory::Name name = segment.name();
  pt2pt::run_task(*comm.channel, coll::bcast_in_node(comm, &name, sizeof name));
  if (layout.slot != 0 && name.size != 0) attempt(name);
  key = name.key;
  return trouble;
}

// The netmod whose RDMA reaches all members, or null.
netmod::Netmod* nic_for(const comm::Group& group) {
  return !group.has_remote_job_peers() || runtime::prepare_rdma(group.members()) ? runtime::rdma_netmod()
                                                                                 : nullptr;
}

// An adapter takes a work request in about the time that a CPU needs to copy 512 bytes twice. The fallback
// netmod may make a system call for each.
std::uint16_t run_cost_over(const netmod::Netmod& nic) { return nic.fabric().empty() ? 8192 : 512; }

// For the log: the mechanism that the ranks have agreed on, and the reason.
std::string describe(const comm::Comm& comm, const Memory& memory, bool one_node,
                     std::int64_t first_unregistered, std::int64_t first_without_atomics) {
  if (comm.size() == 1) return "loads and stores, because it has one rank";
  if (one_node) {
    return memory.mechanism.shared_memory ? "shared memory, because the library allocated it on one node"
                                          : "handlers, because its ranks are on one node and the memory is "
                                            "the program's; puts and gets may take a single copy";
  }
  if (nic_for(*comm.group) == nullptr) return "handlers, because no netmod offers RDMA between its nodes";
  const std::string_view netmod = runtime::rdma_netmod()->name();
  if (first_unregistered != comm.size())
    return fmt::format("handlers, because rank {} could not register its memory with {}", first_unregistered,
                       netmod);
  if (memory.mechanism.nic_atomics)
    return fmt::format("the NIC ({}), because every rank has registered its memory and has atomics", netmod);
  if (!memory.mechanism.rdma)
    return fmt::format(
        "handlers, because it is dynamic and rank {} has no atomics, or may use a GPU's memory",
        first_without_atomics);
  return fmt::format(
      "the NIC ({}) for puts and gets and handlers for the rest, because rank {} has no atomics, or may use "
      "a GPU's memory",
      netmod, first_without_atomics);
}

}  // namespace

Memory::Memory(comm::Comm& comm, WinArgs args)
    : base(args.base), kind(args.kind), local_ranks(ranks_on_this_node(comm)) {
  if (std::cmp_greater_equal(comm.size(), most_window_ranks)) {
    throw_mpi_error(MPI_ERR_COMM, "a window must have fewer than {} ranks; split the communicator",
                    most_window_ranks);
  }
  const bool allocated = args.allocates();
  // This is measured before the exchange, because afterwards other ranks may begin to fill their memory.
  const auto room = MemoryHeadroom::for_request(allocated ? static_cast<std::uint64_t>(args.size) : 0);
  args.cgroup_id = room.cgroup_id;
  const auto ranks = static_cast<std::size_t>(comm.size());
  const bool one_node = local_ranks.size() == ranks;
  SpareSegment spare = one_node ? SpareSegment::take(ranks) : SpareSegment{};
  args.spare_key = spare.key;
  std::vector<WinArgs> local_args(local_ranks.size());
  pt2pt::run_task(*comm.channel, coll::allgather_in_node(comm, &args, local_args.data(), sizeof args));
  // Only a shared window can be contiguous, and that is on one node.
  contiguous = std::ranges::any_of(local_args, &WinArgs::contiguous);
  const auto slot = static_cast<std::size_t>(std::ranges::find(local_ranks, comm.rank) - local_ranks.begin());
  const Layout layout = lay_out(local_args, slot, ranks, contiguous);
  if (args.flavor == MPI_WIN_FLAVOR_SHARED && !one_node) {
    throw_mpi_error(
        MPI_ERR_RMA_SHARED,
        "the communicator spans several nodes; split it by MPI_Comm_split_type with MPI_COMM_TYPE_SHARED");
  }

  std::string trouble;
  if (std::ranges::count(local_args, spare.key, &WinArgs::spare_key) == std::ssize(local_args) &&
      layout.size <= spare.memory.size() && std::cmp_equal(layout.alignment, sysconf(_SC_PAGESIZE))) {
    segment = std::move(spare.memory);
    segment_key = spare.key;
    segments_reused.add();
    if (allocated) std::memset(segment.data() + layout.offset, 0, args.size);
  } else {
    trouble = map_segment(comm, layout, segment, segment_key);
  }
  if (std::string lack = shortfall(room, local_args); !lack.empty()) trouble = std::move(lack);
  const bool usable = segment.data() != nullptr && trouble.empty();
  bool has_registered = false, has_atomics = false;
  Bounds* table = nullptr;
  if (usable) {
    if (allocated) base = segment.data() + layout.offset;
    std::byte* const control = segment.data() + layout.slot * sizeof(Control);
    const std::size_t given = allocated ? 0 : static_cast<std::size_t>(args.size);
    const auto allocation =
        kind != nullptr && local_ranks.size() > 1 ? kind->exportable(base, given) : std::nullopt;
    new (control) Control{.block = memory::find_shared_block({static_cast<std::byte*>(args.base), given}),
                          .is_on_device = kind != nullptr,
                          .device = allocation ? kind->share(*allocation) : memory::SharedAllocation{}};
    if (netmod::Netmod* nic = one_node ? nullptr : nic_for(*comm.group);
        nic != nullptr && nic->capabilities().max_segments != 0) {
      control_region = nic->register_memory(control, sizeof(Control), netmod::Access::window);
      if (kind != nullptr) {
        region = nic->register_device_memory(*kind, base, given, netmod::Access::window);
      } else if (args.size != 0) {
        region = nic->register_memory(base, static_cast<std::size_t>(args.size), netmod::Access::window);
      }
      has_registered = control_region && (region || args.size == 0);
      // An adapter's atomics are not atomic with a GPU's own accesses, nor known to work on every GPU.
      has_atomics = nic->capabilities().atomics && kind == nullptr && !args.may_attach_devices;
      if (static std::atomic<bool> warned; !has_registered && kind == nullptr && !warned.exchange(true)) {
        warn("cannot register a window of {} bytes, so its targets' CPUs will serve it; check ulimit -l",
             args.size);
      }
    }
    table = reinterpret_cast<Bounds*>(segment.data() + layout.table_offset);
    table[comm.rank] = {.memory = {address_of(base), region ? region->remote_key : 0},
                        .control = {address_of(control), control_region ? control_region->remote_key : 0},
                        .size = args.size,
                        .unit = args.unit};
  }
  // No rank gets this result before all have mapped their segments and written their entries.
  const auto [first_unusable, first_unregistered, first_without_atomics, first_by_lock, first_on_gpu,
              first_adapter_only] =
      first_ranks_with(
          comm, {!usable, !has_registered, !has_atomics, args.by_lock, kind != nullptr, args.adapter_only});
  segment.seal();
  if (first_unusable != comm.size()) {
    // The segment is out of reach too if its maker has died.
    if (runtime::tolerates_faults() && coll::meet_survivors(comm))
      runtime::Channel::throw_for(netmod::Status::failed);
    throw_mpi_error(
        MPI_ERR_NO_MEM, "{}",
        trouble.empty() ? "another rank has no room for the window; ask for less memory" : trouble);
  }

  pt2pt::run_task(*comm.channel, coll::complete_shared_table(comm, table, sizeof(Bounds)));
  bounds = {table, ranks};

  const bool registered = first_unregistered == comm.size();
  lock_requested = first_by_lock != comm.size();
  adapter_only = first_adapter_only != comm.size();
  mechanism.shared_memory = allocated;
  mechanism.is_dynamic = args.flavor == MPI_WIN_FLAVOR_DYNAMIC;
  mechanism.has_gpu_memory = first_on_gpu != comm.size();
  mechanism.nic_atomics = registered && first_without_atomics == comm.size();
  // The release of a dynamic window's attachment lock has to follow the data, so both must take one path.
  mechanism.rdma = mechanism.is_dynamic ? mechanism.nic_atomics : registered;
  // Where only the owner's process touches the memory, the accumulate lock costs no more than one atomic.
  mechanism.by_lock = lock_requested || (!allocated && !mechanism.nic_atomics);
  // A handler would have to call the driver to reach a GPU's memory, which the adapter does not.
  if (mechanism.rdma && !adapter_only && !mechanism.has_gpu_memory)
    mechanism.run_cost = run_cost_over(*runtime::rdma_netmod());
  if (!mechanism.rdma) region = control_region = {};
  VB_LOG(path, "window {:#x} uses {}; aligned integers are accumulated {}", comm.context,
         describe(comm, *this, one_node, first_unregistered, first_without_atomics),
         mechanism.by_lock ? "under a lock" : "by atomics");
}

Memory::~Memory() {
  if (local_ranks.size() == bounds.size())
    SpareSegment{std::move(segment), segment_key, bounds.size()}.keep();
}

}  // namespace vb::rma
