// mpiexec's command line.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace vb::mpiexec {

using Variables = std::map<std::string, std::string>;
enum class Binding { core, hwthread, none };

// One of the colon-separated parts of the command line.
struct Program {
  int ranks = 0;
  std::string directory;
  std::vector<std::string> path;
  Variables variables;
  std::vector<std::string> arguments;
};

struct Options {
  std::vector<Program> programs;
  Variables variables;
  std::vector<std::string> hosts;
  std::optional<Binding> binding;
  bool profile = false, oversubscribe = false, spawned = false;
  bool counted = false;  // The user has said how many ranks.
  int size = 0, per_node = 0;
  std::string answer;  // If not empty, the text to print instead of starting a job.
};

// Throws on a bad command line.
Options parse_options(std::span<char*> words);

}  // namespace vb::mpiexec
