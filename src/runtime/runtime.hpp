// This process's place in the job: launcher, nodes, netmods, channels and the service thread.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/channel.hpp"

namespace vb::runtime {

// MPI_Init and each session hold the runtime. The first `acquire` starts it, which is collective over the
// job, and throws if the process cannot start; `threads` turns the locks on for good. Unless it `waits`, a
// thread does the collective part, and the first call of `channel` waits for that and throws its errors.
void acquire(bool threads, bool waits);
// With `together`, it enters the closing fence: the barrier over the whole job that a process passes once
// before it exits. A process that never passes `together` enters it at exit.
void release(bool together);
bool running();
// Whether the next `release` is the last.
bool last_holder();
// Whether this process has passed the closing fence, after which any rank of the job may have exited.
bool past_closing_fence();

// These are valid once `acquire` has returned.

Peer self();
std::uint32_t job_size();
int app_number();
// The application's channels are 1 to channel_count(). Ranks may differ in their count. It is 0 until the
// runtime has started.
unsigned channel_count();
Channel& channel(unsigned index);
inline Channel& service_channel() { return channel(Channel::service_index); }
// How many ranks of the job this host has; 1 until the runtime has started.
std::size_t ranks_on_host();

// The rest needs a runtime that has started.

// Random, and the same on all ranks. It may ask the launcher.
std::uint64_t job_id();
// The rate of rank 0's ports in megabits a second, and so the same on all ranks; 0 if that is not known.
std::uint32_t job_megabits();
// Whether rank 0's machine has a GPU, and so the same on all ranks too.
bool job_has_gpus();
class Launcher;
void with_launcher(const std::function<void(Launcher&)>& use);
// Equal for ranks of this job that share memory, and below job_size(). For other jobs see `node_keys`.
std::uint32_t node_of(Peer peer);
// This rank's index among the job's ranks on this host.
std::uint32_t rank_on_host();
// Whether this host has more ranks than cores. Hosts may differ.
bool oversubscribed();

// Makes the service thread look at its channel now, for work that an application's thread has started there.
void wake_service_thread();

// The netmod that carries messages to `peer`.
netmod::Netmod& netmod_for(Peer peer);
std::string reason_for_route(Peer peer, const netmod::Netmod& chosen);
// The netmod whose RDMA reaches every rank, this one too: the fallback if it is open, and otherwise the
// fabric's. Null in a job on one node, until it meets another job on another node.
netmod::Netmod* rdma_netmod();

}  // namespace vb::runtime
