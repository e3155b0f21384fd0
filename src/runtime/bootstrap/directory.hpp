// Address exchange. Each process publishes its addresses (its business card, as MPICH calls it) in the
// launcher's key-value store, and looks up a peer's on first use.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/bootstrap/launcher.hpp"
#include "runtime/bootstrap/node_map.hpp"

namespace vb::runtime {

struct BusinessCard {
  std::string layout;  // A hash of the settings that shape the node map. All ranks must agree on it.
  std::string local_address, fabric_address;  // Of the netmods with those roles.
  // How it reaches other nodes: a fabric's name or a netmod's. It is empty in a job on one node.
  std::string fabric;
  std::string job_nonce;  // A random number. Rank 0's names the job.
  std::string megabits;   // Of the fabric's netmod. Rank 0's is the default of the collectives' cost model.
  std::string gpus;       // Empty unless its machine has a GPU. Rank 0's stands for the job.
};

// Equal for the processes of one node.
std::string own_host();

// Any thread may call it.
class Directory {
 public:
  Directory() : launcher(Launcher::connect()) {}

  // Collective over the job. Uses the launcher's process mapping if it has one, and otherwise compares the
  // kernels' boot ids.
  const NodeMap& find_hosts();
  // Collective over the job.
  void publish(const BusinessCard& card);
  BusinessCard look_up(std::uint32_t peer);
  // Publishes a flag named `word`, which the job sees after the next fence. Publishing a business card also
  // sets the flag named by its `fabric`. Under PMIx those are the only flags.
  void mark(std::string_view word);
  // Returns any one rank that has set that flag. It takes one look-up, however large the job.
  std::optional<std::string> someone_with(std::string_view word);
  // Publishes any bytes under the name `what`. It includes one fence, so a rank with nothing to publish must
  // call `fence`.
  void publish(std::string_view what, const std::string& bytes);
  // The same without the fence.
  void put(std::string_view what, const std::string& bytes);
  void fence();
  std::string look_up(std::string_view what, std::uint32_t peer);
  Descriptor socket_from_launcher();

  NodeMap hosts;  // What `find_hosts` found.
  const std::unique_ptr<Launcher> launcher;
  std::mutex mutex;  // Guards the launcher.

 private:
  BusinessCard read_card(std::uint32_t peer);
  void collect_fabrics();

  // If the launcher has no common keys: a rank of each fabric. It does not change after `publish`.
  std::map<std::string, std::string, std::less<>> fabrics_;
};

}  // namespace vb::runtime
