#include "coll/team.hpp"

#include "base/error.hpp"
#include "mpi_types.h"
#include "runtime/remote_jobs.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll {

void Call::report_mismatch() {
  throw_mpi_error(
      MPI_ERR_TRUNCATE,
      "the ranks disagree about the amount of data; pass counts and datatypes that give the same size on "
      "each");
}

void Exchange::send_to_process(netmod::Peer peer, const Buffer& data) {
  forward(channel.vc(peer), team_.envelope(runtime::name_of(runtime::self(), peer)), data);
}

void Exchange::receive_from_process(netmod::Peer peer, const Buffer& data) {
  expected_ += data.size;
  Batch::receive(team_.envelope(runtime::name_of(peer, runtime::self())), data, peer);
}

void Team::copy_on_device(const Buffer& from, const Buffer& to) const {
  // Data in place may have been described in two ways.
  if (from.single_run() != nullptr && from.single_run() == to.slice(0, from.size).single_run()) return;
  try {
    dtype::copy(call->located(from), call->located(to));
  } catch (const memory::DeviceError&) {
    call->status = netmod::Status::device_failed;
  }
}

}  // namespace vb::coll
