// Sets LD_PRELOAD so that a command runs with a layer for another library's ABI, or with the profiler. A
// preloaded library wins over DT_RPATH, and holds for child processes too.
#pragma once

#include <array>
#include <filesystem>
#include <string_view>

namespace vb {

struct Layer {
  std::string_view name, libraries;
  std::string_view folder;  // Under lib. It has a file as_NAME for each library that the layer stands for.

  std::filesystem::path path() const;
};
inline constexpr std::array layers{Layer{"mpich", "MPICH, Intel MPI or MVAPICH", "verbena"},
                                   Layer{"openmpi", "Open MPI 4 or 5", "verbena-openmpi"}};

// These throw if the installation is not whole. A layer takes the place of any that is set already.
void preload_layer(std::string_view name);
void preload_profiler();

}  // namespace vb
