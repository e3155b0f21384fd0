// The processes of other jobs. Each gets a Peer number above those of this job's ranks. That number is valid
// only in this process. Two such processes learn of each other from their cards, in a constructor that both
// call, and neither sends before both have admitted the other. No launcher and no other rank takes part.
#pragma once

#include "netmod/table.hpp"
#include "netmod/tcp/tcp.hpp"
#include "runtime/fault/detector.hpp"
#include "runtime/lifelines.hpp"
#include "runtime/runtime.hpp"

namespace vb::runtime {

using netmod::tcp::Identity;

inline bool in_remote_job(Peer peer) { return peer >= job_size(); }

// All that a process of any job needs to reach this one. The first call opens what other jobs connect to.
// Call these two from an application thread, with no lock held.
const std::string& own_card();
// Returns the Peer number of that process, and assigns one if it is new. For a member of this job it is the
// rank. Zeros may follow the card. Throws if it is malformed. `off_fabric` says that a new process is out of
// the fabric's reach, whatever its card says; that process must be told the same of this one.
Peer admit(std::string_view card, bool off_fabric = false);
// Whether `own_card` has been called.
bool meets_remote_jobs();

// The start of a card. Two processes share memory if they have the same `host`, and otherwise use a fabric if
// they have the same `fabric`, and otherwise TCP. For these two, 0 equals nothing.
struct CardHeader {
  Identity identity;
  Lifelines::Address lifeline;
  DetectorAddress detector;
  std::uint64_t host, fabric;
  std::uint32_t local_size, fabric_size;  // Of the two netmods' addresses, which follow.
};

// Never 0, the same in all processes, and almost surely different for any two.
std::uint64_t unique_name_of(Peer peer);
// An order on which all processes agree.
bool precedes(Peer a, Peer b);
// The number by which the receiver knows the sender in a message, one of the two being this process.
std::int32_t name_of(Peer sender, Peer receiver);

// These two are for the members of a communicator that spans jobs, all of whose cards have been admitted.
// Gives each a number, equal for those that share memory. All members get the same result.
std::vector<std::uint64_t> node_keys(std::span<const Peer> members);
// Whether `rdma_netmod` reaches them all.
bool prepare_rdma(std::span<const Peer> members);

// Two jobs may have the same kind of fabric and yet be on separate ones, so their leaders try it before they
// use it. `probe_fabric` is Netmod::probe, and true for a peer that needs no probe.
bool probe_fabric(Peer peer);
void take_off_fabric(Peer peer);
bool is_off_fabric(Peer peer);

// While the result lasts, that process counts as connected, though no communicator has it yet.
std::shared_ptr<const Peer> begin_joining(Peer peer);
bool is_joining(Peer peer);

// The rest is for the runtime, and takes peers of other jobs.
netmod::Netmod& netmod_for_remote_job(Peer peer);
std::string reason_for_remote_job(const netmod::Netmod& chosen);
// An address from a card, for the role `node` or `fabric`. It also knows the admitted ranks of this job.
std::string address_from_card(Peer peer, netmod::Role role);
std::uint32_t rank_in_remote_job(Peer peer);
// From then on the channels hear of that process's end.
void watch_remote_job_peer(Peer peer);
// The same, and it waits until they would also hear of its death.
void await_lifeline(Peer peer);
// Tells other jobs whether it would now be a fault for this process to end.
void set_in_use_for_remote_jobs(bool in_use);
// Makes them see this process as ended. The service thread must have stopped.
void leave_remote_jobs();

}  // namespace vb::runtime
