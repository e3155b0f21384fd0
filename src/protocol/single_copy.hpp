// Copying between a buffer of any datatype and runs of bytes in the process of a neighbour.
#pragma once

#include "dtype/buffer.hpp"
#include "netmod/neighbour.hpp"

namespace vb::protocol {

// The kernel spends on each run about as long as on copying this many bytes.
inline constexpr std::size_t least_single_copy_run = 2048;
// The most that one call should move. Between two calls a neighbour that has come back can take over.
inline constexpr std::size_t single_copy_piece = 128 << 10, single_copy_runs = 128;

// Both sides have one size. These return false if the kernel refuses, and may then have copied a part.
bool read_from(netmod::Neighbour& neighbour, const dtype::Buffer& to, netmod::Neighbour::Runs from);
bool write_to(netmod::Neighbour& neighbour, const dtype::Buffer& from, netmod::Neighbour::Runs to);

}  // namespace vb::protocol
