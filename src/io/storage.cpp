#include "io/storage.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <optional>
#include <thread>

#include "base/error.hpp"
#include "base/text.hpp"
#include "mpi_types.h"
#include "runtime/stuck.hpp"

namespace vb::io {
namespace {

constexpr Count farthest_probe = Count{1} << 61;  // Twice as far is still an offset.

std::pair<int, const char*> class_and_remedy(int error) {
  switch (error) {
    case ENOENT:
      return {MPI_ERR_NO_SUCH_FILE, "check the name; MPI_MODE_CREATE makes a new file"};
    case EEXIST:
      return {MPI_ERR_FILE_EXISTS, "remove it, or leave out MPI_MODE_EXCL"};
    case EACCES:
    case EPERM:
      return {MPI_ERR_ACCESS, "check its permissions and its folder's"};
    case EROFS:
      return {MPI_ERR_READ_ONLY, "write to another file system"};
    case ENOSPC:
      return {MPI_ERR_NO_SPACE, "free some space, and write the data again"};
    case EDQUOT:
      return {MPI_ERR_QUOTA, "free some space, and write the data again"};
    case ENAMETOOLONG:
    case ENOTDIR:
    case EISDIR:
    case ELOOP:
      return {MPI_ERR_BAD_FILE, "check the name"};
    case EBUSY:
    case ETXTBSY:
      return {MPI_ERR_FILE_IN_USE, "wait for its user to finish"};
    case EFBIG:
      return {MPI_ERR_IO, "check the offset, and ulimit -f"};
    case ESTALE:
      return {MPI_ERR_IO, "another node has deleted it; close a file on all ranks before deleting it"};
    case ENOLCK:
      return {MPI_ERR_IO, "check the file system's lock service, which atomic mode and sieving use"};
    default:
      return {MPI_ERR_IO, "see the kernel's log"};
  }
}

[[noreturn]] void reject(int error, const char* action, const std::string& path) {
  const auto [error_class, remedy] = class_and_remedy(error);
  throw_mpi_error(error_class, "cannot {} \"{:.200}\": {}; {}", action, path, errno_text(error), remedy);
}

int set_lock(int file, short type, Count first, Count length, int command = F_OFD_SETLK) {
  const flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = length};
  return TEMP_FAILURE_RETRY(fcntl(file, command, &range));
}

FileSystem file_system_of(const struct statfs& volume) {
  constexpr std::uint32_t zfs_magic = 0x2fc12fc1;
  switch (static_cast<std::uint32_t>(volume.f_type)) {
    case NFS_SUPER_MAGIC:
      return FileSystem::nfs;
    case lustre_magic:
      return FileSystem::lustre;
    case gpfs_magic:
      return FileSystem::gpfs;
    case BTRFS_SUPER_MAGIC:
    case EXT4_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
    case RAMFS_MAGIC:
    case TMPFS_MAGIC:
    case XFS_SUPER_MAGIC:
    case zfs_magic:
      return FileSystem::local;
    default:
      return FileSystem::other;
  }
}

// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which Linux has since 5.14.
constexpr int populate_read = 22, populate_write = 23;

Count page_start(Count offset) { return offset - offset % sysconf(_SC_PAGESIZE); }

// Btrfs and ZFS copy a block on every write, so a store into a page that was ready may still find no room.
bool suits_mapping(const struct statfs& volume) {
  const auto type = static_cast<std::uint32_t>(volume.f_type);
  return (type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == TMPFS_MAGIC ||
          type == OVERLAYFS_SUPER_MAGIC) &&
         madvise(nullptr, 0, populate_write) == 0;
}

// A client that sees a folder's new time stamp forgets the names in it. Faults are for the next call to
// report.
void revalidate_folders(const std::filesystem::path& path) {
  std::filesystem::path folder;
  for (const std::filesystem::path& name : path.parent_path()) {
    struct statx facts {};
    statx(AT_FDCWD, (folder /= name).c_str(), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &facts);
  }
}

}  // namespace

