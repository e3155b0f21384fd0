// What becomes of the job when something fails in the background. Netmods and protocols only report.
#pragma once

#include "netmod/netmod.hpp"

namespace vb::runtime {

// Returns only if the job goes on. It runs with a channel's lock held, and may be asked again about one peer.
using FailurePolicy = void (*)(const netmod::Failure& failure) noexcept;

// Ends the job, unless the peer belongs to another job and no communicator has it.
void end_job_if_peer_matters(const netmod::Failure& failure) noexcept;

// Inside a catch block: ends the job. An exception cannot leave a poll or a wait, because a message may be
// half handled, and operations in progress point into the caller's stack.
[[noreturn, gnu::cold]] void abort_for_exception() noexcept;

}  // namespace vb::runtime
