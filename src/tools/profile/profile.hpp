// The profiler. It uses only PMPI and MPI_T, and none of the library's internals.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "api/peers.hpp"

namespace vb::profile {

extern const std::span<const char* const> call_names;

struct Totals {
  std::uint64_t calls = 0, nanoseconds = 0, bytes = 0;
};

inline std::uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Before MPI starts. It has no effect a second time.
void start();
void record(int call, std::uint64_t nanoseconds, std::uint64_t bytes);
// Collective over MPI_COMM_WORLD, if that exists.
void report_job();

}  // namespace vb::profile
