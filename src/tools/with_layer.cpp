// verbena-mpich and verbena-openmpi: they run a command with Verbena in the place of another library.
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>

#include "tools/preload.hpp"

#define COMMAND "verbena-" VERBENA_LAYER

int main(int /*argc*/, char** argv) {
  const std::string_view first = argv[1] != nullptr ? argv[1] : "";
  char** const command = argv + (first == "--" ? 2 : 1);
  if (const bool asked = first == "-h" || first == "--help"; asked || *command == nullptr) {
    const std::string libraries(std::ranges::find(vb::layers, VERBENA_LAYER, &vb::Layer::name)->libraries);
    std::fprintf(asked ? stdout : stderr,
                 "usage: " COMMAND
                 " COMMAND [ARGUMENT...]\nRuns a program that was built for %s on Verbena, as in\n"
                 "    srun --mpi=pmi2 " COMMAND " ./app\n",
                 libraries.c_str());
    return asked ? 0 : 2;
  }
  try {
    vb::preload_layer(VERBENA_LAYER);
  } catch (const std::exception& error) {
    std::fprintf(stderr, COMMAND ": %s\n", error.what());
    return 2;
  }
  execvp(*command, command);
  const int error = errno;
  std::fprintf(stderr, COMMAND ": cannot run \"%s\": %s; check its path and permissions\n", *command,
               std::strerror(error));
  return error == ENOENT ? 127 : 126;
}
