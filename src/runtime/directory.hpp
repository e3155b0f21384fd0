// The peer table: each process publishes a card through the launcher, and looks others up on first use.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "runtime/launcher.hpp"
#include "runtime/node_map.hpp"

namespace vb::runtime {

struct Card {
  std::string host;
  std::string layout;  // The settings that shape the node map, on which all ranks must agree.
  std::string shm, verbs;
  std::string fabric;  // A word for what it has to reach other nodes with; empty in a job on one node.
  std::string luck;    // A random number. Rank 0's names the job.
};

// Any thread may call it.
class Directory {
 public:
  Directory() : launcher(Launcher::connect()) {}

  // Collective over the job. The launcher's own account if it has one, else by comparing host names.
  NodeMap find_hosts(const std::string& host);
  // Collective over the job.
  void publish(const Card& card);
  Card look_up(std::uint32_t peer);
  // Any one rank whose card names that fabric. It takes one look-up, however large the job.
  std::optional<std::string> someone_with(std::string_view fabric);
  // Collective over the job.
  void publish_ucx(const std::string& address);
  std::string look_up_ucx(std::uint32_t peer);

  const std::unique_ptr<Launcher> launcher;
  std::mutex mutex;  // Guards the launcher.
};

}  // namespace vb::runtime
