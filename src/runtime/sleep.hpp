// Sleeping until a descriptor is readable.
#pragma once

#include <poll.h>

#include <chrono>
#include <optional>
#include <vector>

namespace vb::runtime {

// Returns those that are readable; none if the time ran out or a signal came.
inline std::vector<int> sleep_on(const std::vector<int>& descriptors,
                                 std::optional<std::chrono::nanoseconds> limit) {
  std::vector<pollfd> watched;
  watched.reserve(descriptors.size());
  for (const int descriptor : descriptors) watched.push_back({descriptor, POLLIN, 0});
  const auto nanoseconds = limit.value_or(std::chrono::nanoseconds{}).count();
  const timespec timeout{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  ppoll(watched.data(), watched.size(), limit ? &timeout : nullptr, nullptr);
  std::vector<int> readable;
  for (const pollfd& entry : watched) {
    if (entry.revents != 0) readable.push_back(entry.fd);
  }
  return readable;
}

}  // namespace vb::runtime
