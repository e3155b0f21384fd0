// For test programs that spawn themselves, to run one of their Child tests.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "support/mpi_test.hpp"

inline MPI_Comm parent() {
  MPI_Comm found = MPI_COMM_NULL;
  MPI_Comm_get_parent(&found);
  return found;
}

// `wrapper` is a command that runs the program.
inline int spawn(const std::string& test, int ranks, MPI_Comm& children, int* errors = MPI_ERRCODES_IGNORE,
                 std::vector<std::string> wrapper = {}, MPI_Comm parents = MPI_COMM_WORLD) {
  wrapper.insert(wrapper.end(), {std::filesystem::read_symlink("/proc/self/exe"),
                                 "--gtest_filter=Child." + test, "--gtest_brief=1"});
  std::vector<char*> words;
  words.reserve(wrapper.size() + 1);
  for (std::string& word : wrapper) words.push_back(word.data());
  words.push_back(nullptr);
  return MPI_Comm_spawn(words[0], &words[1], ranks, MPI_INFO_NULL, size_of(parents) - 1, parents, &children,
                        errors);
}
