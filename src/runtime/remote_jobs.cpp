#include "runtime/remote_jobs.hpp"

#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "base/error.hpp"
#include "base/shared_memory.hpp"
#include "runtime/netmods.hpp"
#include "runtime/progress.hpp"
#include "runtime/service.hpp"

namespace vb::runtime {
namespace {

struct KnownProcess {
  CardHeader card{};
  std::string local_address, fabric_address;  // Empty unless this process can use them.
  bool off_fabric = false;
};

struct Table {
  // These are set once, before `is_open`.
  CardHeader own{};
  std::string own_card;
  netmod::Netmod *tcp = nullptr, *fabric = nullptr;
  std::unique_ptr<Lifelines> lifelines;
  std::atomic<bool> is_open{false};

  std::mutex opening;
  std::set<const netmod::Netmod*> polled;  // Guarded by `opening`.

  std::mutex mutex;
  // It has this job's ranks too, if they have been in a communicator that spans jobs.
  std::unordered_map<Peer, KnownProcess> known;
  std::map<std::pair<std::uint64_t, std::uint32_t>, Peer> by_name;  // Only those of other jobs.
  std::vector<std::weak_ptr<const Peer>> joining;
};
Table& table = *new Table;

CardHeader card_of(Peer peer) {
  const std::lock_guard lock(table.mutex);
  return table.known.at(peer).card;
}

std::pair<std::uint64_t, std::uint32_t> job_and_rank(Peer peer) {
  if (!in_remote_job(peer)) return {table.own.identity.job, peer};
  const Identity identity = card_of(peer).identity;
  return {identity.job, identity.rank};
}

std::optional<Peer> peer_named(Lifelines::Name name) {
  const std::lock_guard lock(table.mutex);
  const auto found = table.by_name.find({name.job, name.rank});
  return found != table.by_name.end() ? std::optional(found->second) : std::nullopt;
}

// Enters the process, unless it is known.
Peer enter(KnownProcess process) {
  const Identity& identity = process.card.identity;
  const std::lock_guard lock(table.mutex);
  Peer peer = identity.rank;
  if (identity.job != table.own.identity.job || identity.rank >= job_size()) {
    if (table.by_name.size() == Channel::most_remote_job_peers)
      abort_job("this process has met {} processes of other jobs, which is the limit", table.by_name.size());
    peer = table.by_name.try_emplace({identity.job, identity.rank}, job_size() + table.by_name.size())
               .first->second;
  }
  table.known.try_emplace(peer, std::move(process));
  return peer;
}

bool shares_host(const CardHeader& other) { return other.host != 0 && other.host == table.own.host; }
bool shares_fabric(const CardHeader& other) { return other.fabric != 0 && other.fabric == table.own.fabric; }

// A netmod that was opened for other jobs is polled only once a process needs it.
void start_polling(netmod::Netmod& netmod) {
  const std::lock_guard lock(table.opening);
  if (!table.polled.insert(&netmod).second) return;
  const bool is_fabric = &netmod == table.fabric;
  for (unsigned index = 0; index <= channel_count(); ++index) {
    const Guard guard = channel(index).guard();
    channel(index).start_polling(netmod, is_fabric);
  }
  if (is_fabric) job_netmods().use_late_fabric();
  wake_service_thread();
}

// Channel 0 of the TCP netmod accepts the connections of all, and so comes last.
void open_contexts(netmod::Netmod& netmod, bool service_first) {
  for (unsigned step = 0; step <= channel_count(); ++step) {
    Channel& each = channel(service_first ? step : channel_count() - step);
    const Guard guard = each.guard();
    each.add_dormant(netmod);
  }
  add_service(netmod.service_descriptor(), [&netmod] { netmod.serve(); });
}

void open_for_remote_jobs() {
  Netmods& netmods = job_netmods();
  CardHeader& own = table.own;
  own.identity = {job_id(), self(), node_of(self())};
  auto lifelines = std::make_unique<Lifelines>(
      Lifelines::Name{own.identity.job, self()},
      Lifelines::Callbacks{peer_named, [](Peer peer, bool has_died) {
                             for (unsigned index = 0; index <= channel_count(); ++index)
                               channel(index).note_end(peer, has_died);
                           }});
  table.tcp =
      netmod::tcp::open(own.identity, channel_count() + 1,
                        {[](const Identity& identity) { return enter({{identity}}); },
                         [](Peer peer) { return card_of(peer).identity; },
                         [](netmod::MessageType type) { return dispensable(static_cast<Message>(type)); }})
          .release();
  open_contexts(*table.tcp, false);
  table.lifelines = std::move(lifelines);
  add_service(table.lifelines->descriptor(), [] { table.lifelines->serve(); });

  table.polled = {netmods.local.get(), netmods.fabric.get()};
  table.fabric = netmods.fabric_for_remote_jobs([](netmod::Netmod& late) { open_contexts(late, true); });
  const std::string local = netmods.local->address();
  const std::string fabric = table.fabric != nullptr ? table.fabric->address() : "";
  own.lifeline = table.lifelines->address();
  own.detector = detector_address();
  own.host = netmods.host_key();
  own.fabric = table.fabric != nullptr ? std::hash<std::string>{}(table.fabric->compatibility()) | 1 : 0;
  own.local_size = local.size();
  own.fabric_size = fabric.size();
  table.own_card = std::string(reinterpret_cast<const char*>(&own), sizeof own) + local + fabric;
}

}  // namespace

// Not call_once: an exception that passes through the C library's frame there aborts the process.
const std::string& own_card() {
  if (meets_remote_jobs()) return table.own_card;
  const std::lock_guard lock(table.opening);
  if (!meets_remote_jobs()) open_for_remote_jobs();
  table.is_open = true;
  return table.own_card;
}

bool meets_remote_jobs() { return table.is_open; }

Peer admit(std::string_view card, bool off_fabric) {
  auto header = card.size() >= sizeof(CardHeader) ? load<CardHeader>(card.data()) : CardHeader{};
  if (card.size() < sizeof header + header.local_size + header.fabric_size)
    throw_setup_error("the other job has sent a malformed address; link both to the same Verbena");
  own_card();
  off_fabric &= header.identity.job != table.own.identity.job;
  if (off_fabric) header.fabric = 0;
  const std::string_view local = card.substr(sizeof header, shares_host(header) ? header.local_size : 0);
  const std::string_view fabric =
      card.substr(sizeof header + header.local_size, shares_fabric(header) ? header.fabric_size : 0);
  const Peer peer = enter({header, std::string(local), std::string(fabric), off_fabric});
  if (!in_remote_job(peer)) return peer;
  if (tolerates_faults())
    watch_remote_process(peer, {header.identity.job, header.identity.rank}, header.detector);
  if (shares_host(header)) job_netmods().local->meet(peer, local);
  // A window's atomics take the fabric even on a node.
  if (shares_fabric(header)) table.fabric->meet(peer, fabric);
  start_polling(netmod_for_remote_job(peer));
  return peer;
}

std::uint64_t unique_name_of(Peer peer) {
  // Asking for the job's id may take the launcher, and only the names of a job that tolerates faults are
  // compared.
  if (!tolerates_faults()) return 1;
  const auto [job, rank] = in_remote_job(peer) ? job_and_rank(peer) : std::pair(job_id(), peer);
  return (job + rank) | std::uint64_t{1} << 63;
}

bool precedes(Peer a, Peer b) { return job_and_rank(a) < job_and_rank(b); }

std::int32_t name_of(Peer sender, Peer receiver) {
  if (!in_remote_job(sender) && !in_remote_job(receiver)) return static_cast<std::int32_t>(sender);
  const auto [job, rank] = job_and_rank(sender);
  constexpr std::uint32_t above_all_ranks = 1 << 30;
  return static_cast<std::int32_t>((job + rank) % above_all_ranks + above_all_ranks);
}

// A launcher may count one host as several nodes, between which that job does not use shared memory. The
// members on such a host stay apart by job and node.
std::vector<std::uint64_t> node_keys(std::span<const Peer> members) {
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint32_t> nodes;  // By host and job.
  std::set<std::uint64_t> divided{0};
  for (const Peer member : members) {
    const CardHeader card = card_of(member);
    if (nodes.try_emplace({card.host, card.identity.job}, card.identity.node).first->second !=
        card.identity.node)
      divided.insert(card.host);
  }
  std::vector<std::uint64_t> keys;
  for (const Peer member : members) {
    const CardHeader card = card_of(member);
    keys.push_back(divided.contains(card.host) ? card.identity.job + card.identity.node : card.host);
  }
  return keys;
}

bool prepare_rdma(std::span<const Peer> members) {
  if (!std::ranges::all_of(members, shares_fabric, card_of)) return false;
  start_polling(*table.fabric);
  return rdma_netmod() == table.fabric;
}

bool probe_fabric(Peer peer) {
  return !in_remote_job(peer) || &netmod_for_remote_job(peer) != table.fabric || table.fabric->probe(peer);
}

void take_off_fabric(Peer peer) {
  start_polling(*table.tcp);
  const std::lock_guard lock(table.mutex);
  KnownProcess& process = table.known.at(peer);
  process.card.fabric = 0;
  process.off_fabric = true;
}

bool is_off_fabric(Peer peer) {
  const std::lock_guard lock(table.mutex);
  return in_remote_job(peer) && table.known.at(peer).off_fabric;
}

std::shared_ptr<const Peer> begin_joining(Peer peer) {
  auto held = std::make_shared<const Peer>(peer);
  const std::lock_guard lock(table.mutex);
  std::erase_if(table.joining, [](const auto& each) { return each.expired(); });
  table.joining.push_back(held);
  return held;
}

bool is_joining(Peer peer) {
  const std::lock_guard lock(table.mutex);
  return std::ranges::any_of(table.joining, [peer](const auto& each) {
    const auto held = each.lock();
    return held && *held == peer;
  });
}

netmod::Netmod& netmod_for_remote_job(Peer peer) {
  const CardHeader card = card_of(peer);
  return shares_host(card) ? *job_netmods().local : shares_fabric(card) ? *table.fabric : *table.tcp;
}

std::string reason_for_remote_job(const netmod::Netmod& chosen) {
  return fmt::format("it belongs to another job {}", &chosen == table.tcp
                                                         ? "that shares no memory and no fabric"
                                                     : &chosen == table.fabric ? "on another node"
                                                                               : "on this node");
}

std::string address_from_card(Peer peer, netmod::Role role) {
  const std::lock_guard lock(table.mutex);
  const KnownProcess& process = table.known.at(peer);
  return role == netmod::Role::fabric ? process.fabric_address : process.local_address;
}

std::uint32_t rank_in_remote_job(Peer peer) { return card_of(peer).identity.rank; }

// The TCP netmod sees a peer's end by itself. Shared memory has no timeout to fall back on.
void watch_remote_job_peer(Peer peer) {
  const CardHeader card = card_of(peer);
  if (shares_host(card) || shares_fabric(card))
    table.lifelines->watch(peer, card.lifeline, shares_host(card));
}

void await_lifeline(Peer peer) {
  if (&netmod_for_remote_job(peer) == table.tcp) return;
  table.lifelines->watch(peer, card_of(peer).lifeline, true);
  wait_until(channel(1), [peer] { return !table.lifelines->is_connecting(peer); });
}

void set_in_use_for_remote_jobs(bool in_use) {
  if (meets_remote_jobs()) table.lifelines->set_in_use(in_use);
}

void leave_remote_jobs() {
  if (!meets_remote_jobs()) return;
  SharedMemory::stop_answering();
  table.lifelines->close();
  table.tcp->close();
}

}  // namespace vb::runtime
