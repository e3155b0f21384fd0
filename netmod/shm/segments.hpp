// The shm netmod's state for the whole process: its own segment, and those of its neighbours.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "netmod/shm/inboxes.hpp"

namespace vb::netmod::shm {

class Shm final : public Netmod {
 public:
  explicit Shm(Job given);

  std::string_view name() const override { return "shm"; }
  const Capabilities& capabilities() const override { return capabilities_; }
  std::string address() const override {
    return {reinterpret_cast<const char*>(&own_name), sizeof(own_name)};
  }
  std::unique_ptr<Context> open(unsigned channel, Receiver& receiver) override;
  void meet(Peer peer, std::string_view address) override { inboxes->admit(peer, name_in(address)); }
  static SharedMemory::Name name_in(std::string_view address);

  std::size_t index_of(Peer peer) const;
  // Maps the neighbour's segment on first use, or throws. A neighbour that has connected has written its
  // segment's `name` into its ring, which saves asking the launcher.
  Area attach(std::size_t index, unsigned channel, const SharedMemory::Name* name = nullptr);
  // For a neighbour that has died. Once every channel has called it, the segment's pages are given up, and
  // its addresses hold zeros.
  void detach(std::size_t index, unsigned channel);

  const Job job;
  const std::size_t own_index;
  SharedMemory::Name own_name;
  std::optional<Inboxes> inboxes;

 private:
  Capabilities capabilities_;
  std::mutex mutex_;
  std::map<std::size_t, SharedMemory> segments_;
  std::map<std::size_t, std::set<unsigned>> detached_by_;
};

}  // namespace vb::netmod::shm
