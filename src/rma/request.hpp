// The messages of the handler path, which handler.cpp sends and serving.cpp answers.
#pragma once

#include <array>
#include <cstddef>

#include "rma/path.hpp"

namespace vb::rma {

// The header of a request, and of its reply. Both pointers are addresses in the origin's process.
struct ReplyAddress {
  Completion* completion;  // Null if no reply is wanted.
  std::byte* data;         // Null if the reply is empty.
};

// A request's payload consists of this struct, the place, the operands, and what a compare-and-swap expects.
// The place is a list of runs, or a Placement if the request `has_layout`.
struct Request {
  // The last three call the functions of KeptLayouts. Their operand is one word, and so is their result.
  enum class Action : std::uint8_t {
    put,
    get,
    accumulate,
    reserve_layout,
    keep_layout,
    release_layout
  } action;
  Operation operation = Operation::no_op;
  bool by_lock = false;
  bool compares : 1 = false, has_layout : 1 = false, from_twin : 1 = false;
  std::uint16_t type = 0;        // The datatype's portable code.
  std::uint16_t place_size = 0;  // In bytes.
  std::uint64_t control = 0;     // The address of the target's Control.
};

// Part of the stream of a layout. Only as much of `description` is sent as the layout needs, and none of it
// if the target has `kept` the layout. Both pointers are addresses in the target's process.
struct Placement {
  std::byte* base;  // Where the whole stream begins.
  std::size_t first, size;
  const dtype::Datatype* kept;
  std::array<Count, 32> description;
};
inline constexpr std::size_t placement_head = offsetof(Placement, description);

}  // namespace vb::rma
