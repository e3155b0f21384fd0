// What failures and revocations do to communicators and their messages.
//
// A member's failure cancels a communicator's collectives and constructors on every survivor, so none of them
// depends on what another does after an error. Its point-to-point calls go on, except those with the failed
// process. A revocation cancels everything.
#pragma once

#include <span>

#include "comm/comm.hpp"
#include "runtime/task.hpp"

namespace vb::pt2pt {

// Those of `failed` that are members of either group, in the same order.
std::vector<comm::Peer> failed_members(const comm::Comm& comm, std::span<const comm::Peer> failed);
// MPIX_Comm_revoke. Call it with no lock held.
void revoke(comm::Comm& comm);
// Throws if a probe is to fail. It needs the guard.
void check_probe(const comm::Comm& comm, int source, bool has_found);
// Runs a task to its end and ignores its error. It does not wait for messages from a process of another job
// that has ended, even if that end is no failure of this job.
void run_task_despite_losses(runtime::Channel& channel, runtime::Task task);
// The cause and the remedy for one of the three classes.
std::string explain_fault(int error_class);

}  // namespace vb::pt2pt
