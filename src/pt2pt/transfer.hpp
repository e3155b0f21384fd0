// A send or a receive as a request, and a channel's point-to-point state. All of it needs the channel's
// guard.
#pragma once

#include <chrono>
#include <map>

#include "base/probe.hpp"
#include "protocol/flow_control.hpp"
#include "protocol/transfer.hpp"
#include "pt2pt/batch.hpp"
#include "pt2pt/matcher.hpp"
#include "pt2pt/request.hpp"

namespace vb::pt2pt {

using protocol::send_now;
using runtime::Channel;
using runtime::Priority;
using runtime::VirtualConnection;

// The last messages of another job's process may arrive after the news of its exit, on another connection.
inline constexpr std::chrono::seconds exit_grace{1};

struct UnexpectedMessage;

class TransferRequest : public Request, public PostedReceive, public protocol::Transfer {
 public:
  using Request::Request;
  // From the channel's pool.
  static TransferRequest& take(Channel& channel);

  void start_send(VirtualConnection& vc, Envelope envelope, const dtype::Buffer& from, bool synchronous);
  void start_receive(Envelope to_match, const dtype::Buffer& into);
  // Receives a message that has been taken out of matching, and frees it.
  void start_receive(UnexpectedMessage& unexpected, const dtype::Buffer& into);

  // For a receive that has matched an incoming message.
  [[gnu::always_inline]] void accept_eager(Envelope message, Bytes payload) {
    matched(message, payload.size());
    if (!unpack_message(payload.data())) [[unlikely]]
      return ended(Outcome::device_failed);
    finish();
  }
  void accept_stream(VirtualConnection& vc, Envelope message, std::size_t size, Bytes arrived);
  void accept_rts(VirtualConnection& vc, Envelope message, Bytes rts);
  void accept_no_data(Envelope message);

  // Ends a transfer that has not started, or a receive that is posted.
  void fail(netmod::Status cause);
  // Fails a receive that is posted, if its sender has failed.
  void check_sender();
  // The same for a batch's receive from a process that the channel has lost.
  void check_awaited();
  bool is_stalled() override;
  // For a blocking call, which cannot leave the receive posted.
  void fail_if_stalled();

  void cancel() override;
  // For the end of a communicator: cancels what the peer will never match. Nothing is asked of a peer that
  // has exited.
  void give_up(bool peer_has_exited);
  std::string explain() const override;
  struct Pending {
    Envelope envelope;
    std::size_t size;
    const VirtualConnection* to;  // Null for a receive.
    bool begun;                   // A receive is matched; a send has sent its RTS.
  };
  // Nothing if it has finished.
  std::optional<Pending> pending() const;
  // The communicator whose end must wait for this transfer, or null. That leaves out the library's own
  // transfers, and unmatched receives whose requests the application still holds.
  comm::Comm* delays_end_of() const;
  // `retire` for a caller that holds the guard. The first is only for a transfer that is `pooled`.
  void recycle();
  void dispose() final;

  Batch* batch = nullptr;     // If set, it is told of the end, and nobody waits for this request.
  runtime::Peer awaited = 0;  // For a receive of a batch: the argument `from`.

 private:
  friend struct ChannelState;

  [[gnu::always_inline]] void matched(Envelope message, std::size_t size) {
    posted_ = false;
    size_ = length_ = size;
    if (size > data_.size) [[unlikely]] {
      length_ = data_.size;
      status.error = MPI_ERR_TRUNCATE;
    }
    status.source = message.source;
    status.tag = message.tag;
    status.bytes = static_cast<Count>(length_);
  }
  void take_from(UnexpectedMessage& unexpected);
  void withdraw();
  void match_or_post(Envelope to_match);
  [[gnu::cold]] void receive_after_faults(Envelope to_match);
  static runtime::Task cancel_for_exited_peers(Channel& channel);
  void ended(Outcome outcome) final;
  [[gnu::always_inline]] void finish() {
    if (batch != nullptr) return finish_in_batch();
    complete();
  }
  void finish_in_batch();

  bool posted_ = false;    // It is a receive that is posted in the matcher.
  bool given_up_ = false;  // It is a send that is being cancelled because its communicator has ended.
  netmod::Status cancellation_ = netmod::Status::cancelled;  // Why it is being withdrawn.
  std::uint32_t index_ = 0;                                  // In the channel's `transfers`.
  TransferRequest* next_free_ = nullptr;
};

// A message that came before its receive. Its data, or its RTS, follows it in memory.
struct UnexpectedMessage final : WaitingMessage, protocol::FragmentTarget {
  enum class Protocol : std::uint8_t { eager, stream, rendezvous, no_data };
  // Enters it in the channel's matcher.
  static UnexpectedMessage& add(Channel& channel, runtime::Peer from, Envelope envelope, Protocol protocol,
                                std::size_t room);
  void destroy(Channel& channel);
  void store_fragment(std::size_t offset, Bytes fragment) override;
  Bytes stored() const { return {reinterpret_cast<const std::byte*>(this + 1), filled}; }
  std::size_t message_size() const {
    return protocol == Protocol::rendezvous ? vb::protocol::size_in_rts(stored()) : room;
  }

