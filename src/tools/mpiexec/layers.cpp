#include "tools/mpiexec/layers.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "base/text.hpp"
#include "tools/mpiexec/allocation.hpp"
#include "tools/mpiexec/process.hpp"
#include "tools/preload.hpp"

namespace vb::mpiexec {
namespace {

// Empty if the word names no executable file.
std::filesystem::path executable_named(const Program& program, const std::string& word) {
  Program named{.path = program.path, .arguments = {word}};
  if (word.find('/') == std::string::npos) {
    const auto given = program.variables.find("PATH");
    for (std::string& folder : split(given != program.variables.end() ? given->second : text_in("PATH"), ':'))
      named.path.push_back(std::move(folder));
  }
  for (const std::filesystem::path& place : places_of(named)) {
    std::error_code ignored;
    auto file = std::filesystem::absolute(program.directory / place, ignored);
    if (std::filesystem::is_regular_file(file, ignored) && access(file.c_str(), X_OK) == 0) return file;
  }
  return {};
}

// Saves asking the loader about a program that was built with our wrappers. The names of the libraries that
// a program needs come early in its file.
bool names_standard_library(const std::filesystem::path& file) {
  std::string start(1 << 16, '\0');
  std::ifstream(file).read(start.data(), std::ssize(start));
  return start.find("libmpi_abi.so.1") != std::string::npos;
}

// ldd lists the indirect needs too, and those that it cannot find.
std::string abi_of(const Program& program, const std::filesystem::path& file) {
  if (names_standard_library(file)) return standard_abi;
  Pipe output;
  Program ldd{.variables = program.variables, .arguments = {"ldd", file}};
  ldd.variables["LD_PRELOAD"] = "";
  pid_t process = 0;
  try {
    process = start_process(ldd, [&] {
      dup2(output.writer.get(), STDOUT_FILENO);
      dup2(output.writer.get(), STDERR_FILENO);
    });
  } catch (const Failure&) {
    return "";  // A container may have no ldd.
  }
  output.writer = {};
  std::ifstream lines("/proc/self/fd/" + std::to_string(output.reader.get()));
  std::string abi;
  for (std::string library, rest; lines >> library && std::getline(lines, rest);) {
    if (abi.empty() && library == "libmpi_abi.so.1") abi = standard_abi;
    for (const Layer& layer : layers) {
      if (std::error_code ignored; abi.empty() && exists(layer.path() / ("as_" + library), ignored))
        abi = layer.name;
    }
  }
  waitpid(process, nullptr, 0);
  return abi;
}

}  // namespace

void choose_layers(Options& options) {
  for (Program& program : options.programs) {
    Program seen = program;
    seen.variables.insert(options.variables.begin(), options.variables.end());
    for (const std::string& word : program.arguments) {
      if (!program.abi.empty()) break;
      if (const auto file = executable_named(seen, word); !file.empty()) program.abi = abi_of(seen, file);
    }
  }
}

}  // namespace vb::mpiexec
