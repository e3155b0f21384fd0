// What the API's areas that make or inspect communicators share.
#pragma once

#include "api/checks.hpp"
#include "comm/hints.hpp"

namespace vb::api {

// Gives the user the communicator that `construct` returns, with the hints of `info`. The handle is
// MPI_COMM_NULL if there is none, and after an error.
template <class Construct>
void hand_out(MPI_Comm& handle, const comm::Info* info, Construct construct) {
  handle = MPI_COMM_NULL;
  const Ref<comm::Comm> made = construct();
  if (!made) return;
  set_hints(*made, info);
  handle = grant(*made);
}

// Both return their argument.
inline comm::Comm& intracomm(comm::Comm& comm) {
  if (comm.inter())
    throw_mpi_error(MPI_ERR_COMM, "this call takes no intercommunicator; see MPI_Intercomm_merge");
  return comm;
}
inline comm::Comm& intercomm(comm::Comm& comm) {
  if (!comm.inter())
    throw_mpi_error(MPI_ERR_COMM, "the communicator has no remote group; pass an intercommunicator");
  return comm;
}

}  // namespace vb::api
