// Which netmods this process opens, and which of them reaches each peer: shm on the node, else verbs if both
// ends have the same kind of fabric, else UCX.
#pragma once

#include "netmod/netmod.hpp"
#include "runtime/bootstrap/directory.hpp"

namespace vb::runtime {

class Netmods {
 public:
  // Reads the settings, and throws if they are wrong.
  explicit Netmods(Directory& directory);

  // Opens shm, and verbs if the job has a use for it. The netmods' `address_of` is filled in here.
  void open(netmod::Job job);
  // Collective over the job, once every channel has its contexts: one fence. Opens UCX on all ranks or none.
  // It cuts up those `nodes` whose ranks turn out to have no way of sharing memory.
  void publish(NodeMap& nodes);
  // If that opened UCX, likewise: the second fence.
  void publish_ucx();
  // As this process enters the closing fence.
  void expect_departures() const;

  // For a peer on another node. In a job that mixes verbs and UCX it asks the launcher.
  netmod::Netmod& remote(netmod::Peer peer);
  std::uint64_t job_id() { return std::strtoull(card_of(0).job_nonce.c_str(), nullptr, 10); }
  // What this process uses and why, as one line.
  std::string explain(std::size_t on_node) const;

  bool use_shm = true;
  std::vector<std::string> parts;  // The labels that cut each node; empty if none do.
  std::unique_ptr<netmod::Netmod> shm, verbs, ucx;

 private:
  bool allows(std::string_view name) const;
  BusinessCard card_of(netmod::Peer peer);
  std::string reason_for_ucx();

  Directory& directory_;
  std::vector<std::string> allowed_;
  netmod::Job job_{};
  BusinessCard card_;
  std::string why_not_verbs_, why_ucx_;
};

}  // namespace vb::runtime
