// Shared memory with the processes of other jobs. A process's segment has rings only for its own job. So a
// sender of another job gets an inbox on each channel that it uses: a small segment with one ring and a pool,
// which the receiver makes when the sender asks for it. The sender rings the receiver's usual doorbell, and
// the receiver's polls cost no more than before. The memory goes when the other process has ended.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "netmod/shm/layout.hpp"

namespace vb::netmod::shm {

// Any thread may call it.
class Inboxes {
 public:
  struct Inbox {
    Peer sender;
    std::uint64_t bit;  // The sender's in Doorbell::news.
    SharedMemory memory;
    std::string error;  // Why there is no memory.
  };

  // `segment` is this process's own.
  explicit Inboxes(const SharedMemory& segment)
      : segment_(segment), made_(Area(segment.data(), 0).geometry.channels) {}
  Inboxes(const Inboxes&) = delete;
  Inboxes& operator=(const Inboxes&) = delete;

  // From then on that process may ask for inboxes.
  void admit(Peer peer, const SharedMemory::Name& name);
  // Takes the inboxes that have been made for a channel since the last call.
  std::vector<Inbox> take(unsigned channel);
  bool is_open() const { return is_open_.load(std::memory_order_relaxed); }

  // For the sending side: the name by which to ask the owner of `receiver`, which is mapped at `area`.
  SharedMemory::Name name_at(const SharedMemory::Name& receiver, const Area& area, unsigned channel) const;
  std::uint64_t own_bit() const;

 private:
  Descriptor make(std::uint64_t key) noexcept;

  const SharedMemory& segment_;
  std::atomic<bool> is_open_{false};
  std::mutex mutex_;
  std::map<std::uint64_t, Peer> senders_;  // By the upper bits of their segments' keys.
  std::vector<std::vector<Inbox>> made_;   // By channel.
};

}  // namespace vb::netmod::shm
