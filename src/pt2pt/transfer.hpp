// A send or receive in progress, and a channel's point-to-point state. All of it needs the channel's guard.
#pragma once

#include <chrono>
#include <map>

#include "base/counter.hpp"
#include "base/probe.hpp"
#include "base/setting.hpp"
#include "pt2pt/batch.hpp"
#include "pt2pt/flow_control.hpp"
#include "pt2pt/matcher.hpp"
#include "pt2pt/registered_buffer.hpp"
#include "pt2pt/request.hpp"
#include "pt2pt/wire.hpp"

namespace vb::pt2pt {

using runtime::Channel;
using runtime::VirtualConnection;

extern IntegerSetting eager_limit;

// A longer message goes in fragments, so that the receiver copies one while the sender copies the next.
inline constexpr std::size_t longest_single_message = 8192;

// The last messages of another job's process may arrive after the news of its exit, on another connection.
inline constexpr std::chrono::seconds exit_grace{1};

// Where the fragments of a message go.
class FragmentTarget {
 public:
  virtual void store_fragment(std::size_t offset, Bytes fragment) = 0;

 protected:
  ~FragmentTarget() = default;
};

struct UnexpectedMessage;

class Transfer : public Request, public PostedReceive, public runtime::Outgoing, public FragmentTarget {
 public:
  using Request::Request;
  // From the channel's pool.
  static Transfer& take(Channel& channel);

  void start_send(VirtualConnection& vc, Envelope to_match, const dtype::Buffer& from, bool synchronous);
  void start_receive(Envelope to_match, const dtype::Buffer& into);
  // Receives a message that has been taken out of matching, and frees it.
  void start_receive(UnexpectedMessage& unexpected, const dtype::Buffer& into);

  // What the protocols' handlers call.
  [[gnu::always_inline]] void accept_eager(Envelope message, Bytes payload) {
    matched(message, payload.size());
    data_.unpack(0, length_, payload.data());
    finish();
  }
  void accept_stream(VirtualConnection& vc, Envelope message, std::size_t size, Bytes arrived);
  void accept_rts(VirtualConnection& vc, Envelope message, Bytes rts);
  void store_fragment(std::size_t offset, Bytes fragment) override;
  void accept_cts(Token receiver, std::size_t length);
  void accept_fin(bool cancelled);

  void cancel() override;
  // For the end of a communicator: cancels what the peer will never match. Nothing is asked of a peer that
  // has exited.
  void give_up(bool peer_has_exited);
  std::string explain() const override;
  // Nothing if it has finished.
  struct Pending {
    Envelope envelope;
    std::size_t size;
    const VirtualConnection* to;  // Null for a receive.
    bool begun;                   // A receive is matched; a send has made its RTS.
  };
  std::optional<Pending> pending() const;
  // The communicator whose end must wait for this transfer, or null. That leaves out the library's own
  // transfers, and unmatched receives whose requests the application still holds.
  comm::Comm* delays_end_of() const;
  // `retire` for a caller that holds the guard. The first is only for a transfer that is `pooled`.
  void recycle();
  void dispose() final;

  Batch* batch = nullptr;  // If set, it is told of the end, and nobody waits for this request.

 private:
  friend struct ChannelState;
  enum class Stage : std::uint8_t {
    idle,
    // A send that is in its VC's backlog and has not begun. A throttle can still turn it into an RTS.
    eager,
    stream_start,
    rts,
    // A send that has begun.
    fragments,
    rts_sent,
    cancelling,
    given_up,
    // A receive.
    posted,
    matched,
  };

  bool advance(VirtualConnection& vc) override;
  void sent() override;
  void register_source();
  bool send_eagerly();
  bool send_rts();
  bool send_fragments();

  [[gnu::always_inline]] void hold(const dtype::Buffer& data) {
    // Field by field: a wider load of what was just stored would wait for the last send's store to the ring.
    data_.base = data.base;
    data_.size = data.size;
    data_.type = data.type;
    data_.first = data.first;
    if (data.type != nullptr) type_ = data.type;
  }
  [[gnu::always_inline]] void matched(Envelope message, std::size_t size) {
    stage_ = Stage::matched;
    size_ = length_ = size;
    if (size > data_.size) [[unlikely]] {
      length_ = data_.size;
      status.error = MPI_ERR_TRUNCATE;
    }
    status.source = message.source;
    status.tag = message.tag;
    status.bytes = static_cast<Count>(length_);
  }
  void withdraw();
  static runtime::Task cancel_for_exited_peers(Channel& channel);
  void take_from(UnexpectedMessage& unexpected);
  runtime::Task read(VirtualConnection& vc, Rts rts, std::vector<netmod::Segment> remote,
                     RegisteredBuffer local);
  [[gnu::always_inline]] void finish() {
    stage_ = Stage::idle;
    if (batch != nullptr) return finish_in_batch();
    complete();
  }
  void finish_in_batch();
  Token token() { return reinterpret_cast<Token>(this); }

