#include "runtime/strangers.hpp"

#include <map>
#include <mutex>

#include "base/error.hpp"

namespace vb::runtime {
namespace {

struct Stranger {
  Identity identity;
  std::uint32_t node;
};

struct Table {
  Identity own{};
  std::mutex opening;
  std::atomic<netmod::Netmod*> netmod{nullptr};
  std::mutex mutex;
  std::vector<Stranger> strangers;
  std::map<std::pair<std::uint64_t, std::uint32_t>, std::uint32_t> by_rank, by_node;
};
Table& table = *new Table;

Stranger stranger(Peer peer) {
  const std::lock_guard lock(table.mutex);
  return table.strangers[peer - job_size()];
}

std::pair<std::uint64_t, std::uint32_t> job_and_rank(Peer peer) {
  if (!is_stranger(peer)) return {table.own.job, peer};
  const Identity identity = stranger(peer).identity;
  return {identity.job, identity.rank};
}

void lost(Peer peer) {
  if (!running() || !is_connected(peer)) return;
  abort_job(
      "rank {} of a connected job has ended or cannot be reached; see that job's output, and "
      "VERBENA_TCP_INTERFACE",
      stranger(peer).identity.rank);
}

}  // namespace

// Not call_once: an exception that passes through the C library's frame there aborts the process.
const Identity& own_identity() {
  if (meets_strangers()) return table.own;
  const std::lock_guard lock(table.opening);
  if (table.netmod == nullptr) {
    table.own = {job_id(), self(), node_of(self())};
    netmod::Netmod* opened =
        netmod::tcp::open(table.own, channel_count() + 1,
                          {admit, [](Peer peer) { return stranger(peer).identity; }, lost,
                           [](netmod::MessageType type) { return dispensable(static_cast<Message>(type)); }})
            .release();
    for (unsigned index = channel_count() + 1; index-- > 0;) {
      const Guard guard = channel(index).guard();
      channel(index).add_for_strangers(*opened);
    }
    table.netmod = opened;
    wake_service_thread();
  }
  return table.own;
}

bool meets_strangers() { return table.netmod != nullptr; }
netmod::Netmod& netmod_of_strangers() { return *table.netmod; }
std::uint32_t node_of_stranger(Peer peer) { return stranger(peer).node; }

Peer admit(const Identity& identity) {
  if (identity.job == table.own.job && identity.rank < job_size()) return identity.rank;
  const std::lock_guard lock(table.mutex);
  const auto [entry, added] =
      table.by_rank.try_emplace({identity.job, identity.rank}, table.strangers.size());
  if (added) {
    if (entry->second == Channel::most_strangers)
      abort_job("this process has met {} processes of other jobs, which is the limit", Channel::most_strangers);
    const std::uint32_t node =
        table.by_node.try_emplace({identity.job, identity.node}, table.by_node.size()).first->second;
    table.strangers.push_back({identity, job_size() + node});
  }
  return job_size() + entry->second;
}

bool precedes(Peer a, Peer b) { return job_and_rank(a) < job_and_rank(b); }

std::int32_t name_of(Peer sender, Peer receiver) {
  if (!is_stranger(sender) && !is_stranger(receiver)) return static_cast<std::int32_t>(sender);
  const auto [job, rank] = job_and_rank(sender);
  constexpr std::uint32_t above_all_ranks = 1 << 30;
  return static_cast<std::int32_t>((job + rank) % above_all_ranks + above_all_ranks);
}

}  // namespace vb::runtime
