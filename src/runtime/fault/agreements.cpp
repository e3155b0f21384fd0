#include "runtime/fault/agreements.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "base/counter.hpp"
#include "runtime/fault/faults.hpp"
#include "runtime/runtime.hpp"

namespace vb::runtime {
namespace {

using Kind = Agreement::Kind;

Counter agreement_messages{Category::runtime, "agreement_messages",
                           "Messages that this process has sent for agreements."};

// A long list of failures takes several messages.
struct BallotHeader {
  std::uint64_t context;
  std::uint32_t sequence;
  Kind kind;
  bool is_last;
  std::uint16_t unused = 0;
};
// The two lists follow it.
struct BallotStart {
  Ballot::Values values;
  std::int32_t from, failed;
};

struct ArrivedBallot {
  Peer peer;
  std::uint32_t sequence;
  Kind kind;
  int from;
  Ballot ballot;
};

// A member contributes to an agreement only once it has decided the one before. So when one is decided,
// nobody will ask about an earlier one. The last decision is kept for good, also after its communicator is
// freed.
struct AgreementSeries {
  std::uint32_t decided = 0;
  Ballot decision;
  std::vector<AgreementCall*> calls;
  std::unique_ptr<Agreement> running;  // For the first of `calls`.
  std::vector<ArrivedBallot> arrived;
};

// The service channel's lock guards these.
auto& all_series = *new std::map<std::uint64_t, AgreementSeries>;
auto& unfinished_ballots = *new std::map<Peer, std::vector<std::byte>>;

void send_ballot(Channel& channel, Peer to, BallotHeader header, int from, const Ballot& ballot) {
  const BallotStart start{ballot.values, from, static_cast<std::int32_t>(ballot.failed.size())};
  std::vector<std::byte> bytes;
  for (const Bytes part : {Bytes(bytes_of(start)), Bytes(as_bytes(std::span(ballot.failed))),
                           Bytes(as_bytes(std::span(ballot.acknowledged)))})
    bytes.insert(bytes.end(), part.begin(), part.end());
  VirtualConnection& vc = channel.vc(to);
  for (Bytes rest = bytes; !header.is_last;) {
    const Bytes piece = rest.first(std::min(rest.size(), vc.max_payload()));
    header.is_last = (rest = rest.subspan(piece.size())).empty();
    vc.send(Message::agreement, header, piece);
  }
  agreement_messages.add();
}

void advance_series(Channel& channel, std::uint64_t context, AgreementSeries& series) {
  while (true) {
    if (!series.running && !series.calls.empty()) {
      const AgreementCall& call = *series.calls.front();
      series.running = std::make_unique<Agreement>(call.size, call.me, call.ballot);
      for (const Peer peer : channel.settled_failures()) {
        if (const int member = call.member_of(peer); member >= 0) series.running->note_death(member);
      }
    }
    std::erase_if(series.arrived, [&](const ArrivedBallot& each) {
      if (each.sequence + 1 == series.decided && each.kind != Kind::decision)
        send_ballot(channel, each.peer, {context, each.sequence, Kind::decision}, 0, series.decision);
      if (each.sequence != series.decided || !series.running) return each.sequence < series.decided;
      if (!channel.settled_failures().contains(each.peer))
        series.running->receive(each.from, each.kind, each.ballot);
      return true;
    });
    if (!series.running) return;
    AgreementCall& call = *series.calls.front();
    series.running->advance([&](int to, Kind kind, const Ballot& ballot) {
      send_ballot(channel, call.peer_at(to), {context, series.decided, kind}, call.me, ballot);
    });
    if (series.running->decision() == nullptr) return;
    call.ballot = series.decision = *std::exchange(series.running, {})->decision();
    ++series.decided;
    series.calls.erase(series.calls.begin());
    Channel& waits_on = call.waits_on;
    call.is_decided = true;
    waits_on.interrupt_sleep();
  }
}

void on_ballot(Channel& channel, Peer from, BallotHeader header, Bytes piece) {
  std::vector<std::byte>& so_far = unfinished_ballots[from];
  so_far.insert(so_far.end(), piece.begin(), piece.end());
  if (!header.is_last) return;
  const std::vector<std::byte> bytes = std::move(unfinished_ballots.extract(from).mapped());
  const auto start = load<BallotStart>(bytes.data());
  Ballot ballot{start.values};
  for (std::size_t at = sizeof start; at < bytes.size(); at += sizeof(int))
    (std::ssize(ballot.failed) < start.failed ? ballot.failed : ballot.acknowledged)
        .push_back(load<int>(&bytes[at]));
  AgreementSeries& series = all_series[header.context];
  series.arrived.push_back({from, header.sequence, header.kind, start.from, std::move(ballot)});
  advance_series(channel, header.context, series);
}
const OnMessage<on_ballot> ballot_handler(Message::agreement);

const OnServiceFailure ballots_observer([](Channel& channel, Peer peer) {
  unfinished_ballots.erase(peer);
  for (auto& [context, series] : all_series) {
    const int member = series.running ? series.calls.front()->member_of(peer) : -1;
    if (member < 0) continue;
    series.running->note_death(member);
    advance_series(channel, context, series);
  }
});

}  // namespace

void AgreementCall::start() {
  for (const Peer peer : known_failures().peers) {
    if (const int member = member_of(peer); member >= 0) ballot.failed.push_back(member);
  }
  std::ranges::sort(ballot.failed);
  Channel& channel = service_channel();
  const Guard guard = channel.guard();
  AgreementSeries& series = all_series[context];
  series.calls.push_back(this);
  advance_series(channel, context, series);
}

void agree_with_job() {
  struct AllRanks final : AgreementCall {
    using AgreementCall::AgreementCall;
    Peer peer_at(int member) const override { return member; }
    int member_of(Peer peer) const override { return peer < job_size() ? static_cast<int>(peer) : -1; }
  } call(UINT64_MAX, static_cast<int>(job_size()), static_cast<int>(self()), channel(1));
  call.start();
  call.wait();
}

}  // namespace vb::runtime
