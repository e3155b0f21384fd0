// One node's place in the tree of mpiexecs that runs a job outside Slurm. Barriers, output and failures go up
// it; releases, signals and input go down. A job on one node is a tree with no links.
#pragma once

#include <list>

#include "tools/mpiexec/debugger.hpp"
#include "tools/mpiexec/plan.hpp"
#include "tools/mpiexec/pmi_server.hpp"

namespace vb::mpiexec {

class Tree {
 public:
  Tree(Plan& plan, PmiServer& pmi, ProcessTable& table) : plan_(plan), pmi_(pmi), table_(table) {}

  bool is_root() const { return !plan_.parent; }
  // Starts the nodes below, and adds their output to `streams`. The ranks are started between these two.
  void start(const Options& options, std::vector<Stream>& streams);
  void close_ranks_input() const;

  // It returns when `exchange` is due even if none of them is ready.
  Clock::time_point add_sources(std::vector<pollfd>& sources) const;
  // Does what can be done without waiting. It returns the frames that are for the job: `signal`, `key`,
  // `end`, `failure` and `death`.
  std::vector<Frame> exchange();
  void tell_parent(const Frame& frame);
  void tell_children(const Frame& frame);
  void report_processes(const Frame& frame) { is_root() ? table_.add(frame) : tell_parent(frame); }
  // The agent that has started a child has exited.
  void note_exit(pid_t process);
  bool has_children() const { return !children_.empty(); }
  // How many the links keep open: for each, its two ends and three for output.
  int descriptors() const { return 5 * static_cast<int>(children_.size() + (is_root() ? 0 : 1)); }
  bool is_logging_in() const;
  void drop_children() { children_.clear(); }
  bool is_orphaned() const { return plan_.parent && !plan_.parent->is_open(); }

  // For the end, below the root. The first returns once this process has closed its standard output.
  void send_remaining_output();
  void say_done();

  bool has_survivor = false;  // Whether a rank here or below has finished in good order.

 private:
  struct Child {
    std::string name;
    pid_t agent;  // 0 once it has exited.
    Link link;
    Outbox output;  // To the thread that forwards output.
    bool is_in_barrier = false, is_done = false;
  };

  void start_child(const Options& options, std::span<const NodeRanks> nodes, std::vector<Stream>& streams);
  void hear_parent(std::vector<Frame>& for_job);
  void hear(Child& child, std::vector<Frame>& for_job);
  void pass_input();
  bool reads_input() const;
  void send_output();
  void close_errors();
  void advance_barrier();
  void report_absent(const Frame& frame, std::vector<Frame>& for_job);
  void spread_absent(const Frame& frame, std::vector<Frame>& for_job);
  void flush_to_parent();

  Plan& plan_;
  PmiServer& pmi_;
  ProcessTable& table_;
  std::list<Child> children_;        // Those that still run, or still have output here.
  std::vector<std::string> values_;  // The keys and values from below, for the current barrier.
  bool awaits_release_ = false, has_reported_absent_ = false;
  bool has_error_reader_ = true;
  bool has_lost_child_ = false;  // No barrier can end after that.

  Descriptor output_;  // Below the root: the other end of this process's standard output.
  // If rank 0 is not on the root, it is on the root's first child. The root reads `input_`, and that child
  // writes `ranks_input_`.
  Descriptor input_;
  Outbox ranks_input_;
  bool is_input_in_flight_ = false;
  const Child* input_child_ = nullptr;
};

Frame frame_of(const Failure& failure, bool interrupts);

}  // namespace vb::mpiexec
