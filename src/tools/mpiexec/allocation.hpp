// The nodes that a job may use: those of a batch system's allocation, or else those that the user names.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "tools/mpiexec/hosts.hpp"

namespace vb::mpiexec {

struct Node {
  std::string name;
  int component = 0;  // Of a heterogeneous allocation.
  int tasks = 1;      // How many ranks it gets if nothing else is said.
  int slots = 0;      // How many tasks the batch system has planned for; 0 without one.
  int cpus = 0;       // How many it lets run without --overcommit; 0 without one.
};

// Where in a Slurm job mpiexec was started. `shell` is that of salloc; `terminal_step` is srun --pty.
enum class Caller { shell, batch_script, terminal_step, task };

class Allocation {
 public:
  static Allocation this_node();
  // Returns nothing outside an allocation. It also does so inside a task of srun, because srun's other tasks
  // occupy the other nodes; but not for a step that the task spawns, whose slots are the CPUs left over.
  static std::optional<Allocation> from_slurm(bool for_spawned_step);
  // That of PBS or LSF. Returns nothing outside one, and in a rank of another job.
  static std::optional<Allocation> from_node_file();
  static Allocation of(const std::vector<Host>& hosts);

  // The index of the node that a user means by `host`.
  std::optional<int> find(const std::string& host) const;
  // The name of one of Slurm's variables, for one component.
  std::string variable(const std::string& name, int component) const;

  std::vector<Node> nodes;  // In the order of the components.
  int components = 1;
  bool uses_agent = false;  // Other nodes are reached by ssh or its like.
  Caller caller = Caller::shell;
  std::string description;  // For messages.

 private:
  void add(Node node);
  // The node that has this name in full, which is added if it is new.
  Node& node_named(const std::string& host);
  void add_component(int component);
  void subtract_own_step();

  std::unordered_map<std::string, int> by_name_;
};

// The value of a variable, or "".
std::string text_in(const std::string& variable);
// The same as a number, or 0.
int number_in(const std::string& variable);
std::string own_name();
// For a task of srun: how many its step has on its node.
int tasks_on_this_node();

}  // namespace vb::mpiexec
