// The failure detector: overlay.hpp's protocol over TCP, on a thread of its own. So it does not depend on the
// netmods, and neither the application nor a long handler can delay a heartbeat.
#pragma once

#include <span>

#include "netmod/tcp/socket.hpp"
#include "runtime/fault/faults.hpp"
#include "runtime/fault/overlay.hpp"

namespace vb::runtime {

class Directory;

// All zeros for a process that has no detector.
struct DetectorAddress {
  netmod::tcp::SocketAddress place;
  std::uint64_t secret;
  std::uint64_t pid, incarnation;  // The second tells the process from any other with that pid.
};

// What the setting says. `tolerates_faults` becomes true only with the detector.
bool wants_fault_tolerance();

// These two are steps of the start, and do nothing unless fault tolerance is on. A fence must lie between
// them, and the second is collective over the job.
void publish_detector(Directory& directory);
void start_detector(Directory& directory, std::span<const Peer> neighbours);
// For the orderly end of the process.
void stop_detector();
DetectorAddress detector_address();

// The rest needs `tolerates_faults`. Any thread may call it, with any lock held.

void watch_remote_process(Peer peer, ProcessName name, const DetectorAddress& address);
// A netmod cannot reach that process. Unless it turns out to be dead, one of the two will have to go.
void suspect(Peer peer, std::string reason);
// Makes sure that it is dead, and that all know.
void expel(Peer peer);
// `spans_jobs` says whether the context id is unique beyond this job.
void spread_revocation(std::uint64_t context, bool spans_jobs);
// Ends this process as a failure, after what the calls above have asked for.
[[noreturn]] void leave_as_failed(const std::string& reason);

}  // namespace vb::runtime
