// The state machine of one send or receive, for the protocols of wire.hpp. send.cpp has the sender's half,
// receive.cpp the receiver's, and device.cpp what differs on a GPU. Matching and requests belong to the layer
// above. All of it needs the channel's guard.
#pragma once

#include "base/counter.hpp"
#include "base/sanitizer.hpp"
#include "base/setting.hpp"
#include "protocol/device_pipeline.hpp"
#include "protocol/peer_state.hpp"
#include "protocol/registered_buffer.hpp"
#include "runtime/task.hpp"

namespace vb::protocol {

extern IntegerSetting eager_limit;
extern Counter zero_copy_keys;

class Transfer : public runtime::Outgoing, public FragmentTarget {
 public:
  enum class Stage : std::uint8_t {
    idle,
    // A send that is in its VC's backlog and has not begun. A throttle can still turn it into an RTS.
    eager,
    stream_start,
    rts,
    // A send that has begun.
    sending,     // In the backlog, with fragments left.
    rts_sent,    // It waits for CTS or FIN.
    cancelling,  // The same, after a CANCEL.
    // A receive that has matched a message whose data is still to come.
    receiving,  // It waits for fragments.
    reading,    // Its task reads by RDMA, or waits for the GPU to copy.
  };
  enum class Outcome : std::uint8_t { done, read_by_rdma, cancelled, peer_failed, device_failed };

  Stage stage() const { return stage_; }
  // Valid only while the stage is not `idle`.
  const VirtualConnection& vc() const { return *vc_; }

  void start_send(VirtualConnection& vc, Envelope envelope, const dtype::Buffer& from, bool synchronous);
  // Takes a send back if no receive has matched it. Once its RTS has left, the receiver's answer decides.
  void cancel_send();
  // Ends a transfer that waits for a message of its peer, which will not come. Any other is left alone: the
  // VC abandons what is in its backlog, and a read ends with its completions.
  void stop_waiting(Outcome outcome);

  // Set it before `start_send` if this process is waiting for messages too.
  bool in_exchange = false;

  // For the handlers of CTS, FIN and DATA.
  void accept_cts(Token receiver, Wanted wanted);
  void accept_fin(bool cancelled);
  void store_fragment(std::size_t offset, Bytes fragment) final;

  // Shows the program's AddressSanitizer, if any, where a receive puts that part of its message. Call it
  // before the store if possible, because the sanitizer keeps its records in freed memory.
  void check_store(std::size_t offset, std::size_t size) const {
    if (has_address_sanitizer()) [[unlikely]]
      check_runs(offset, size);
  }

 protected:
  ~Transfer() = default;
  // The stage is idle again, and the object may be gone on return.
  virtual void ended(Outcome outcome) = 0;

  // Records the buffer. A receive calls this, sets `size_` and `length_` at the match, and then calls
  // `receive_stream` or `receive_rendezvous`.
  [[gnu::always_inline]] void hold(const dtype::Buffer& data) {
    // Copied field by field: a wider load of fields that were just stored cannot be forwarded, and would wait
    // for the previous send's store to the shm ring.
    data_.base = data.base;
    data_.size = data.size;
    data_.type = data.type;
    data_.first = data.first;
    data_.kind = data.kind;
    if (data.type != nullptr) type_ = data.type;
  }
  // `arrived` is the part of the stream that came before the match.
  void receive_stream(VirtualConnection& vc, Envelope envelope, Bytes arrived);
  void receive_rendezvous(VirtualConnection& vc, Bytes rts);
  // Stores a whole message. Returns false if the buffer is on a GPU and the driver has failed.
  [[gnu::always_inline]] bool unpack_message(const std::byte* bytes) {
    if (!data_.contiguous() && data_.kind != nullptr) [[unlikely]]
      return unpack_on_device(bytes);
    data_.unpack(0, length_, bytes);
    return true;
  }

  dtype::Buffer data_;
  Ref<const dtype::Datatype> type_;
  // Bytes: moved_ <= length_ <= size_.
  std::size_t size_ = 0;    // Of the message.
  std::size_t length_ = 0;  // How much of it the receiver has room for.
  Envelope sent_envelope_{};

 private:
  struct OnDevice {
    Rts::Form form = Rts::Form::bare;  // Unless it is one of a GPU's. Any step may set it to `failed`.
    DeviceSource source{};
    std::vector<std::byte> short_message;
    memory::Block packed;  // What the other end takes or the adapter fills, in place of the user's buffer.
    std::optional<DevicePipeline> pipeline;
  };
  // What an RTS keeps registered until it is answered, and what a GPU's data needs until the end.
  struct Registrations {
    RegisteredBuffer data, list;  // With chunks, `data` lists only the first, and `list` holds `keys`.
    std::vector<ChunkKey> keys;
    netmod::FurtherKeys further_keys;
    std::vector<iovec> runs;  // For a neighbour, in place of all the rest.
    OnDevice device;
  };

