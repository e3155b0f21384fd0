#include "topo/hardware.hpp"

#include "base/text.hpp"
#include "coll/construct.hpp"
#include "runtime/machine.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::topo {
namespace {

constexpr std::string_view provider = "hwloc://";
constexpr std::array levels{HWLOC_OBJ_MACHINE,  HWLOC_OBJ_PACKAGE, HWLOC_OBJ_DIE,
                            HWLOC_OBJ_NUMANODE, HWLOC_OBJ_L3CACHE, HWLOC_OBJ_L2CACHE,
                            HWLOC_OBJ_L1CACHE,  HWLOC_OBJ_CORE,    HWLOC_OBJ_PU};

// The first processor of the one resource of that type which holds all that this process may run on.
std::optional<int> enclosing(hwloc_obj_type_t type) {
  const std::unique_ptr<hwloc_bitmap_s, runtime::FreeBitmap> binding(HWLOC(bitmap_alloc)());
  if (HWLOC(get_cpubind)(runtime::machine(), binding.get(), HWLOC_CPUBIND_PROCESS) != 0) return std::nullopt;
  const hwloc_obj* part = runtime::enclosing(type, binding.get());
  return part != nullptr ? std::optional(HWLOC(bitmap_first)(part->cpuset)) : std::nullopt;
}

std::string name_of(hwloc_obj_type_t type) {
  return fmt::format("{}{}", provider, HWLOC(obj_type_string)(type));
}

std::uint64_t own_node(const comm::Comm& comm) {
  if (!comm.group->has_remote_job_peers() && !comm.peers->has_remote_job_peers())
    return runtime::node_of(runtime::self());
  std::vector<comm::Peer> members = comm.group->members();
  if (comm.inter()) std::ranges::copy(comm.peers->members(), std::back_inserter(members));
  return runtime::node_keys(members)[comm.rank];
}

Count color_of(const comm::Comm& comm, std::string_view type_name) {
  const auto node = static_cast<Count>(own_node(comm) << 16 & INT64_MAX);
  std::string name = lower(trim(type_name));
  if (name == shared_memory) return node;
  if (name.starts_with(provider)) name.erase(0, provider.size());
  hwloc_obj_type_t type{};
  if (HWLOC(type_sscanf)(name.c_str(), &type, nullptr, 0) != 0) return MPI_UNDEFINED;
  const std::optional<int> processor = enclosing(type);
  return processor ? node + *processor : Count{MPI_UNDEFINED};
}

}  // namespace

Ref<comm::Comm> split_by_resource(comm::Comm& parent, std::string_view type, int key) {
  return coll::split(parent, color_of(parent, type), key);
}

Ref<comm::Comm> split_by_next_level(comm::Comm& parent, int key, std::string& type) {
  for (const hwloc_obj_type_t level : levels) {
    type = name_of(level);
    const Count color = color_of(parent, level == HWLOC_OBJ_MACHINE ? shared_memory : type);
    // Ranks without such a resource get one colour together, so that all ranks agree on whether the split has
    // changed anything.
    Ref<comm::Comm> part = coll::split(parent, color == MPI_UNDEFINED ? -1 : color, key);
    if (part && part->size() == parent.size() && part->peers->size() == parent.peers->size()) continue;
    return color == MPI_UNDEFINED ? nullptr : part;
  }
  return {};
}

Ref<comm::Info> resource_info() {
  auto info = make<comm::Info>();
  for (const hwloc_obj_type_t level : levels) {
    if (runtime::first_of(level) != nullptr) info->set(name_of(level), enclosing(level) ? "true" : "false");
  }
  return info;
}

}  // namespace vb::topo