  runtime::Peer from;
  Protocol protocol;
  bool probed;               // A matched probe has taken it out of matching.
  std::size_t room, filled;  // Bytes that follow it, and how many of them have arrived.
};

struct ChannelState final : Channel::Client {
  static ChannelState& of(Channel& channel) {
    channel.assert_guarded();
    if (!channel.client) [[unlikely]]
      attach(channel);
    return static_cast<ChannelState&>(*channel.client);
  }
  static void attach(Channel& channel);
  ~ChannelState() override;
  void peer_failed(const VirtualConnection& vc) override;
  void cancel(std::uint64_t context, netmod::Status cause) override;
  // Frees the messages that no receive will take, because their context id is cancelled.
  void drop_cancelled_messages(Channel& channel);

  // Allocates a transfer. The first `most_pooled` are kept for reuse, and later ones are freed when they
  // finish.
  TransferRequest& add_transfer(Channel& channel);
  TransferRequest& adopt(std::unique_ptr<TransferRequest> transfer);
  // The last of `transfers` moves to the freed index.
  void destroy(TransferRequest& transfer);
  // `visit` may end any transfer. The loop runs downwards, because a transfer only ever moves to a lower
  // index.
  void for_each_transfer(auto visit) {
    for (std::size_t place = transfers.size(); (place = std::min(place, transfers.size())) > 0;)
      visit(*transfers[--place]);
  }

  // These count the heap that transfers and unexpected messages take, to return it after a burst.
  void note_allocated(std::size_t bytes) {
    if ((heap_bytes_ += bytes) > least_burst) [[unlikely]]
      shrink_below_ = std::max(shrink_below_, heap_bytes_ / 8);
  }
  void note_freed(std::size_t bytes) {
    if ((heap_bytes_ -= bytes) < shrink_below_) [[unlikely]]
      shrink();
  }

  Matcher matcher;
  TransferRequest* free_transfers = nullptr;
  std::vector<std::unique_ptr<TransferRequest>> transfers;  // All that exist, persistent ones too.
  Gauge waiting_messages;
  protocol::FlowControl flow;
  bool watches_exits = false;  // TransferRequest::cancel_for_exited_peers is running.
  // An index of the unexpected RTS messages by sender and token. The first CANCEL builds it, and it is
  // dropped once no unexpected message is left.
  std::optional<std::map<std::pair<runtime::Peer, protocol::Token>, UnexpectedMessage*>> waiting_rts;

 private:
  static constexpr std::size_t most_pooled = 16384, least_burst = 16 << 20;
  void shrink();
  std::size_t pooled_ = 0, heap_bytes_ = 0, shrink_below_ = 0;
};

[[gnu::always_inline]] inline TransferRequest& TransferRequest::take(Channel& channel) {
  ChannelState& state = ChannelState::of(channel);
  if (state.free_transfers == nullptr) [[unlikely]]
    return state.add_transfer(channel);
  return *std::exchange(state.free_transfers, state.free_transfers->next_free_);
}

[[gnu::always_inline]] inline void TransferRequest::recycle() {
  channel->assert_guarded();
  VB_ASSERT(!posted_ && stage() == Stage::idle);
  renew_handle();
  done_.store(false, std::memory_order_relaxed);
  abandoned_ = false;
  status = {};
  batch = nullptr;
  next_free_ = std::exchange(static_cast<ChannelState&>(*channel->client).free_transfers, this);
  type_ = {};
  owner = {};
}

inline void TransferRequest::start_send(VirtualConnection& vc, Envelope envelope, const dtype::Buffer& from,
                                        bool synchronous) {
  in_exchange = ChannelState::of(*channel).matcher.posted_count() != 0;
  Transfer::start_send(vc, envelope, from, synchronous);
}

[[gnu::always_inline]] inline void TransferRequest::start_receive(Envelope to_match,
                                                                  const dtype::Buffer& into) {
  hold(into);
  if (channel->has_faults()) [[unlikely]]
    return receive_after_faults(to_match);
  match_or_post(to_match);
}

[[gnu::always_inline]] inline void TransferRequest::match_or_post(Envelope to_match) {
  Matcher& matcher = ChannelState::of(*channel).matcher;
  if (WaitingMessage* waiting = matcher.find_message(to_match)) {
    matcher.remove(*waiting);
    return take_from(static_cast<UnexpectedMessage&>(*waiting));
  }
  envelope = to_match;
  posted_ = true;
  matcher.post(*this);
}

// Returns the VC for a send that the application starts. It renews the eager budget here, so that only the
// sends of tasks have to wait for a poll to do that.
inline VirtualConnection& vc_for_send(comm::Comm& comm, int dest) {
  VirtualConnection& vc = comm.vc(dest);
  protocol::renew_eager_budget(vc);
  return vc;
}

}  // namespace vb::pt2pt
