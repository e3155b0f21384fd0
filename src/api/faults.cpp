// User-level failure mitigation.
#include "pt2pt/faults.hpp"

#include "api/communicators.hpp"
#include "api/requests.hpp"
#include "coll/recovery.hpp"
#include "runtime/fault/faults.hpp"

#include <climits>

namespace vb::api {
namespace {

void comm_revoke(comm::Comm& comm) { pt2pt::revoke(comm); }

void comm_is_revoked(comm::Comm& comm, int& flag) {
  // Whoever sees the flag must see the errors too, so this waits for the channel's review.
  const auto is_revoked = [&] { return comm.fault == netmod::Status::revoked; };
  flag = runtime::test(*comm.channel, is_revoked) ? 1 : 0;
}

void comm_shrink(comm::Comm& comm, MPI_Comm& handle) {
  hand_out(handle, nullptr, [&] {
    const auto [made, request] = coll::start_shrink(comm);
    wait_for(*request);
    return made;
  });
}

void comm_ishrink(comm::Comm& comm, MPI_Comm& handle, MPI_Request& request_handle) {
  hand_out(handle, nullptr, [&] {
    const auto [made, request] = coll::start_shrink(comm);
    request_handle = issue(*request);
    return made;
  });
}

void comm_agree(comm::Comm& comm, int& flag) { wait_for(coll::start_agreement(comm, flag)); }
void comm_iagree(comm::Comm& comm, int& flag, MPI_Request& request) {
  request = issue(coll::start_agreement(comm, flag));
}

std::vector<comm::Peer> failed_in(const comm::Comm& comm) {
  return pt2pt::failed_members(comm, runtime::known_failures().peers);
}

void comm_get_failed(comm::Comm& comm, MPI_Group& group) {
  group = grant(*comm.group->derive(failed_in(comm)));
}

void comm_ack_failed(comm::Comm& comm, int most, int& acknowledged) {
  if (most < 0) throw_mpi_error(MPI_ERR_ARG, "num_to_ack is {}; it must be 0 or more", most);
  const int wanted = std::min(most, static_cast<int>(failed_in(comm).size()));
  for (int before = comm.acknowledged;
       before < wanted && !comm.acknowledged.compare_exchange_weak(before, wanted);)
    continue;
  acknowledged = comm.acknowledged;
}

void comm_failure_ack(comm::Comm& comm) {
  int count = 0;
  comm_ack_failed(comm, INT_MAX, count);
}

void comm_failure_get_acked(comm::Comm& comm, MPI_Group& group) {
  const int count = comm.acknowledged;
  std::vector<comm::Peer> failed = failed_in(comm);
  failed.resize(count);
  group = grant(*comm.group->derive(std::move(failed)));
}

}  // namespace
}  // namespace vb::api

#include "entries/faults.inc"
