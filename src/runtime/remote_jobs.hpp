// The processes of other jobs. Each gets a Peer number after this job's, which means nothing anywhere else.
#pragma once

#include "netmod/tcp/tcp.hpp"
#include "runtime/runtime.hpp"

namespace vb::runtime {

using netmod::tcp::Identity;

inline bool in_remote_job(Peer peer) { return peer >= job_size(); }

// The first call lets remote-job peers reach this process. From an application's thread, with no lock held.
const Identity& own_identity();
bool meets_remote_jobs();
// Gives a member of this job its ordinary number.
Peer admit(const Identity& identity);

// An order on which all processes agree.
bool precedes(Peer a, Peer b);
// The number by which the receiver knows the sender in a message, one of the two being this process.
std::int32_t name_of(Peer sender, Peer receiver);

std::uint32_t node_of_remote_job_peer(Peer peer);
netmod::Netmod& netmod_for_remote_jobs();

}  // namespace vb::runtime
