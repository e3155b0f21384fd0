// The processes of other jobs. Each gets a Peer number above those of this job's ranks. That number is valid
// only in this process.
#pragma once

#include "netmod/tcp/tcp.hpp"
#include "runtime/runtime.hpp"

namespace vb::runtime {

using netmod::tcp::Identity;

inline bool in_remote_job(Peer peer) { return peer >= job_size(); }

// The first call opens the TCP netmod, so that other jobs can reach this process. Call it from an application
// thread, with no lock held.
const Identity& own_identity();
// Whether the TCP netmod has been opened.
bool meets_remote_jobs();
// Returns the Peer number of that process, and assigns one if it is new. For a member of this job it is the
// rank.
Peer admit(const Identity& identity);

// An order on which all processes agree.
bool precedes(Peer a, Peer b);
// The number by which the receiver knows the sender in a message, one of the two being this process.
std::int32_t name_of(Peer sender, Peer receiver);

std::uint32_t node_of_remote_job_peer(Peer peer);
netmod::Netmod& netmod_for_remote_jobs();

}  // namespace vb::runtime
