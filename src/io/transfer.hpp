// A call's whole access, with the conversion that the file's representation needs.
#pragma once

#include "io/file.hpp"
#include "pt2pt/request.hpp"

namespace vb::io {

struct Transfer {
  File& file;
  Count etypes;  // Where it begins in the view.
  Items items;
  bool writing, collective;
};

// Returns the bytes of the items that were moved.
Count transfer(const Transfer& call);
// The same as a request, which advances while the application computes.
pt2pt::Request& start_transfer(Transfer call, bool is_split);
// For MPI_Finalize: waits for the accesses that the program has started and left.
void finish_transfers_in_world();

}  // namespace vb::io
