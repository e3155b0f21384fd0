#include "topo/hardware.hpp"

#include <dlfcn.h>
#include <hwloc.h>

#include "base/text.hpp"
#include "coll/construct.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::topo {
namespace {

constexpr std::string_view provider = "hwloc://";
constexpr std::array levels{HWLOC_OBJ_MACHINE,  HWLOC_OBJ_PACKAGE, HWLOC_OBJ_DIE,
                            HWLOC_OBJ_NUMANODE, HWLOC_OBJ_L3CACHE, HWLOC_OBJ_L2CACHE,
                            HWLOC_OBJ_L1CACHE,  HWLOC_OBJ_CORE,    HWLOC_OBJ_PU};

// hwloc is loaded on first use and not linked, because a copy that came with this library would displace the
// one that a program brings. If the program has loaded one, that one is used.
void* find_in_hwloc(const char* name) {
  static_assert(HWLOC_API_VERSION >> 16 == 2);
  static void* const library = [] {
    void* loaded = dlopen("libhwloc.so.15", RTLD_NOW | RTLD_LOCAL);
    if (loaded == nullptr) throw_setup_error("{}; install hwloc 2", dlerror());
    return loaded;
  }();
  return dlsym(library, name);
}
#define HWLOC(name) reinterpret_cast<decltype(&hwloc_##name)>(find_in_hwloc("hwloc_" #name))

// Loading takes milliseconds, so it waits for the first need.
hwloc_topology_t machine() {
  static hwloc_topology* const loaded = [] {
    hwloc_topology_t topology = nullptr;
    // Ranks that are confined to different cgroups must still see the same machine.
    if (HWLOC(topology_init)(&topology) != 0 ||
        HWLOC(topology_set_flags)(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
        HWLOC(topology_load)(topology) != 0) {
      throw_setup_error("hwloc cannot read this machine's topology ({}); check it with lstopo",
                        errno_text(errno));
    }
    return topology;
  }();
  return loaded;
}

hwloc_obj_t first_of(hwloc_obj_type_t type) {
  return HWLOC(get_obj_by_depth)(machine(), HWLOC(get_type_depth)(machine(), type), 0);
}

// The first processor of the one resource of that type which holds all that this process may run on.
std::optional<int> enclosing(hwloc_obj_type_t type) {
  hwloc_topology_t topology = machine();
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> binding(HWLOC(bitmap_alloc)(),
                                                                              HWLOC(bitmap_free));
  if (HWLOC(get_cpubind)(topology, binding.get(), HWLOC_CPUBIND_PROCESS) != 0) return std::nullopt;
  for (hwloc_obj_t part = first_of(type); part != nullptr; part = part->next_cousin) {
    if (part->cpuset != nullptr && HWLOC(bitmap_isincluded)(binding.get(), part->cpuset) != 0) {
      return HWLOC(bitmap_first)(part->cpuset);
    }
  }
  return std::nullopt;
}

std::string name_of(hwloc_obj_type_t type) {
  return fmt::format("{}{}", provider, HWLOC(obj_type_string)(type));
}

// Processes of different jobs share no memory, and count as on different nodes.
Count color_of(const comm::Comm& comm, std::string_view type_name) {
  const bool jobs = comm.group->has_remote_job_peers() || comm.peers->has_remote_job_peers();
  const auto node = static_cast<Count>(
      ((jobs ? runtime::own_identity().job : 0) + runtime::node_of(runtime::self())) << 16 & INT64_MAX);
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
    if (first_of(level) != nullptr) info->set(name_of(level), enclosing(level) ? "true" : "false");
  }
  return info;
}

}  // namespace vb::topo
