// mpiexec's command line.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

namespace vb::mpiexec {

using Variables = std::map<std::string, std::string>;
enum class Binding { core, hwthread, none };

// One of the colon-separated parts of the command line.
struct Program {
  int ranks = 1;
  std::string directory;
  Variables variables;
  std::vector<char*> arguments;  // Ends in a null pointer, for exec.
};

struct Options {
  std::vector<Program> programs;
  Variables variables;
  Binding binding = Binding::core;
  bool profile = false;
  int size = 0;
  std::string answer;  // If not empty, the text to print instead of starting a job.
};

// Throws on a bad command line.
Options parse_options(std::span<char*> words);

}  // namespace vb::mpiexec
