#include "comm/comm.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_set>

#include "runtime/fault/faults.hpp"
#include "runtime/hooks.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::comm {
namespace {

constinit std::atomic<std::uint64_t> ending_count{0};
constinit std::atomic<int> constructions_under_way{0};

constinit std::mutex living_mutex;  // Also guards each communicator's `ended_`.
std::unordered_set<Comm*>& living() {
  static auto& all = *new std::unordered_set<Comm*>;  // Communicators may die during exit.
  return all;
}

[[maybe_unused]] const auto connected = runtime::hooks.is_connected = [](Peer peer) {
  // This comes first, because the joining ends only after its communicator has been made.
  if (runtime::is_joining(peer)) return true;
  const std::lock_guard lock(living_mutex);
  return std::ranges::any_of(living(),
                             [peer](const Comm* comm) { return comm->connects && comm->has_member(peer); });
};

}  // namespace

ContextId allocate_context() {
  if (runtime::meets_remote_jobs())
    return drawn | netmod::tcp::random_number() % (drawn / traffic_kinds) * traffic_kinds;
  static constinit std::atomic<ContextId> count{self_context / traffic_kinds + 1};
  const ContextId serial = count.fetch_add(1, std::memory_order_relaxed);
  return (serial * runtime::job_size() + runtime::self()) * traffic_kinds;
}

Comm::Comm(ContextId context, runtime::Channel& channel, Ref<Group> group, Ref<Group> remote,
           Handle predefined)
    : ErrorScope(object_kind, predefined),
      context(context),
      channel(&channel),
      group(std::move(group)),
      peers(remote ? std::move(remote) : this->group),
      rank(this->group->rank_of(runtime::self())),
      quick_peers(peers->size()),
      session(this->group->session) {
  has_only_host_buffers = session && session->has_only_host_buffers;
  const std::lock_guard lock(living_mutex);
  living().insert(this);
  catch_up_with_faults();
}

void Comm::become(ContextId agreed, runtime::Channel& on, Ref<Group> members, Ref<Group> remote) {
  const std::lock_guard lock(living_mutex);
  context = agreed;
  channel = &on;
  peers = remote ? std::move(remote) : members;
  group = std::move(members);
  rank = group->rank_of(runtime::self());
  quick_peers = peers->size();
  fault = netmod::Status::ok;
  failed_sources = 0;
  catch_up_with_faults();
}

bool Comm::is_revoked() const { return runtime::is_revoked(context) || runtime::is_revoked(revoked_with); }

void Comm::note_fault(netmod::Status cause) {
  if (cause == netmod::Status::revoked) {
    fault = cause;
    quick_peers = 0;
  } else if (auto none = netmod::Status::ok; cause == netmod::Status::failed && runtime::tolerates_faults()) {
    fault.compare_exchange_strong(none, cause);
  }
}

bool Comm::has_known_fault() const {
  const auto is_member = [this](Peer peer) { return has_member(peer); };
  return runtime::has_faults() &&
         (is_revoked() || std::ranges::any_of(runtime::known_failures().peers, is_member));
}

void Comm::catch_up_with_faults() const {
  if (has_known_fault()) runtime::review_faults_soon();
}

void Comm::for_each(const std::function<void(Comm&)>& visit) {
  const std::lock_guard lock(living_mutex);
  for (Comm* comm : living()) visit(*comm);
}

Comm::~Comm() {
  const std::lock_guard lock(living_mutex);
  living().erase(this);
  ++ending_count;
}

Construction::Construction() { ++constructions_under_way; }

Construction::~Construction() {
  --constructions_under_way;
  ++ending_count;
}

void Comm::mark_ended(const Selection& selected) {
  const std::lock_guard lock(living_mutex);
  for (Comm* comm : living()) comm->ended_ |= selected(*comm);
  ++ending_count;
}

void Comm::mark_ended() {
  const std::lock_guard lock(living_mutex);
  ended_ = true;
  ++ending_count;
}

bool Comm::has_ended(ContextId context) {
  // A context id that no communicator has is either gone or still to come. The count of constructions is read
  // first, because a constructor makes its communicator before it lowers that count. MPI_COMM_WORLD is an
  // exception: a process that has used only sessions may yet call MPI_Init.
  bool ended = constructions_under_way == 0 && context != world_context;
  with_context(context, [&](const Comm& comm) { ended = comm.ended_; });
  return ended;
}

std::uint64_t Comm::endings() { return ending_count; }

void Comm::with_context(ContextId context, const std::function<void(Comm&)>& visit) {
  const std::lock_guard lock(living_mutex);
  for (Comm* comm : living()) {
    if (comm->context == context) return visit(*comm);
  }
}

}  // namespace vb::comm
