// Numbers that another user cannot guess.
#pragma once

#include <cstdint>
#include <random>

namespace vb {

inline std::uint64_t random_number() {
  std::random_device random;
  return std::uint64_t{random()} << 32 | random();
}

}  // namespace vb
