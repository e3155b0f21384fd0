// What the two halves of the layer share. One half is compiled with the standard ABI's types and the other
// with MPICH's, so this header uses neither.
#pragma once

#include <cstdint>
#include <utility>

namespace vb::mpich {

bool is_root(int root, int comm);
// How many ranks a collective receives from and sends to.
std::pair<int, int> peers(int comm, bool neighbours);

// These support struct types that contain MPI-1's MPI_LB or MPI_UB.
bool has_bounds(int count, const int* types);
int struct_with_bounds(int count, const int* lengths, const std::intptr_t* displacements, const int* types,
                       int* made);

}  // namespace vb::mpich
