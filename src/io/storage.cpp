#include "io/storage.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/error.hpp"
#include "mpi_types.h"

namespace vb::io {
namespace {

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
    case ENOLCK:
    case ENOSYS:
      return {MPI_ERR_IO, "atomic mode needs a file system that is mounted with locks"};
    default:
      return {MPI_ERR_IO, "see the kernel's log"};
  }
}

[[noreturn]] void reject(int error, const char* action, const std::string& path) {
  const auto [error_class, remedy] = class_and_remedy(error);
  fail(error_class, "cannot {} \"{:.200}\": {}; {}", action, path, errno_text(error), remedy);
}

int set_lock(int file, short type, Count first, Count length) {
  const flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = length};
  return TEMP_FAILURE_RETRY(fcntl(file, F_OFD_SETLKW, &range));
}

}  // namespace

void Storage::check(bool succeeded, const char* action) const {
  if (!succeeded) reject(errno, action, path_);
}

Storage::Storage(std::string path, int flags, unsigned permissions)
    : path_(std::move(path)), file_(TEMP_FAILURE_RETRY(open(path_.c_str(), flags | O_CLOEXEC, permissions))) {
  struct stat facts {};
  check(file_ && fstat(file_.get(), &facts) == 0, "open");
  if (S_ISDIR(facts.st_mode)) reject(EISDIR, "open", path_);
}

void Storage::remove(const std::string& path) {
  if (unlink(path.c_str()) != 0) reject(errno, "delete", path);
}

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

Count Storage::size() const {
  struct stat facts {};
  check(fstat(file_.get(), &facts) == 0, "measure");
  return facts.st_size;
}

void Storage::resize(Count size) const {
  check(TEMP_FAILURE_RETRY(ftruncate(file_.get(), size)) == 0, "resize");
}

void Storage::allocate(Count size) const {
  if (const int error = size == 0 ? 0 : posix_fallocate(file_.get(), 0, size))
    reject(error, "allocate", path_);
}

// A device has nothing to keep, and says so.
void Storage::sync() const { check(fsync(file_.get()) == 0 || errno == EINVAL, "write to"); }

// Network file systems report a full disk only now.
void Storage::close() { check(::close(file_.release()) == 0 || errno == EINTR, "write to"); }

Storage::Lock::Lock(const Storage& storage, Count first, Count end, bool writing)
    : file_(storage.file_.get()), first_(first), length_(end - first) {
  storage.check(set_lock(file_, writing ? F_WRLCK : F_RDLCK, first_, length_) == 0, "lock");
}

Storage::Lock::~Lock() { set_lock(file_, F_UNLCK, first_, length_); }

}  // namespace vb::io
