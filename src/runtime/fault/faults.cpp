#include "runtime/fault/faults.hpp"

#include <deque>
#include <mutex>
#include <set>

#include "base/counter.hpp"
#include "mpi-ext.h"
#include "runtime/runtime.hpp"

namespace vb::runtime {
namespace {

constexpr std::chrono::milliseconds time_to_settle{30};

Counter failures_known{Category::runtime, "failed_processes",
                       "Processes that this one knows to have failed."};

struct FaultTable {
  std::mutex mutex;
  Failures failures;
  std::set<Peer> failed;
  std::deque<std::chrono::steady_clock::time_point> due;  // For those that have not settled.
  std::set<std::uint64_t> revoked;
};
FaultTable& fault_table = *new FaultTable;
constinit std::atomic<bool> any_fault{false};

}  // namespace

Failures known_failures() {
  const std::lock_guard lock(fault_table.mutex);
  return fault_table.failures;
}

bool record_failure(Peer peer) {
  const std::lock_guard lock(fault_table.mutex);
  if (!fault_table.failed.insert(peer).second) return false;
  fault_table.failures.peers.push_back(peer);
  fault_table.due.push_back(std::chrono::steady_clock::now() + time_to_settle);
  failures_known.add();
  return any_fault = true;
}

std::optional<std::chrono::steady_clock::time_point> settle_failures() {
  const std::lock_guard lock(fault_table.mutex);
  auto& due = fault_table.due;
  const std::size_t before = fault_table.failures.settled;
  for (; !due.empty() && due.front() <= std::chrono::steady_clock::now(); due.pop_front())
    ++fault_table.failures.settled;
  if (fault_table.failures.settled != before) review_faults_soon();
  return due.empty() ? std::nullopt : std::optional(due.front());
}

bool is_revoked(std::uint64_t context) {
  const std::lock_guard lock(fault_table.mutex);
  return fault_table.revoked.contains(context);
}

bool record_revocation(std::uint64_t context) {
  const std::lock_guard lock(fault_table.mutex);
  any_fault = true;
  return fault_table.revoked.insert(context).second;
}

bool has_faults() { return any_fault; }

void review_faults_soon() {
  for (unsigned index = 0; index <= channel_count(); ++index) channel(index).note_faults();
  wake_service_thread();
}

int error_class_of(netmod::Status status) {
  if (status == netmod::Status::revoked) return MPIX_ERR_REVOKED;
  if (status != netmod::Status::failed) return MPI_ERR_OTHER;
  return tolerates_faults() ? MPIX_ERR_PROC_FAILED : MPI_ERR_PROC_ABORTED;
}

bool is_fault_class(int error_class) {
  return error_class >= MPIX_ERR_PROC_FAILED && error_class <= MPIX_ERR_REVOKED;
}

}  // namespace vb::runtime
