// sbatch --signal and scancel --signal reach a job's steps, and not its batch script. So where the ranks run
// as children of that script, an idle step beside them receives those signals for them.
#pragma once

#include <sys/types.h>

#include <set>

#include "base/descriptor.hpp"

namespace vb::mpiexec {

inline constexpr const char* signal_step_option = "--as-signal-step";

class SignalStep {
 public:
  // Returns once the step runs. If Slurm is slow or refuses, it warns, and the job runs all the same.
  void start();
  // Ends the step, if there is one.
  void finish();
  // Readable when `collect` has something to add; -1 if there is no step.
  int descriptor() const { return reports_.get(); }
  void collect(std::set<int>& signals);

 private:
  pid_t srun_ = 0;
  bool running_ = false;
  Descriptor input_, reports_;
};

// The step's task. Writes 0, and then the number of each signal, as bytes, until its input ends.
int report_signals();

}  // namespace vb::mpiexec
