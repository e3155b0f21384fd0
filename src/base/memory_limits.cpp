#include "base/memory_limits.hpp"

#include <mntent.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <map>
#include <memory>

#include "base/format.hpp"
#include "base/text.hpp"

namespace vb {
namespace {

constexpr std::uint64_t least_checked = 4 << 20, unlimited = INT64_MAX;

std::uint64_t less(std::uint64_t amount, std::uint64_t taken) { return amount - std::min(amount, taken); }

// A file whose lines start with a name and a number.
std::map<std::string, std::uint64_t> read_table(const std::string& path) {
  std::map<std::string, std::uint64_t> table;
  std::ifstream file(path);
  for (std::string name; file >> name && file >> table[name];)
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  return table;
}

std::uint64_t read_limit(const std::string& path) {
  std::uint64_t limit = 0;
  return std::ifstream(path) >> limit ? limit : unlimited;  // The file may be absent, or say "max".
}

// The memory controller's hierarchy, and this process's place in it.
struct Cgroup {
  bool version1 = false;
  std::string mount, path;
};

Cgroup own_cgroup() {
  Cgroup own;
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; !own.version1 && std::getline(file, line);) {  // "number:controllers:path"
    const std::size_t first = line.find(':') + 1, second = line.find(':', first);
    const std::vector<std::string> controllers = split(line.substr(first, second - first));
    own.version1 = std::ranges::count(controllers, "memory") != 0;
    if (own.version1 || controllers.empty()) own.path = line.substr(second + 1);
  }
  const std::unique_ptr<FILE, int (*)(FILE*)> mounts(setmntent("/proc/self/mounts", "re"), endmntent);
  std::array<char, 4096> text{};
  for (mntent entry{};
       mounts && own.mount.empty() && getmntent_r(mounts.get(), &entry, text.data(), text.size());) {
    const std::string_view type = entry.mnt_type;
    if (own.version1 ? type == "cgroup" && hasmntopt(&entry, "memory") != nullptr : type == "cgroup2")
      own.mount = entry.mnt_dir;
  }
  return own;
}

std::uint64_t headroom_in(const std::string& folder, bool version1, std::uint64_t free_swap) {
  const std::uint64_t limit = read_limit(folder + (version1 ? "/memory.limit_in_bytes" : "/memory.max"));
  if (limit > unlimited / 2) return UINT64_MAX;  // Version 1 writes no limit as nearly 2^63.
  const std::uint64_t swap = version1 ? less(read_limit(folder + "/memory.memsw.limit_in_bytes"), limit)
                                      : read_limit(folder + "/memory.swap.max");
  auto used = read_table(folder + "/memory.stat");
  return less(limit + std::min(swap, free_swap),
              version1 ? used["total_rss"] + used["total_shmem"] : used["anon"] + used["shmem"]);
}

}  // namespace

MemoryHeadroom MemoryHeadroom::for_request(std::uint64_t bytes) {
  MemoryHeadroom room;
  if (bytes < least_checked) return room;
  auto kib = read_table("/proc/meminfo");
  if (kib["MemTotal:"] != 0)
    room.node = 1024 * less(kib["MemTotal:"] + kib["SwapFree:"], kib["AnonPages:"] + kib["Shmem:"]);

  // A container may see its own cgroup at the mount, and none of the folders on its path.
  const Cgroup own = own_cgroup();
  for (std::string path = own.path + "/"; !own.mount.empty() && !path.empty();) {
    path.resize(path.rfind('/'));
    const std::string folder = own.mount + path;
    struct stat status {};
    if (const std::uint64_t here = headroom_in(folder, own.version1, 1024 * kib["SwapFree:"]);
        here < room.cgroup && stat(folder.c_str(), &status) == 0) {
      room.cgroup = here;
      room.cgroup_id = status.st_ino;
    }
  }
  return room;
}

std::string MemoryHeadroom::shortfall(std::uint64_t on_node, std::uint64_t in_cgroup) const {
  if (on_node > node)
    return fmt::format("{} bytes are asked of a node that has {} left; ask for less", on_node, node);
  if (in_cgroup <= cgroup) return {};
  return fmt::format(
      "{} bytes are asked of a cgroup that has {} left; ask for less, or raise the job's memory limit",
      in_cgroup, cgroup);
}

}  // namespace vb
