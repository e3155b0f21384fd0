#include "coll/size_check.hpp"

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/lock.hpp"
#include "base/text.hpp"
#include "mpi_types.h"
#include "pt2pt/transfer.hpp"
#include "runtime/hooks.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll {
namespace {

// It is also the header of the message.
struct CallId {
  bool operator==(const CallId&) const = default;

  comm::ContextId context;
  int tag;
  int unused = 0;
};

struct NotedSize {
  std::string name() const {
    const std::string_view stem = noted_procedures.at(procedure);
    if (static_cast<Form>(form) == Form::nonblocking) return "MPI_I" + lower(stem);
    return fmt::format("MPI_{}{}", stem, static_cast<Form>(form) == Form::persistent ? "_init" : "");
  }

  std::uint64_t size;
  std::int32_t rank;
  std::uint16_t procedure, form;
};

// A later call may take its place. A note from another rank stays here until this one makes the call.
struct SizeNote {
  CallId call;
  NotedSize noted;
  bool is_used = false, is_own = false;
  netmod::Peer asked = netmod::Failure::all_peers;  // The first rank that it was last sent to.
  const runtime::Channel* waits_on = nullptr;       // Set if it has waited in shared memory for `neighbour`.
  netmod::Peer neighbour = 0;
};

constinit SpinLock notes_lock;
constinit std::array<SizeNote, 256> size_notes{};

SizeNote& place_of(CallId call) {
  const std::uint64_t hash = ((call.context << 32) + call.tag) * 0x9e3779b97f4a7c15;
  return size_notes[(hash >> 32) * size_notes.size() >> 32];
}

void compare_and_keep(CallId call, NotedSize noted, bool is_own) {
  NotedSize earlier = noted;
  {
    const Guard guard(notes_lock);
    SizeNote& note = place_of(call);
    const bool is_known = note.is_used && note.call == call && !(is_own && note.is_own);
    if (is_known) earlier = note.noted;
    if (is_own || !is_known) note = {call, noted, true, is_own};
  }
  if (earlier.size == noted.size) return;
  abort_job_now(
      MPI_ERR_TRUNCATE,
      fmt::format("{}: MPI_ERR_TRUNCATE: a collective cannot finish, because rank {} of its communicator "
                  "passed {} bytes and rank {} passed {}{}; make the same call with the same amount of "
                  "data on each rank",
                  earlier.name(), earlier.rank, earlier.size, noted.rank, noted.size,
                  noted.procedure != earlier.procedure ? " to " + noted.name() : ""));
}

void on_size_note(runtime::Channel& /*channel*/, netmod::Peer /*from*/, CallId call, Bytes noted) {
  compare_and_keep(call, load<NotedSize>(noted.data()), false);
}
const runtime::OnMessage<on_size_note> size_note_handler(runtime::Message::collective_size);

// The first few ranks that collectives on the channel wait for. A wait in shared memory may have ended.
std::vector<std::pair<CallId, netmod::Peer>> awaited_on(runtime::Channel& channel) {
  constexpr std::size_t most = 16;
  std::vector<std::pair<protocol::Envelope, std::optional<netmod::Peer>>> waits;
  if (const Guard guard = channel.guard(); channel.client) {
    for (const auto& transfer : pt2pt::ChannelState::of(channel).transfers) {
      const auto pending = transfer->pending();
      if (!pending || pending->envelope.context % comm::traffic_kinds != comm::collective ||
          waits.size() == most)
        continue;
      waits.emplace_back(pending->envelope,
                         pending->to != nullptr ? std::optional(pending->to->peer) : std::nullopt);
    }
  }
  std::vector<std::pair<CallId, netmod::Peer>> peers;
  for (const auto& wait : waits) {
    const protocol::Envelope envelope = wait.first;
    comm::Comm::with_context(envelope.context - comm::collective, [&](comm::Comm& comm) {
      if (!comm.inter() && envelope.source >= 0)
        peers.emplace_back(CallId{envelope.context, envelope.tag & -tags_per_call},
                           wait.second.value_or((*comm.group)[envelope.source]));
    });
  }
  const Guard guard(notes_lock);
  for (SizeNote& note : size_notes) {
    if (note.waits_on != &channel) continue;
    note.waits_on = nullptr;
    peers.emplace_back(note.call, note.neighbour);
  }
  return peers;
}

// A note is not sent again for the same wait, since its arrival would restart the clock of a stuck job's
// report.
void send_size_notes() {
  if (!runtime::running()) return;
  for (unsigned index = 0; index <= runtime::channel_count(); ++index) {
    runtime::Channel& channel = runtime::channel(index);
    std::optional<CallId> latest;
    std::optional<NotedSize> to_send;
    for (const auto& [call, peer] : awaited_on(channel)) {
      if (std::exchange(latest, call) != call) {
        const Guard guard(notes_lock);
        SizeNote& note = place_of(call);
        const bool is_new = note.is_own && note.call == call && std::exchange(note.asked, peer) != peer;
        to_send = is_new ? std::optional(note.noted) : std::nullopt;
      }
      const Guard guard = channel.guard();
      if (to_send) channel.vc(peer).send(runtime::Message::collective_size, call, bytes_of(*to_send));
    }
  }
}
[[maybe_unused]] const auto size_sender = runtime::hooks.after_long_wait = send_size_notes;

}  // namespace

void note_wait(const Call& call, netmod::Peer peer) {
  if (call.nodes == nullptr) return;
  const CallId id{call.context, call.tag};
  const Guard guard(notes_lock);
  if (SizeNote& note = place_of(id); note.call == id) {
    note.waits_on = call.channel;
    note.neighbour = peer;
  }
}

void note_size(const Call& call, NotedProcedure procedure, Form form, std::size_t size) {
  compare_and_keep({call.context, call.tag},
                   {size, call.rank, procedure.index, static_cast<std::uint16_t>(form)}, true);
}

}  // namespace vb::coll