void Storage::check(bool succeeded, const char* action) const {
  if (!succeeded) reject(errno, action, path_);
}

Storage::Storage(std::string path, int flags, unsigned permissions) : path_(std::move(path)) {
  const auto open_with = [&](int all_flags) {
    file_ = Descriptor(TEMP_FAILURE_RETRY(open(path_.c_str(), all_flags | O_CLOEXEC, permissions)));
  };
  // With O_DIRECT here, the client asks for no delegation. Sieving, shared locks and the check of the size
  // need a file that may be read.
  const bool expects_nfs = file_system_at(path_) == FileSystem::nfs;
  open_with(((flags & O_WRONLY) != 0 ? flags ^ O_WRONLY ^ O_RDWR : flags) | (expects_nfs ? O_DIRECT : 0));
  if (!file_ && (errno == EACCES || errno == EINVAL)) open_with(flags);
  struct stat facts {};
  check(file_ && fstat(file_.get(), &facts) == 0, "open");
  if (S_ISDIR(facts.st_mode)) reject(EISDIR, "open", path_);
  struct statfs volume {};
  if (S_ISREG(facts.st_mode) && TEMP_FAILURE_RETRY(fstatfs(file_.get(), &volume)) == 0)
    file_system_ = file_system_of(volume);
  can_map_ = is_local() && suits_mapping(volume) && readable();
  // On NFS, unlike on a disk, O_DIRECT needs no alignment.
  uncached_ = file_system_ == FileSystem::nfs;
  if (uncached_ || expects_nfs) check(fcntl(file_.get(), F_SETFL, uncached_ ? O_DIRECT : 0) == 0, "open");
}

FileSystem Storage::file_system_at(const std::string& path) {
  struct statfs volume {};
  const std::filesystem::path folder = std::filesystem::path(path).parent_path() / ".";
  return statfs(path.c_str(), &volume) == 0 || statfs(folder.c_str(), &volume) == 0 ? file_system_of(volume)
                                                                                    : FileSystem::other;
}

// Each line of the table has the device as its third word, and the file system's options as its last.
bool Storage::has_local_locks() const {
  struct stat facts {};
  if (is_local() || fstat(file_.get(), &facts) != 0) return false;
  const std::string own = fmt::format("{}:{}", major(facts.st_dev), minor(facts.st_dev));
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::vector<std::string> words = split(line, ' ');
    if (words.size() < 3 || words[2] != own) continue;
    return std::ranges::any_of(split(words.back()), [](const std::string& option) {
      return option == "nolock" || option == "local_lock=all" || option == "local_lock=posix" ||
             option == "localflock";
    });
  }
  return true;
}

Striping Storage::striping() const {
  if (file_system_ == FileSystem::lustre) return lustre_striping(file_.get());
  struct statfs volume {};
  return {.unit =
              file_system_ == FileSystem::gpfs && fstatfs(file_.get(), &volume) == 0 ? volume.f_bsize : 0};
}

void Storage::remove(const std::string& path) {
  revalidate(path);
  if (unlink(path.c_str()) != 0) reject(errno, "delete", path);
}

void Storage::revalidate(const std::string& path) {
  std::error_code ignored;
  std::filesystem::path at = std::filesystem::absolute(path, ignored);
  constexpr int most_links = 40;  // As many as Linux follows.
  for (int links = 0; links < most_links; ++links) {
    revalidate_folders(at);
    if (!is_symlink(at, ignored)) break;
    at = at.parent_path() / read_symlink(at, ignored);
  }
}

bool Storage::exists_on_server(const std::string& path) {
  if (!Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600))) return errno == EEXIST;
  unlink(path.c_str());
  return false;
}

void Storage::use_nfs_cache() {
  if (!std::exchange(uncached_, false)) return;
  check(fcntl(file_.get(), F_SETFL, 0) == 0, "open");
  posix_fadvise(file_.get(), 0, 0, POSIX_FADV_DONTNEED);
}

