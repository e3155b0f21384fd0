#include "runtime/remote_jobs.hpp"

#include <map>
#include <mutex>

#include "base/error.hpp"

namespace vb::runtime {
namespace {

struct RemoteJobPeer {
  Identity identity;
  std::uint32_t node;
};

struct Table {
  Identity own{};
  std::mutex opening;
  std::atomic<netmod::Netmod*> netmod{nullptr};
  std::mutex mutex;
  std::vector<RemoteJobPeer> remote_job_peers;
  std::map<std::pair<std::uint64_t, std::uint32_t>, std::uint32_t> by_rank, by_node;
};
Table& table = *new Table;

RemoteJobPeer remote_job_peer(Peer peer) {
  const std::lock_guard lock(table.mutex);
  return table.remote_job_peers[peer - job_size()];
}

std::pair<std::uint64_t, std::uint32_t> job_and_rank(Peer peer) {
  if (!in_remote_job(peer)) return {table.own.job, peer};
  const Identity identity = remote_job_peer(peer).identity;
  return {identity.job, identity.rank};
}

}  // namespace

// Not call_once: an exception that passes through the C library's frame there aborts the process.
const Identity& own_identity() {
  if (meets_remote_jobs()) return table.own;
  const std::lock_guard lock(table.opening);
  if (table.netmod == nullptr) {
    table.own = {job_id(), self(), node_of(self())};
    netmod::Netmod* opened =
        netmod::tcp::open(table.own, channel_count() + 1,
                          {admit, [](Peer peer) { return remote_job_peer(peer).identity; },
                           [](netmod::MessageType type) { return dispensable(static_cast<Message>(type)); }})
            .release();
    for (unsigned index = channel_count() + 1; index-- > 0;) {
      const Guard guard = channel(index).guard();
      channel(index).add_for_remote_jobs(*opened);
    }
    table.netmod = opened;
    wake_service_thread();
  }
  return table.own;
}

bool meets_remote_jobs() { return table.netmod != nullptr; }
netmod::Netmod& netmod_for_remote_jobs() { return *table.netmod; }
std::uint32_t node_of_remote_job_peer(Peer peer) { return remote_job_peer(peer).node; }

Peer admit(const Identity& identity) {
  if (identity.job == table.own.job && identity.rank < job_size()) return identity.rank;
  const std::lock_guard lock(table.mutex);
  const auto [entry, added] =
      table.by_rank.try_emplace({identity.job, identity.rank}, table.remote_job_peers.size());
  if (added) {
    if (entry->second == Channel::most_remote_job_peers)
      abort_job("this process has met {} processes of other jobs, which is the limit",
                Channel::most_remote_job_peers);
    const std::uint32_t node =
        table.by_node.try_emplace({identity.job, identity.node}, table.by_node.size()).first->second;
    table.remote_job_peers.push_back({identity, job_size() + node});
  }
  return job_size() + entry->second;
}

bool precedes(Peer a, Peer b) { return job_and_rank(a) < job_and_rank(b); }

std::int32_t name_of(Peer sender, Peer receiver) {
  if (!in_remote_job(sender) && !in_remote_job(receiver)) return static_cast<std::int32_t>(sender);
  const auto [job, rank] = job_and_rank(sender);
  constexpr std::uint32_t above_all_ranks = 1 << 30;
  return static_cast<std::int32_t>((job + rank) % above_all_ranks + above_all_ranks);
}

}  // namespace vb::runtime
