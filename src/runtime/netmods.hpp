// Which netmods this process opens, and which of them reaches each peer: the local one on the node, else the
// fabric's if both ends have the same kind of fabric, else the fallback. netmod/table.hpp has the roles.
#pragma once

#include "netmod/table.hpp"
#include "runtime/bootstrap/directory.hpp"

namespace vb::runtime {

class Netmods {
 public:
  // Reads the settings, and throws if they are wrong.
  explicit Netmods(Directory& directory);

  // Opens the local netmod, and a fabric's if the job has a use for it. Their `address_of` is filled in here.
  void open(netmod::Job job);
  // Collective over the job, once every channel has its contexts: one fence. Opens the fallback on all ranks
  // or none. It cuts up those `nodes` whose ranks turn out to have no way of sharing memory.
  void publish(NodeMap& nodes);
  // Collective over the job, if `publish` has opened the fallback: publishes its address, with a second
  // fence. Rank 0 then warns if that is for want of a port that should have been there.
  void publish_fallback();
  // Called as this process enters the closing fence.
  void expect_departures() const;

  // Equal for processes of different jobs that may share memory; 0 if this one shares none.
  std::uint64_t host_key() const;
  // Null if there is none. A job on one node has opened no fabric, and so does it now, for this process
  // alone; `open_contexts` is then called with it.
  netmod::Netmod* fabric_for_remote_jobs(const std::function<void(netmod::Netmod&)>& open_contexts);
  // Call it once the channels poll such a fabric.
  void use_late_fabric() { rdma = late_fabric_; }

  // For a peer on another node. In a job that has both a fabric and the fallback, it asks the launcher.
  netmod::Netmod& remote(netmod::Peer peer);
  std::uint64_t job_id() { return std::strtoull(card_of(0).job_nonce.c_str(), nullptr, 10); }
  // What this process uses and why, as one line.
  std::string explain(std::size_t on_node) const;
  // Why `chosen` reaches a peer on another node.
  std::string reason_for(const netmod::Netmod& chosen) const;

  bool use_local = true;  // If false, the local netmod carries only what a rank sends to itself.
  // From the card of rank 0.
  std::uint32_t job_megabits = 0;
  bool job_has_gpus = false;
  std::vector<std::string> parts;  // The labels of VERBENA_NODE_SPLIT; empty if nodes are not split.
  std::unique_ptr<netmod::Netmod> local, fabric, fallback;
  std::atomic<netmod::Netmod*> rdma{nullptr};  // See `rdma_netmod`.

 private:
  struct Kind {
    std::string_view name;  // A value of BusinessCard::fabric.
    netmod::Peer rank;      // One that has it.
  };

  bool allows(const netmod::Row& row) const;
  BusinessCard card_of(netmod::Peer peer);
  std::string reason_for_fallback();
  std::vector<Kind> kinds_in_job();
  std::string own_shortfall() const;

  Directory& directory_;
  std::vector<std::string> allowed_;
  netmod::Job job_{};
  BusinessCard card_;
  std::vector<Kind> kinds_;
  netmod::Netmod* late_fabric_ = nullptr;  // It is never freed, since a channel may have a context of it.
  bool allows_fabric_ = false;
  std::string why_no_fabric_, why_fallback_;
};

// This process's own, once the runtime has started.
Netmods& job_netmods();

}  // namespace vb::runtime
