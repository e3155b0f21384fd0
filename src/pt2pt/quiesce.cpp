#include "pt2pt/quiesce.hpp"

#include <list>
#include <map>
#include <mutex>

#include "pt2pt/transfer.hpp"
#include "runtime/remote_jobs.hpp"
#include "runtime/runtime.hpp"

namespace vb::pt2pt {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using comm::Comm;
using comm::ContextId;
using runtime::Message;
using runtime::Peer;

// Most transfers finish within this time, and then cost no query and no new connection.
constexpr auto query_interval = 100ms;

struct End {
  ContextId context;
  std::uint64_t unused = 0;
};

// The queries that this process has sent about one communicator.
struct Queries {
  struct Partner {
    bool replied = false;
    std::optional<Clock::time_point> exited;
  };
  std::map<Peer, Partner> partners;
  std::optional<bool> all_ended;  // Worked out once in each round, for the wildcard receives.
};

// Guarded by the channel.
struct ChannelQueries {
  static ChannelQueries& of(const Channel& channel) {
    static auto& all = *new std::array<ChannelQueries, max_channels>;
    return all[channel.index];
  }
  std::map<ContextId, Queries> sent;
  std::map<ContextId, std::vector<Peer>> received;  // Those that cannot be answered yet.
};

// After the launcher's last fence a rank of this job may have exited, and a message to it would count as a
// failure.
bool reachable(Peer peer) { return runtime::in_remote_job(peer) || !runtime::past_closing_fence(); }

runtime::Task reply_when_ended(Channel& channel, ContextId context) {
  std::optional<std::uint64_t> seen;
  co_await runtime::Until(channel, [&] {
    const std::uint64_t endings = Comm::endings();
    return std::exchange(seen, endings) != endings && Comm::has_ended(context);
  });
  const auto askers = ChannelQueries::of(channel).received.extract(context);
  for (const Peer peer : askers.mapped()) {
    if (reachable(peer)) channel.vc(peer).send(Message::end_reply, End{context}, {}, Priority::user);
  }
}

void on_query(Channel& channel, Peer from, End end, Bytes /*none*/) {
  std::vector<Peer>& askers = ChannelQueries::of(channel).received[end.context];
  askers.push_back(from);
  if (askers.size() == 1) reply_when_ended(channel, end.context).start();
}

void on_reply(Channel& channel, Peer from, End end, Bytes /*none*/) {
  auto& sent = ChannelQueries::of(channel).sent;
  if (const auto queries = sent.find(end.context); queries != sent.end())
    queries->second.partners[from].replied = true;
}

const runtime::OnMessage<on_query> query_handler(Message::end_query);
const runtime::OnMessage<on_reply> reply_handler(Message::end_reply);

// The wait for the selected communicators' transfers on one channel.
class Drain {
 public:
  Drain(Channel& channel, const Comm::Selection& selected) : channel_(channel), selected_(selected) {}

  bool done() {
    const Guard guard = channel_.guard();
    // The end of one transfer may start another, as in a partitioned receive. So only a scan with no poll
    // in between shows that none is left.
    if (finished_from_cursor()) {
      cursor_ = SIZE_MAX;
      if (!channel_.has_runnable() && finished_from_cursor()) {
        for (const ContextId context : queried_) ChannelQueries::of(channel_).sent.erase(context);
        return true;
      }
    }
    if (Clock::now() >= next_round_) {
      give_up_unmatched();
      next_round_ = Clock::now() + query_interval;
    }
    return false;
  }

 private:
  enum class State : std::uint8_t { open, ended, exited };

  Comm* selected_comm(const TransferRequest& transfer) const {
    Comm* comm = transfer.delays_end_of();
    return comm != nullptr && selected_(*comm) ? comm : nullptr;
  }

  // The scan runs downwards, because a transfer only ever moves from the end of the list to a lower index.
  bool finished_from_cursor() {
    const auto& transfers = ChannelState::of(channel_).transfers;
    cursor_ = std::min(cursor_, transfers.size());
    while (cursor_ > 0 && selected_comm(*transfers[cursor_ - 1]) == nullptr) --cursor_;
    return cursor_ == 0;
  }

