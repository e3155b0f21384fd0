// The peer table: each process publishes a business card through the launcher, and looks others up on first
// use.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "runtime/bootstrap/launcher.hpp"
#include "runtime/bootstrap/node_map.hpp"

namespace vb::runtime {

struct BusinessCard {
  std::string layout;  // The settings that shape the node map, on which all ranks must agree.
  std::string local_address, fabric_address;  // Of the netmods with those roles.
  std::string fabric;     // A word for what it has to reach other nodes with; empty in a job on one node.
  std::string job_nonce;  // A random number. Rank 0's names the job.
};

// For people to read.
std::string host_name();

// Any thread may call it.
class Directory {
 public:
  Directory() : launcher(Launcher::connect()) {}

  // Collective over the job. The launcher's own account if it has one, else by comparing kernels.
  const NodeMap& find_hosts();
  // Collective over the job.
  void publish(const BusinessCard& card);
  BusinessCard look_up(std::uint32_t peer);
  // Sets a mark, which the job sees after the next fence. A business card's fabric is one too.
  void mark(std::string_view word);
  // Any one rank that has that mark. It takes one look-up, however large the job.
  std::optional<std::string> someone_with(std::string_view word);
  // Any bytes, under the word `what`. It takes one fence, which a rank with nothing to publish enters by
  // `fence`.
  void publish(std::string_view what, const std::string& bytes);
  void fence();
  std::string look_up(std::string_view what, std::uint32_t peer);
  Descriptor socket_from_launcher();

  NodeMap hosts;  // What `find_hosts` found.
  const std::unique_ptr<Launcher> launcher;
  std::mutex mutex;  // Guards the launcher.
};

}  // namespace vb::runtime
