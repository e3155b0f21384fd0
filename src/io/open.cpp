// Opening one file on all ranks. Rank 0 opens or creates it first. Each other rank then opens its own path
// and, if the file is to be written, makes sure that it has found the same file. The check changes nothing in
// the file.
#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <random>

#include "coll/collectives.hpp"
#include "io/file.hpp"
#include "mpi_types.h"
#include "pt2pt/request.hpp"

namespace vb::io {
namespace {

using Attributes = Storage::Attributes;

constexpr const char* use_shared =
    "use a file system that all nodes share, or open a file for each rank on MPI_COMM_SELF";

bool alike(const Attributes& a, const Attributes& b) {
  return a.inode == b.inode && a.size == b.size && a.mtime_seconds == b.mtime_seconds &&
         a.mtime_nanoseconds == b.mtime_nanoseconds;
}

bool both_on(FileSystem kind, const Attributes& a, const Attributes& b) {
  return a.file_system == kind && b.file_system == kind;
}

// Guesses whether two ranks have opened the same file, when their attributes leave doubt and the lock that
// one has tried to take was not seen by the other.
bool same_without_lock(const Attributes& a, const Attributes& b, bool lock_was_held) {
  if (both_on(FileSystem::local, a, b)) return !lock_was_held && a.inode == b.inode;
  // NFS may be mounted without locks, and another program may have written between the two calls of stat.
  if (a.file_system == FileSystem::nfs || b.file_system == FileSystem::nfs)
    return both_on(FileSystem::nfs, a, b) && a.inode == b.inode;
  // Some others, such as sshfs, number inodes for each client and keep times to the second.
  return a.inode == b.inode || (a.size == b.size && a.mtime_seconds == b.mtime_seconds);
}

std::optional<Storage> open_if_found(const std::string& path, int flags) {
  try {
    return Storage(path, flags, 0);
  } catch (const Error& error) {
    if (error.code != MPI_ERR_NO_SUCH_FILE) throw;
    return std::nullopt;
  }
}

// What this node remembers of the name may be out of date: that it is absent, or that it is another file's.
Storage open_after_rank_0(const std::string& path, int flags, const Attributes& theirs) {
  std::optional<Storage> found = open_if_found(path, flags);
  if (found && found->attributes().inode == theirs.inode) return std::move(*found);
  Storage::revalidate(path);
  found = open_if_found(path, flags);
  if (!found && Storage::exists_on_server(path)) found = open_if_found(path, flags);
  if (!found)
    throw_mpi_error(MPI_ERR_NO_SUCH_FILE,
                    "\"{:.200}\" does not exist here, though rank 0 has opened its file; {}", path,
                    use_shared);
  return std::move(*found);
}

}  // namespace

File::LockProbe File::probe_locks() {
  struct {
    Count byte;
    bool held;
  } probe{};
  std::optional<Storage::Lock> lock;
  if (comm->rank == 0) {
    // The byte lies far past any data, and is not the one that another job probes.
    std::random_device random;
    probe.byte = (Count{1} << 62) + std::uniform_int_distribution<Count>(0, Count{1} << 61)(random);
    probe.held = lock.emplace(storage, probe.byte, (amode & MPI_MODE_RDONLY) == 0, std::try_to_lock).held();
  }
  pt2pt::run_task(*comm->channel, coll::bcast(*comm, &probe, sizeof probe, 0));
  const bool seen = probe.held && (comm->rank == 0 || storage.locked_by_other(probe.byte));
  return {probe.held, seen, !on_any_rank(!seen)};
}

void File::check_one_file(const Attributes& first) {
  Attributes own{};
  together([&] { own = comm->rank == 0 ? first : storage.attributes(); });
  // Nodes that are installed alike give equal inode numbers and times to files on their own disks.
  const bool sure = comm->rank == 0 || (alike(first, own) && !both_on(FileSystem::local, first, own));
  if (!on_any_rank(!sure)) return;
  const LockProbe probe = probe_locks();
  together([&] {
    if (!sure && !probe.seen && !same_without_lock(first, own, probe.held))
      throw_mpi_error(MPI_ERR_NOT_SAME, "\"{:.200}\" is not the file that rank 0 has opened; {}", path_,
                      use_shared);
  });
}

void File::open(int flags, const comm::Info* info) {
  const bool read_only = (amode & MPI_MODE_RDONLY) != 0;
  const int creating =
      (amode & MPI_MODE_CREATE) == 0 ? 0 : O_CREAT | ((amode & MPI_MODE_EXCL) != 0 ? O_EXCL : 0);
  std::error_code ignored;
  bool created = false;
  // Permissions that file_perm denies the owner, but that the other ranks need until they have opened the
  // file.
  unsigned temporary_permissions = 0;
  Attributes first{};
  together([&] {
    const unsigned permissions = file_permissions(info);
    if (comm->rank != 0) return;
    Storage::revalidate(path_);
    created = creating != 0 && !std::filesystem::exists(path_, ignored);
    const bool striped =
        created && given_.striping != Striping{} && Storage::file_system_at(path_) == FileSystem::lustre;
    if (created && (comm->size() > 1 || striped)) temporary_permissions = ~permissions & (S_IRUSR | S_IWUSR);
    const bool exists =
        striped && create_on_lustre(path_, permissions | temporary_permissions, given_.striping);
    storage = Storage(path_, flags | (exists ? 0 : creating), permissions | temporary_permissions);
    first = storage.attributes();
    actual_striping_ = storage.striping();
  });
  pt2pt::run_task(*comm->channel, coll::bcast(*comm, &first, sizeof first, 0));
  file_system_ = first.file_system;
  if (file_system_ == FileSystem::lustre || file_system_ == FileSystem::gpfs)
    pt2pt::run_task(*comm->channel, coll::bcast(*comm, &actual_striping_, sizeof actual_striping_, 0));
  if (file_system_ == FileSystem::nfs) one_page_cache = false;
  try {
    together([&] {
      if (comm->rank != 0) storage = open_after_rank_0(path_, flags, first);
      const bool no_other_writer = read_only || comm->size() == 1;
      if ((amode & MPI_MODE_UNIQUE_OPEN) != 0 && no_other_writer) storage.use_nfs_cache();
      if ((amode & MPI_MODE_APPEND) != 0) shared_[shared_pointer] = position = storage.size();
      if ((amode & MPI_MODE_DELETE_ON_CLOSE) != 0) path_ = std::filesystem::absolute(path_);
    });
    // Each node may have its own copy of a file that is only read, and has its own devices, such as
    // /dev/null.
    if (!read_only && first.regular && comm->size() > 1) check_one_file(first);
    if (creating != 0) {
      together([&] {
        if (temporary_permissions != 0) storage.remove_permissions(temporary_permissions);
      });
    }
  } catch (const Error&) {
    together([&] { storage = Storage(); });
    together([&] {
      if (created && std::filesystem::is_empty(path_, ignored))
        std::filesystem::remove(std::filesystem::canonical(path_, ignored), ignored);
    });
    throw;
  }
}

}  // namespace vb::io
