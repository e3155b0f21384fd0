// What a message is matched by.
#pragma once

#include <cstdint>
#include <cstring>

namespace vb::protocol {

struct Envelope {
  std::uint64_t context;
  std::int32_t source;  // The sender's rank in its own group.
  std::int32_t tag;
  bool operator==(const Envelope& other) const { return std::memcmp(this, &other, sizeof other) == 0; }
};

inline constexpr int max_tag = 0x7fffffff;

}  // namespace vb::protocol
