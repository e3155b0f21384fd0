// What a layer does by calling its own C procedures. This file sees the foreign library's types.
#include <cstdio>
#include <string>

#pragma GCC visibility push(default)
#include "mpi.h"
#pragma GCC visibility pop

#include "api/peers.hpp"
#include "compat/layer.hpp"

namespace vb::compat {

// The casts are C's because a handle is an integer in one ABI and a pointer in the other.
bool is_root(int root, std::intptr_t comm) {
  int rank = MPI_UNDEFINED;
  if ((MPI_Comm)comm != MPI_COMM_NULL) PMPI_Comm_rank((MPI_Comm)comm, &rank);
  return rank == root;
}

std::pair<int, int> peers(std::intptr_t comm, bool neighbours) {
  const api::Peers found = neighbours ? api::neighbours((MPI_Comm)comm) : api::all_peers((MPI_Comm)comm);
  return {found.sources, found.destinations};
}

// Raises the error on MPI_COMM_WORLD, since the call's arguments are not known.
int lacking(const char* name) {
  const std::string text = std::string(name) +
                           " is an extension that Verbena lacks; turn off the program's use of it, or run "
                           "the program on the library that it was built for";
  int code = MPI_ERR_UNSUPPORTED_OPERATION, started = 0, ended = 0;
  PMPI_Initialized(&started);
  PMPI_Finalized(&ended);
  if (started == 0 || ended != 0) {
    std::fprintf(stderr, "verbena: %s\n", text.c_str());
    return code;
  }
  PMPI_Add_error_code(MPI_ERR_UNSUPPORTED_OPERATION, &code);
  PMPI_Add_error_string(code, text.c_str());
  PMPI_Comm_call_errhandler(MPI_COMM_WORLD, code);
  return code;
}

}  // namespace vb::compat