  [[gnu::cold]] void check_runs(std::size_t offset, std::size_t size) const;
  bool advance(VirtualConnection& vc) final;
  void sent() final;
  void abandoned() final { end(Outcome::peer_failed); }
  void prepare_retry(VirtualConnection& vc) final { renew_eager_budget(vc); }
  bool register_source(const dtype::Buffer& source);
  void register_later_chunks();
  void offer_source();
  void end_offer() {
    if (std::exchange(offered_, false)) --vc_->channel().offered_sends;
    registrations_.reset();
  }
  bool send_eagerly();
  bool send_rts();
  bool send_fragments();
  void request_fragments(Token sender, std::size_t from = 0);
  // Returns how much of the start of the data it has copied.
  std::size_t copy_from_neighbour(const Rts& rts, const Source& source);
  runtime::Task read(Rts rts, std::vector<netmod::Segment> remote, RegisteredBuffer first, std::size_t chunk,
                     netmod::FurtherKeys remote_keys);

  bool has_failed_on_device() const {
    return registrations_ && registrations_->device.form == Rts::Form::failed;
  }
  void start_from_device(VirtualConnection& vc, bool is_short);
  void stage_short_message();
  void offer_device_source();
  DevicePipeline& pipeline();
  bool send_device_fragments();
  bool unpack_on_device(const std::byte* bytes) noexcept;
  void store_device_fragment(std::size_t offset, Bytes fragment);
  void end_for_senders_device();
  void receive_from_device(const Rts& rts, Bytes rest);
  runtime::Task await_device_copy(Token sender, memory::Block mapped,
                                  std::unique_ptr<memory::PendingCopy> copy);
  RegisteredBuffer register_device_destination();
  Outcome finish_read_into_device();

  void end(Outcome outcome) {
    VB_ASSERT(stage_ != Stage::idle);
    stage_ = Stage::idle;
    end_offer();
    ended(outcome);
  }
  Token token() { return reinterpret_cast<Token>(this); }

  Stage stage_ = Stage::idle;
  bool offered_ = false;      // Its RTS carries a Source.
  std::size_t moved_ = 0;     // How much has been sent.
  std::size_t expected_ = 0;  // Where the last fragment that will arrive ends.
  Token receiver_ = 0;
  VirtualConnection* vc_ = nullptr;
  std::unique_ptr<Registrations> registrations_;
};

// For the layer that matches: what it must know of a message that has no receive yet.
inline std::size_t size_in_rts(Bytes rts) { return load<Rts>(rts.data()).size; }
inline Token sender_in_rts(Bytes rts) { return load<Rts>(rts.data()).sender; }
// The fragments of the stream that has just started go to `target`.
inline void direct_stream(VirtualConnection& vc, Envelope envelope, FragmentTarget& target) {
  IncomingStreams::of(vc)[priority_of(envelope)] = &target;
}
// Answers a CANCEL whose RTS has been taken out of matching.
inline void confirm_cancel(VirtualConnection& vc, Cancel cancel) {
  vc.send(runtime::Message::fin, Fin{cancel.sender, 1});
}

// The fast path: does a whole standard-mode send if that is possible at once, and otherwise returns false.
[[gnu::always_inline]] inline bool send_now(VirtualConnection& vc, Envelope envelope,
                                            const dtype::Buffer& data) {
  PeerState& peer = PeerState::of(vc);
  if (!data.contiguous() || data.size > vc.max_single_message || data.size > eager_limit.size() ||
      !vc.idle() || peer.throttled != 0 || !peer.has_eager_budget() ||
      !vc.try_send(runtime::Message::eager, envelope, data.base, data.size)) {
    return false;
  }
  peer.charge_eager(data.size);
  vc.traffic().eager.add(data.size);
  return true;
}

// Sends a few bytes in a message that overtakes the VC's backlog and ignores flow control. The caller's
// protocol must bound how many of these can be unexpected at the receiver.
void notify(VirtualConnection& vc, Envelope envelope, Bytes payload = {});

// Stands in for a message, in its order, and fails the receive that it matches.
inline void send_no_data(VirtualConnection& vc, Envelope envelope) {
  vc.send(runtime::Message::no_data, envelope, {}, priority_of(envelope));
}

}  // namespace vb::protocol
