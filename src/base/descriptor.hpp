// The owner of a file descriptor.
#pragma once

#include <spawn.h>
#include <unistd.h>

#include <utility>

namespace vb {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Keeps the descriptors that are open now from the program that is spawned with `files`.
void close_all_but_standard_streams(posix_spawn_file_actions_t& files);

}  // namespace vb