  // Sends the query if that has not been done.
  State state_at(Peer peer, ContextId context, Queries& queries) {
    if (!reachable(peer)) return State::open;
    VirtualConnection& vc = channel_.vc(peer);
    const auto [entry, added] = queries.partners.try_emplace(peer);
    if (added) vc.send(Message::end_query, End{context}, {}, Priority::user);
    auto& [replied, exited] = entry->second;
    if (!exited && vc.peer_exited()) exited = Clock::now();
    if (exited && Clock::now() - *exited > exit_grace) return State::exited;
    return replied ? State::ended : State::open;
  }

  State state_of_partners(const Comm& comm, const TransferRequest::Pending& pending) {
    const auto [entry, added] = ChannelQueries::of(channel_).sent.try_emplace(comm.context);
    if (added) queried_.push_back(comm.context);
    Queries& queries = entry->second;
    if (pending.to != nullptr) return state_at(pending.to->peer, comm.context, queries);
    if (pending.envelope.source != MPI_ANY_SOURCE)
      return state_at((*comm.peers)[pending.envelope.source], comm.context, queries);
    if (!queries.all_ended) {
      bool all = true;
      for (int rank = 0; rank < comm.peers->size(); ++rank)
        all &= state_at((*comm.peers)[rank], comm.context, queries) != State::open;
      queries.all_ended = all;
    }
    return *queries.all_ended ? State::ended : State::open;
  }

  void give_up_unmatched() {
    for (const ContextId context : queried_) ChannelQueries::of(channel_).sent[context].all_ended.reset();
    ChannelState::of(channel_).for_each_transfer([&](TransferRequest& transfer) {
      const Comm* comm = selected_comm(transfer);
      const auto pending = transfer.pending();
      // A send that is still queued or in fragments, and a matched receive, need no more than progress.
      if (comm == nullptr || !pending || pending->begun != (pending->to != nullptr)) return;
      if (const State state = state_of_partners(*comm, *pending); state != State::open)
        transfer.give_up(state == State::exited);
    });
  }

  Channel& channel_;
  const Comm::Selection& selected_;
  std::size_t cursor_ = SIZE_MAX;  // No transfer from this place on was unfinished when it was last seen.
  Clock::time_point next_round_ = Clock::now() + query_interval;
  std::vector<ContextId> queried_;
};

using Requests = std::list<std::unique_ptr<Request>>;
constinit std::mutex freed_mutex;
Requests& freed_collectives = *new Requests;

}  // namespace

void keep_until_done(Request& request) {
  Requests finished;  // Outlives the lock.
  const std::lock_guard lock(freed_mutex);
  while (!freed_collectives.empty() && freed_collectives.front()->done())
    finished.splice(finished.end(), freed_collectives, freed_collectives.begin());
  freed_collectives.emplace_back(&request);
}

static void await_operations(const Comm::Selection& selected) {
  for (unsigned index = 1; index <= runtime::channel_count(); ++index) {
    Drain drain(runtime::channel(index), selected);
    runtime::wait_until(runtime::channel(index), [&] { return drain.done(); });
  }
  Requests collectives;
  {
    const std::lock_guard lock(freed_mutex);
    for (auto next = freed_collectives.begin(); next != freed_collectives.end();) {
      const auto request = next++;
      if (selected(static_cast<Comm&>(*(*request)->owner)))
        collectives.splice(collectives.end(), freed_collectives, request);
    }
  }
  for (const auto& request : collectives) request->wait();
}

void quiesce(const Comm::Selection& selected) {
  Comm::mark_ended(selected);
  await_operations(selected);
}

void quiesce(Comm& comm) {
  comm.mark_ended();
  // Every unfinished operation holds a reference to its communicator.
  if (!comm.only_granted()) await_operations([&](const Comm& each) { return &each == &comm; });
}

}  // namespace vb::pt2pt
