// Starting ranks, and making sure that nothing outlives the job.
#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <functional>
#include <vector>

#include "base/descriptor.hpp"
#include "tools/mpiexec/options.hpp"
#include "tools/mpiexec/output.hpp"
#include "tools/mpiexec/placement.hpp"
#include "tools/mpiexec/pmi_server.hpp"

namespace vb::mpiexec {

struct Pipe {
  Pipe();
  Descriptor reader, writer;
};

// The words as exec takes them.
std::vector<char*> argument_vector(std::vector<std::string>& words);

// What to give execvp, in order: the program is sought in its -path, then in PATH, then where mpiexec was
// started.
std::vector<std::filesystem::path> places_of(const Program& program);
// Turns this process into the program, or returns an errno.
int execute(const Program& program);
Failure cannot_run(const Program& program, int error);
// Throws if this node lacks the program's -arch or -wdir.
void check_node(const Program& program);
void set_job_variables(const Options& options);

// Gives this process the variables in which programs and scripts look for their place under other launchers.
void set_rank_variables(int rank, int size, int local_rank, int local_size);
// The rank's standard output and error under --output-filename. It throws if they cannot be made.
std::array<Descriptor, 2> open_output_files(const std::string& folder, int rank, int size);

// Sets this process's environment and limits to what all ranks inherit.
void prepare_inheritance(const Options& options, int local_size, int other_descriptors,
                         const Placement& placement);

struct PlacedRank {
  int rank, local_rank, local_size;
  const Placement& placement;
  const Placement::Cpus& share;
  bool has_own_group;  // With no terminal, mpiexec signals the rank's process group in its place.
};

// Both return once the program is running. If it cannot run, they throw a Failure with the status that a
// shell would give. The caller must have no other thread. The first calls `prepare` in the new process, and
// the second adds the rank's output to `streams`.
pid_t start_process(const Program& program, const std::function<void()>& prepare);
pid_t start_rank(const Options& options, const Program& program, const PlacedRank& placed,
                 const Descriptor& pmi, std::vector<Stream>& streams);

std::vector<pid_t> own_children();
// Kills and reaps everything below the caller, which must be a subreaper.
void kill_descendants();
// Removes another launcher's variables, which would lead the ranks to that launcher.
void forget_other_launcher();

}  // namespace vb::mpiexec
