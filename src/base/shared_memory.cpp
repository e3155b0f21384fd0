#include "base/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace vb {
namespace {

std::uint64_t inode_of(const Descriptor& file) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

SharedMemory::SharedMemory(std::size_t size) : file_(memfd_create("verbena", MFD_CLOEXEC)) {
  if (!file_ || ftruncate(file_.get(), static_cast<off_t>(size)) != 0) {
    refuse("cannot create {} bytes of shared memory: {}; check the limits on open files and file size", size,
           errno_text(errno));
  }
  map(size);
}

// The kernel lets through only those who could read the creator's memory anyway.
SharedMemory::SharedMemory(const Name& name)
    : file_(open(fmt::format("/proc/{}/fd/{}", name.pid, name.fd).c_str(), O_RDWR | O_CLOEXEC)) {
  if (!file_ || inode_of(file_) != name.inode) {
    refuse(
        "cannot open the shared memory of process {}: {}; it must be alive, with this user and PID namespace",
        name.pid, file_ ? "that number means another process here" : errno_text(errno));
  }
  map(name.size);
  seal();
}

void SharedMemory::map(std::size_t size) {
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (address == MAP_FAILED) {
    refuse("cannot map {} bytes of shared memory: {}; ask for less or raise ulimit -v", size,
           errno_text(errno));
  }
  mapping_ = {static_cast<std::byte*>(address), Unmap{size}};
}

void SharedMemory::align(std::size_t alignment) {
  if (reinterpret_cast<std::uintptr_t>(data()) % alignment == 0) return;
  const std::size_t length = round_up(size(), getpagesize());
  void* const reserved = mmap(nullptr, length + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(reserved) % alignment;
  std::byte* const place = static_cast<std::byte*>(reserved) + skipped;
  if (reserved == MAP_FAILED ||
      mremap(data(), length, length, MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED) {
    const int error = errno;
    if (reserved != MAP_FAILED) munmap(reserved, length + alignment);
    refuse("cannot align {} bytes of shared memory to {}: {}; ask for less or raise ulimit -v", size(),
           alignment, errno_text(error));
  }
  munmap(reserved, skipped);
  munmap(place + length, alignment - skipped);
  std::ignore = mapping_.release();
  mapping_.reset(place);
}

SharedMemory::Name SharedMemory::name() const { return {getpid(), file_.get(), size(), inode_of(file_)}; }

void SharedMemory::Unmap::operator()(std::byte* address) const { munmap(address, size); }

// If this fails, as before Linux 5.14, the pages come one by one.
void WarmUp::bring_in(std::span<std::byte> pages) {
  madvise(pages.data(), pages.size(), MADV_POPULATE_WRITE);
}

}  // namespace vb
