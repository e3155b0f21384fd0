// mpiexec's command line.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/mpiexec/hosts.hpp"
#include "tools/mpiexec/layout.hpp"

namespace vb::mpiexec {

using Variables = std::map<std::string, std::string>;
inline constexpr const char* standard_abi = "standard";
enum class Tags { none, rank, rank_and_stream };

// One of the colon-separated parts of the command line.
struct Program {
  int ranks = 0;  // If there is no -n, 0 until map_ranks has run.
  std::string soft;
  std::vector<Host> hosts;
  std::string architecture, directory;
  std::string
      abi;  // A layer's name, or standard_abi. If there is no --abi, empty until choose_layers has run.
  std::vector<std::string> path;
  Variables variables;
  std::vector<std::string> arguments;
};

struct Options {
  // Whether the user has said where ranks go.
  bool names_places() const;
  bool tolerates_faults() const;
  // Whether the binding is one that srun cannot be asked for, so that each of its tasks binds itself.
  bool binds_beyond_srun() const;
  // The index of the program that has this rank. The last one has all that the others leave.
  int appnum_of(int rank) const;

  std::vector<Program> programs;
  Variables variables;
  std::optional<Unit> binding;
  std::optional<Mapping> mapping;
  Tags tags = Tags::none;
  std::string output_folder;  // An absolute path.
  std::optional<std::string> timeout;
  std::string agent;  // The command that takes the place of ssh.
  bool reports_bindings = false, profile = false, oversubscribe = false, spawned = false;
  bool as_step = false;  // A task of srun has spawned this job, which is to be another step.
  int size = 0, per_node = 0;
  std::string answer;  // If not empty, the text to print instead of starting a job.
};

// Throws on a bad command line.
Options parse_options(const std::vector<std::string>& words);
// A command line with all that a node needs once the ranks are mapped. It refers to no file of options.
std::vector<std::string> words_for_node(const Options& options);

}  // namespace vb::mpiexec
