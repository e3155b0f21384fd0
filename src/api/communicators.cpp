// Asking about communicators, setting their hints, and freeing them.
#include "api/communicators.hpp"

#include <algorithm>

#include "coll/construct.hpp"
#include "coll/recovery.hpp"
#include "comm/attributes.hpp"
#include "pt2pt/quiesce.hpp"
#include "runtime/fault/faults.hpp"

namespace vb::api {
namespace {

using comm::Comm;

void comm_rank(const Comm& comm, int& rank) { rank = comm.rank; }
void comm_size(const Comm& comm, int& size) { size = comm.size(); }
void comm_group(const Comm& comm, MPI_Group& group) { group = grant(*comm.group); }
void comm_test_inter(const Comm& comm, int& flag) { flag = comm.inter() ? 1 : 0; }
void comm_remote_size(Comm& comm, int& size) { size = intercomm(comm).peers->size(); }
void comm_remote_group(Comm& comm, MPI_Group& group) { group = grant(*intercomm(comm).peers); }
void comm_set_info(Comm& comm, const comm::Info* info) { set_hints(comm, info); }
void comm_get_info(Comm& comm, MPI_Info& info) { info = grant(*hints_of(comm)); }

void comm_compare(const Comm& first, const Comm& second, int& result) {
  static_assert(MPI_IDENT < MPI_CONGRUENT && MPI_CONGRUENT < MPI_SIMILAR && MPI_SIMILAR < MPI_UNEQUAL);
  result = std::max<int>({&first == &second ? MPI_IDENT : MPI_CONGRUENT, compare(*first.group, *second.group),
                          compare(*first.peers, *second.peers)});
}

// Runs the delete callbacks.
Comm& wind_up(MPI_Comm handle) {
  auto& comm = object<Comm>(handle, "comm");
  if (comm.predefined())
    throw_mpi_error(MPI_ERR_COMM,
                    "MPI_COMM_WORLD and MPI_COMM_SELF cannot be freed; leave them to MPI_Finalize");
  if (!comm.granted()) reject_handle(Kind::comm, handle, "comm");
  comm::delete_attributes(comm);
  return comm;
}

void comm_free(MPI_Comm& handle) {
  wind_up(handle);
  revoke<Comm>(handle, "comm");
}

void comm_disconnect(MPI_Comm& handle) {
  Comm& comm = wind_up(handle);
  pt2pt::quiesce(comm);
  if (runtime::tolerates_faults()) {
    coll::meet_survivors(comm);
    return revoke<Comm>(handle, "comm");
  }
  coll::meet(comm);
  if (comm.group->has_remote_job_peers() || comm.peers->has_remote_job_peers()) {
    // A process may die as soon as it has returned, so none returns until all have stopped counting the
    // others as connected.
    comm.connects = false;
    coll::meet_or_lose(comm);
  }
  revoke<Comm>(handle, "comm");
}

}  // namespace
}  // namespace vb::api

#include "entries/communicators.inc"
