// The table of ranks that a parallel debugger reads from the mpiexec that the user has started. Each node's
// part goes up the tree to the first node's supervisor, which is that process's child and passes on the
// whole.
#pragma once

#include <sys/types.h>

#include <array>
#include <map>

#include "tools/mpiexec/link.hpp"
#include "tools/mpiexec/plan.hpp"

namespace vb::mpiexec {

// A node's part. `processes` gives the index in `node.ranks` of each.
Frame frame_of_processes(const NodeRanks& node, const std::map<pid_t, int>& processes);

// It is made before the fork, and each side then calls `keep_end`.
class ProcessTable {
 public:
  explicit ProcessTable(int size);
  void keep_end(bool is_supervisor) { ends_[is_supervisor ? 0 : 1] = {}; }

  // For the supervisor. With the last part it waits until the table is published, and a debugger that has
  // started mpiexec has let it go on. No barrier ends meanwhile, so the ranks are held in MPI_Init.
  void add(const Frame& part);

  // For the parent, which calls `publish` when the descriptor is readable.
  int descriptor() const { return ends_[0].get(); }
  void publish();

 private:
  const int size_;
  int known_ = 0;
  std::string text_;  // The fields of the parts, each ended by a null character.
  std::array<Descriptor, 2> ends_;
};

// Throws if a debugger has started mpiexec and waits for a table, which only srun could give it.
void refuse_debugger_for_srun();

}  // namespace vb::mpiexec