Storage::Attributes Storage::attributes() const {
  struct statx facts {};
  const int fresh = file_system_ == FileSystem::nfs ? AT_STATX_FORCE_SYNC : 0;
  check(statx(file_.get(), "", AT_EMPTY_PATH | fresh, STATX_BASIC_STATS, &facts) == 0, "measure");
  return {file_system_,           S_ISREG(facts.stx_mode), facts.stx_ino, static_cast<Count>(facts.stx_size),
          facts.stx_mtime.tv_sec, facts.stx_mtime.tv_nsec};
}

// A client with a delegation answers for the size by itself. The server leaves the delegation in place when
// the same machine changes the file through another mount, so only a read shows where the file ends.
Count Storage::size() const {
  const Count stated = attributes().size;
  if (!uncached_ || !readable() || stated >= farthest_probe) return stated;
  std::array<std::byte, 2> bytes{};
  if (read(bytes, std::max<Count>(stated - 1, 0)) == (stated > 0 ? 1 : 0)) return stated;
  if (const Count again = attributes().size; again != stated) return again;  // It is being written.
  const auto holds = [&](Count byte) { return read(std::span(bytes).first(1), byte) != 0; };
  Count low = 0, high = stated + 1;
  for (; high < farthest_probe && holds(high); high *= 2) low = high;
  while (low < high) {
    const Count middle = std::midpoint(low, high);
    holds(middle) ? low = middle + 1 : high = middle;
  }
  return low;
}

bool Storage::is_sparse() const {
  struct stat facts {};
  return fstat(file_.get(), &facts) != 0 || facts.st_blocks * S_BLKSIZE < facts.st_size;
}

bool Storage::readable() const { return (fcntl(file_.get(), F_GETFL) & O_ACCMODE) != O_WRONLY; }

void Storage::write(std::span<const std::byte> data, Count offset) const {
  while (!data.empty()) {
    const ssize_t done = TEMP_FAILURE_RETRY(pwrite(file_.get(), data.data(), data.size(), offset));
    if (done <= 0) reject(done == 0 ? ENOSPC : errno, "write to", path_);
    data = data.subspan(done);
    offset += done;
  }
}

std::size_t Storage::read(std::span<std::byte> data, Count offset) const {
  std::size_t total = 0;
  for (ssize_t done = 1; done != 0 && total < data.size(); total += done) {
    done = TEMP_FAILURE_RETRY(pread(file_.get(), &data[total], data.size() - total, offset + total));
    check(done >= 0, "read");
  }
  return total;
}

void Storage::resize(Count size) const {
  // An NFS client skips a change to the size that it believes the file has, so that takes two steps.
  if (uncached_ && attributes().size == size && this->size() != size)
    check(TEMP_FAILURE_RETRY(ftruncate(file_.get(), size + 1)) == 0, "resize");
  check(TEMP_FAILURE_RETRY(ftruncate(file_.get(), size)) == 0, "resize");
}

void Storage::allocate(Count size) const {
  if (size == 0 || TEMP_FAILURE_RETRY(fallocate(file_.get(), 0, 0, size)) == 0) return;
  check(errno == EOPNOTSUPP, "allocate");
  allocate_by_writing(size);
}

// For NFS before 4.2, among others. posix_fallocate would trust the cached size, and put zeros over the data
// that lie past it. Holes are filled by writing them back, which needs a file that is open for reading.
void Storage::allocate_by_writing(Count size) const {
  const bool fills_holes = readable();
  std::vector<std::byte> buffer(std::min<Count>(size, 4 << 20));
  for (Count at = fills_holes ? 0 : this->size(); at < size; at += std::ssize(buffer)) {
    const std::span piece = std::span(buffer).first(std::min(size - at, std::ssize(buffer)));
    std::ranges::fill(piece.subspan(fills_holes ? read(piece, at) : 0), std::byte{0});
    write(piece, at);
  }
}

void Storage::remove_permissions(unsigned bits) const {
  struct stat facts {};
  check(fstat(file_.get(), &facts) == 0 && fchmod(file_.get(), facts.st_mode & ALLPERMS & ~bits) == 0,
        "set the permissions of");
}