  // What an RTS by RDMA keeps registered until it is answered.
  struct Exposure {
    RegisteredBuffer data, list;
  };

  dtype::Buffer data_;
  Ref<const dtype::Datatype> type_;
  Stage stage_ = Stage::idle;
  std::uint32_t place_ = 0;   // In the engine's `transfers`.
  std::size_t size_ = 0;      // Of the message.
  std::size_t length_ = 0;    // How much of it is wanted.
  std::size_t moved_ = 0;     // How much of it is sent.
  std::size_t expected_ = 0;  // Where the last fragment that will arrive ends.
  Token receiver_ = 0;
  VirtualConnection* vc_ = nullptr;
  std::unique_ptr<Exposure> exposure_;
  Transfer* next_free_ = nullptr;
};

// A message that came before its receive. Its data, or its RTS, follows it in memory.
struct UnexpectedMessage final : WaitingMessage, FragmentTarget {
  enum class Protocol : std::uint8_t { eager, stream, rts };
  // Enters it in the channel's matcher.
  static UnexpectedMessage& add(Channel& channel, runtime::Peer from, Envelope envelope, Protocol protocol,
                                std::size_t room);
  void destroy(Channel& channel);
  void store_fragment(std::size_t offset, Bytes fragment) override;
  Bytes stored() const { return {reinterpret_cast<const std::byte*>(this + 1), filled}; }
  std::size_t message_size() const { return protocol == Protocol::rts ? load<Rts>(this + 1).size : room; }

  runtime::Peer from;
  Protocol protocol;
  bool probed;  // A matched probe has taken it out of matching.
  std::size_t room, filled;
};

struct ChannelState final : Attachment {
  static ChannelState& of(Channel& channel) {
    if (!channel.matching) [[unlikely]]
      attach(channel);
    return static_cast<ChannelState&>(*channel.matching);
  }
  static void attach(Channel& channel);
  // The first few thousand are `pooled`, and stay. Later ones go when they have finished.
  Transfer& add_transfer(Channel& channel);
  Transfer& adopt(std::unique_ptr<Transfer> transfer);
  // The last of `transfers` takes its place.
  void destroy(Transfer& transfer);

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
  Transfer* free_transfers = nullptr;
  std::vector<std::unique_ptr<Transfer>> transfers;  // All that exist, persistent ones too.
  Gauge waiting_messages;
  FlowControl flow;
  bool watches_exits = false;  // Transfer::cancel_for_exited_peers is running.
  // The RTS messages that wait, by sender. It is kept only from a cancellation until no message waits.
  std::optional<std::map<std::pair<runtime::Peer, Token>, UnexpectedMessage*>> waiting_rts;

 private:
  static constexpr std::size_t most_pooled = 16384, least_burst = 16 << 20;
  void shrink();
  std::size_t pooled_ = 0, heap_bytes_ = 0, shrink_below_ = 0;
};

[[gnu::always_inline]] inline Transfer& Transfer::take(Channel& channel) {
  ChannelState& state = ChannelState::of(channel);
  if (state.free_transfers == nullptr) [[unlikely]]
    return state.add_transfer(channel);
  return *std::exchange(state.free_transfers, state.free_transfers->next_free_);
}

[[gnu::always_inline]] inline void Transfer::recycle() {
  renew_handle();
  done_.store(false, std::memory_order_relaxed);
  abandoned_ = false;
  status = {};
  batch = nullptr;
  next_free_ = std::exchange(static_cast<ChannelState&>(*channel->matching).free_transfers, this);
  type_ = {};
  owner = {};
}

[[gnu::always_inline]] inline void Transfer::start_receive(Envelope to_match, const dtype::Buffer& into) {
  hold(into);
  Matcher& matcher = ChannelState::of(*channel).matcher;
  if (WaitingMessage* waiting = matcher.find_message(to_match)) {
    matcher.remove(*waiting);
    return take_from(static_cast<UnexpectedMessage&>(*waiting));
  }
  envelope = to_match;
  stage_ = Stage::posted;
  matcher.post(*this);
}

// The VC for a send that the application starts. Only tasks should wait for a poll to renew the budget.
inline VirtualConnection& vc_for_send(comm::Comm& comm, int dest) {
  VirtualConnection& vc = comm.vc(dest);
  vc.renew_eager_budget();
  return vc;
}

// The whole of a standard-mode send, if it can be done at once.
[[gnu::always_inline]] inline bool send_now(VirtualConnection& vc, Envelope envelope,
                                            const dtype::Buffer& data) {
  if (!data.contiguous() || data.size > longest_single_message || data.size > vc.max_payload ||
      data.size > eager_limit.size() || !vc.idle() || vc.throttled != 0 || !vc.has_eager_budget() ||
      !vc.try_send(runtime::Message::eager, envelope, data.base, data.size)) {
    return false;
  }
  vc.charge_eager(data.size);
  vc.traffic.eager.add(data.size);
  return true;
}

}  // namespace vb::pt2pt
