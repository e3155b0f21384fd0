// A ring of ranks, and data that shows where it came from.
#pragma once

#include <cstdint>
#include <vector>

#include "support/mpi_test.hpp"

#define WORLD MPI_COMM_WORLD

using Data = std::vector<std::uint8_t>;

inline int right() { return (rank_in() + 1) % size_of(); }
inline int left() { return (rank_in() + size_of() - 1) % size_of(); }

inline Data pattern(std::size_t size, int seed) {
  Data data(size);
  std::uint8_t* bytes = data.data();
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::uint8_t>(i * 7 + i / 251 + seed);
  return data;
}

inline int count_of(const MPI_Status& status, MPI_Datatype type = MPI_BYTE) {
  int count = -1;
  MPI_Get_count(&status, type, &count);
  return count;
}

inline bool was_cancelled(const MPI_Status& status) {
  int flag = -1;
  MPI_Test_cancelled(&status, &flag);
  return flag != 0;
}

// On either side of each protocol's limits.
inline const std::vector<int> sizes = {0, 1, 3, 8, 33, 40, 41, 4096, 8160, 8161, 8192, 8193, 70001, 262145};
