// Memory shared among a node's processes. It is a memfd: it has no name, takes no room in /dev/shm, and
// vanishes with its last user. It starts zeroed, and pages cost nothing until touched.
//
// Another process opens it through /proc if the kernel allows that. It does not between user or PID
// namespaces, or if the creator is not dumpable; then the creator is asked to pass the descriptor over a
// socket.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "base/descriptor.hpp"

namespace vb {

class SharedMemory {
 public:
  // What another process needs to attach. It is plain data, valid until the creator calls `seal` or destroys
  // its object.
  struct Name {
    std::int32_t pid = 0;
    std::int32_t fd = -1;
    std::uint64_t size = 0;
    std::uint64_t inode = 0;   // 0 for memory that its creator makes on request.
    std::uint64_t server = 0;  // The name of the creator's NodeSocket.
    std::uint64_t key = 0;     // Random. Whoever knows it gets the memory.
  };

  SharedMemory() = default;
  // Both throw if the system refuses.
  explicit SharedMemory(std::size_t size);
  explicit SharedMemory(const Name& name);
  // The same, but gives nothing if the creator has ended or does not have that memory.
  static std::optional<SharedMemory> attach_if_there(const Name& name);

  std::byte* data() const { return mapping_.get(); }
  std::size_t size() const { return mapping_.get_deleter().size; }
  Name name() const;
  // Moves the mapping to a multiple of that power of two. Throws if the system refuses.
  void align(std::size_t alignment);
  // Closes the creator's descriptor. Call it once every process has attached.
  void seal() { exported_.reset(); }
  // The same, but returns the descriptor.
  Descriptor hand_over();

  // Some thread must call `answer_requests` whenever this descriptor is readable.
  static int request_socket();
  static void answer_requests();
  // `make` answers the requests for keys that no memory has. It may give nothing, and must not throw.
  static void make_on_request(std::function<Descriptor(std::uint64_t key)> make);
  // Refuses the requests that wait and all later ones, as the end of this process would.
  static void stop_answering();

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* address) const;
  };
  // The creator's memfd, for as long as other processes may open it.
  struct ExportedFile;
  struct Unexport {
    void operator()(ExportedFile* exported) const;
  };
  void map(const Descriptor& file, std::size_t size);

  std::unique_ptr<ExportedFile, Unexport> exported_;
  std::unique_ptr<std::byte, Unmap> mapping_{nullptr, Unmap{0}};
};

// For a pool whose pages are written in rotation. Each page would fault in the middle of some later message,
// so once `threshold` bytes have been written, one call faults them all in.
class Prefault {
 public:
  void count(std::size_t written, std::span<std::byte> pages) {
    if (written_ < threshold && (written_ += written) >= threshold) [[unlikely]]
      populate(pages);
  }

 private:
  static constexpr std::size_t threshold = 128 << 10;
  static void populate(std::span<std::byte> pages);
  std::size_t written_ = 0;
};

}  // namespace vb