// A device has nothing to flush, and returns an error that says so.
void Storage::sync() const { check(fsync(file_.get()) == 0 || errno == EINVAL, "write to"); }

// Network file systems report a full disk only now.
void Storage::close() { check(::close(file_.release()) == 0 || errno == EINTR, "write to"); }

Storage::Mapping::Mapping(const Storage& storage, const Ranges& used, bool writing)
    : first_(page_start(used.front().first)),
      pages_(nullptr, {static_cast<std::size_t>(used.back().second - first_)}) {
  const Count end = used.back().second;
  const int file = storage.file_.get();
  const char* action = writing ? "write to" : "read";
  // Unlike ftruncate, this cannot shorten a file that another rank has just extended. Where it is not
  // supported, the last byte is one that the caller will store anyway.
  if (writing && storage.size() < end && TEMP_FAILURE_RETRY(fallocate(file, 0, end - 1, 1)) != 0) {
    storage.check(errno == EOPNOTSUPP, action);
    storage.write(std::array<std::byte, 1>{}, end - 1);
  }
  void* pages = mmap(nullptr, end - first_, PROT_READ | (writing ? PROT_WRITE : 0), MAP_SHARED, file, first_);
  storage.check(pages != MAP_FAILED, action);
  pages_.reset(pages);
  for (const auto& [from, to] : used) {
    void* start = static_cast<std::byte*>(pages) + (page_start(from) - first_);
    if (TEMP_FAILURE_RETRY(madvise(start, to - page_start(from), writing ? populate_write : populate_read)) ==
        0)
      continue;
    // The kernel does not say why a page failed. Allocating the range does, if it was for lack of room.
    if (errno == EFAULT && (!writing || fallocate(file, 0, from, to - from) == 0)) errno = EIO;
    storage.check(false, action);
  }
}

void Storage::Mapping::Unmap::operator()(void* pages) const { munmap(pages, size); }

// An NFS client that waits for a lock asks again only after 100 ms and more, so this asks for itself. A
// shared lock needs a file that is open for reading.
Storage::Lock::Lock(const Storage& storage, Count first, Count end, bool exclusive)
    : file_(storage.file_.get()), first_(first), length_(end - first) {
  const short type = exclusive || !storage.readable() ? F_WRLCK : F_RDLCK;
  std::optional<runtime::BlockingWait> waiting;
  for (std::chrono::microseconds pause(100); set_lock(file_, type, first_, length_) != 0;) {
    storage.check(errno == EAGAIN || errno == EACCES, "lock");
    // The program's own lock keeps the others out already, and would never be released.
    flock holder{.l_type = type, .l_whence = SEEK_SET, .l_start = first_, .l_len = length_};
    if (fcntl(file_, F_OFD_GETLK, &holder) == 0 && holder.l_type == F_WRLCK && holder.l_pid == getpid()) {
      held_ = false;
      return;
    }
    if (!waiting) waiting.emplace("a lock on the file");
    if (!storage.uncached_) {
      storage.check(set_lock(file_, type, first_, length_, F_OFD_SETLKW) == 0, "lock");
      return;
    }
    std::this_thread::sleep_for(pause);
    pause = std::min<std::chrono::microseconds>(2 * pause, std::chrono::milliseconds(50));
  }
}

Storage::Lock::Lock(const Storage& storage, Count byte, bool writing, std::try_to_lock_t /*tag*/)
    : file_(storage.file_.get()),
      first_(byte),
      length_(1),
      held_(set_lock(file_, writing ? F_WRLCK : F_RDLCK, first_, length_) == 0) {}

Storage::Lock::~Lock() {
  if (held_) set_lock(file_, F_UNLCK, first_, length_);
}

bool Storage::locked_by_other(Count byte) const {
  flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return TEMP_FAILURE_RETRY(fcntl(file_.get(), F_OFD_GETLK, &range)) == 0 && range.l_type != F_UNLCK;
}

}  // namespace vb::io
