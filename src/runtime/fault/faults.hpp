// What this process knows of failed processes and revoked communicators. Any thread may call these, with any
// lock held.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <vector>

#include "netmod/netmod.hpp"

namespace vb::runtime {

using netmod::Peer;

inline constinit std::atomic<bool> faults_tolerated{false};
// Whether the job goes on when a process dies.
inline bool tolerates_faults() { return faults_tolerated.load(std::memory_order_relaxed); }

// A failure is listed at once, and settles a little later. Only then do the channels end the operations that
// depend on that process, so a call that it had finished before it died can still finish here.
struct Failures {
  std::vector<Peer> peers;  // In the order in which they became known.
  std::size_t settled = 0;  // How many of the first ones.
};
Failures known_failures();
// Returns false if it was listed already.
bool record_failure(Peer peer);
// For the detector's thread. It returns when the next one is due.
std::optional<std::chrono::steady_clock::time_point> settle_failures();

bool is_revoked(std::uint64_t context);
// Returns false if it was revoked already.
bool record_revocation(std::uint64_t context);
// Whether there has been any failure or revocation.
bool has_faults();
// Has every channel compare its communicators with these tables, on the service thread.
void review_faults_soon();

// The MPI error class of an operation that has ended with that status.
int error_class_of(netmod::Status status);
bool is_fault_class(int error_class);
inline constexpr const char* revoked_text = "the communicator is revoked; make another with MPIX_Comm_shrink";
// It grows whenever a request may have got one of those classes.
inline constinit std::atomic<std::uint32_t> requests_hit{0};

}  // namespace vb::runtime
