#include "base/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/node_socket.hpp"
#include "base/random.hpp"

namespace vb {
namespace {

struct Server {
  NodeSocket socket;
  std::mutex mutex;
  std::map<std::uint64_t, int> files;  // By key.
  std::function<Descriptor(std::uint64_t key)> make;
};

Server& server() {
  static Server& made = *new Server;
  return made;
}

std::uint64_t inode_of(const Descriptor& file) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 ? status.st_ino : 0;
}

// The memfd's name contains the secret key, but only processes that could read the creator's memory anyway
// can see it.
std::string label_of(std::uint64_t key) { return fmt::format("verbena-{:016x}", key); }

// In another PID namespace the path may lead to any file, which must not even be opened.
Descriptor open_through_proc(const SharedMemory::Name& name) {
  const std::string path = fmt::format("/proc/{}/fd/{}", name.pid, name.fd);
  std::error_code denied;
  if (!std::filesystem::read_symlink(path, denied).native().starts_with("/memfd:" + label_of(name.key)))
    return {};
  return Descriptor(open(path.c_str(), O_RDWR | O_CLOEXEC));
}

[[noreturn]] void refuse_attach(const SharedMemory::Name& name, std::string_view cause) {
  throw_setup_error(
      "cannot open the shared memory of process {}: {}; it must be alive and on this host, and both must "
      "be below the limit on open files",
      name.pid, cause);
}

// Empty, with errno, if the creator does not give it.
Descriptor open_file(const SharedMemory::Name& name) {
  Descriptor file = open_through_proc(name);
  // The creator may be waiting for an answer from this process at the same time.
  if (!file) {
    file = request_descriptor(SharedMemory::request_socket(), UnixAddress::abstract(name.server), name.key,
                              SharedMemory::answer_requests);
  }
  if (file && name.inode != 0 && inode_of(file) != name.inode)
    refuse_attach(name, "another process has answered");
  return file;
}

}  // namespace

struct SharedMemory::ExportedFile {
  std::uint64_t key = random_number();
  Descriptor file{memfd_create(label_of(key).c_str(), MFD_CLOEXEC)};
};

void SharedMemory::Unexport::operator()(ExportedFile* exported) const {
  const std::lock_guard lock(server().mutex);
  server().files.erase(exported->key);
  delete exported;
}

SharedMemory::SharedMemory(std::size_t size) {
  // Otherwise ftruncate would kill the process with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
    throw_setup_error("cannot create {} bytes of shared memory, which counts as a file; raise ulimit -f",
                      size);
  Server& own = server();
  exported_.reset(new ExportedFile);
  if (!exported_->file || ftruncate(exported_->file.get(), static_cast<off_t>(size)) != 0) {
    throw_setup_error(
        "cannot create {} bytes of shared memory: {}; check the limits on open files and file size", size,
        errno_text(errno));
  }
  map(exported_->file, size);
  const std::lock_guard lock(own.mutex);
  own.files.emplace(exported_->key, exported_->file.get());
}

SharedMemory::SharedMemory(const Name& name) {
  const Descriptor file = open_file(name);
  if (!file) refuse_attach(name, errno_text(errno));
  map(file, name.size);
}

std::optional<SharedMemory> SharedMemory::attach_if_there(const Name& name) {
  const Descriptor file = open_file(name);
  if (!file && (errno == ECONNREFUSED || errno == ECONNRESET)) return std::nullopt;
  if (!file) refuse_attach(name, errno_text(errno));
  SharedMemory attached;
  attached.map(file, name.size);
  return attached;
}

int SharedMemory::request_socket() { return server().socket.get(); }

void SharedMemory::answer_requests() {
  answer_descriptor_requests(request_socket(), [](std::uint64_t key) {
    std::unique_lock lock(server().mutex);
    if (const auto found = server().files.find(key); found != server().files.end())
      return Descriptor(fcntl(found->second, F_DUPFD_CLOEXEC, 0));
    const auto make = server().make;
    lock.unlock();
    return make ? make(key) : Descriptor();
  });
}

void SharedMemory::make_on_request(std::function<Descriptor(std::uint64_t key)> make) {
  const std::lock_guard lock(server().mutex);
  server().make = std::move(make);
}

// The descriptor's number stays taken, since its owner will not hear of this.
void SharedMemory::stop_answering() {
  const Descriptor nothing(open("/", O_PATH | O_CLOEXEC));
  dup3(nothing.get(), request_socket(), O_CLOEXEC);
}

void SharedMemory::map(const Descriptor& file, std::size_t size) {
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) {
    throw_setup_error("cannot map {} bytes of shared memory: {}; ask for less or raise ulimit -v", size,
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
    throw_setup_error("cannot align {} bytes of shared memory to {}: {}; ask for less or raise ulimit -v",
                      size(), alignment, errno_text(error));
  }
  munmap(reserved, skipped);
  munmap(place + length, alignment - skipped);
  std::ignore = mapping_.release();
  mapping_.reset(place);
}

SharedMemory::Name SharedMemory::name() const {
  if (!exported_) return {};
  return {getpid(),      exported_->file.get(), size(), inode_of(exported_->file), server().socket.name,
          exported_->key};
}

Descriptor SharedMemory::hand_over() {
  Descriptor file = std::move(exported_->file);
  seal();
  return file;
}

void SharedMemory::Unmap::operator()(std::byte* address) const { munmap(address, size); }

void Prefault::populate(std::span<std::byte> pages) {
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, of Linux 5.14.
  if (madvise(pages.data(), pages.size(), populate_write) == 0) return;
  // A load maps a page of shared memory for writing too.
  for (std::size_t at = 0; at < pages.size(); at += getpagesize())
    static_cast<void>(*reinterpret_cast<const volatile char*>(&pages[at]));
}

}  // namespace vb
