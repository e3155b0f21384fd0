// What a message is matched by.
#pragma once

#include <cstdint>

namespace vb::pt2pt {

struct Envelope {
  std::uint64_t context;
  std::int32_t source;  // The sender's rank in its own group.
  std::int32_t tag;
  bool operator==(const Envelope&) const = default;
};

inline constexpr int max_tag = 0x7fffffff;

}  // namespace vb::pt2pt
