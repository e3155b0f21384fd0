// The sender's half of the protocols in wire.hpp.
#include <algorithm>

#include "base/error.hpp"
#include "pt2pt/transfer.hpp"

namespace vb::pt2pt {

IntegerSetting eager_limit{
    Category::pt2pt,
    "eager_limit",
    256 << 10,
    {0, 1 << 30},
    "The longest message that is sent before its receive is posted. Over verbs, one that "
    "exceeds a packet buffer waits in any case, to go by RDMA.",
    Change::any_time};

namespace {

using runtime::Message;

Counter pipelined_bytes{Category::pt2pt, "pipelined_bytes",
                        "Bytes of long messages that were sent by copying, in pieces."};

bool has_rdma(const VirtualConnection& vc) { return vc.netmod.limits().max_segments != 0; }
std::size_t single_limit(const VirtualConnection& vc) {
  return std::min({vc.max_payload, longest_single_message, eager_limit.size()});
}

Transfer& sender(Token token) { return *reinterpret_cast<Transfer*>(token); }

void on_cts(Channel& /*channel*/, runtime::Peer /*from*/, Cts cts, Bytes length) {
  sender(cts.sender).accept_cts(cts.receiver, load<std::uint64_t>(length.data()));
}
void on_fin(Channel& /*channel*/, runtime::Peer /*from*/, Fin fin, Bytes /*none*/) {
  sender(fin.sender).accept_fin(fin.cancelled != 0);
}
const runtime::OnMessage<on_cts> cts_handler(Message::cts);
const runtime::OnMessage<on_fin> fin_handler(Message::fin);

}  // namespace

void Transfer::start_send(VirtualConnection& vc, Envelope to_match, const dtype::Buffer& from,
                          bool synchronous) {
  hold(from);
  envelope = to_match;
  vc_ = &vc;
  size_ = length_ = from.size;
  moved_ = 0;
  priority = priority_of(to_match);
  receiver_ = static_cast<Token>(priority);
  const bool single = size_ <= single_limit(vc);
  if (synchronous || size_ > eager_limit.size() || (!single && has_rdma(vc))) {
    stage_ = Stage::rts;
    if (!single && has_rdma(vc)) register_source();
  } else {
    stage_ = single ? Stage::eager : Stage::stream_start;
  }
  vc.submit(*this);
}

void Transfer::register_source() {
  RegisteredBuffer data = RegisteredBuffer::of(vc_->netmod, data_, netmod::Access::source);
  if (!data) return;
  for (std::size_t i = 0; i < data.segments.size(); ++i) data.segments[i].key = data.remote_keys[i];
  RegisteredBuffer list;
  if (const Bytes bytes = std::as_bytes(std::span(data.segments));
      sizeof(Rts) + bytes.size() > vc_->max_payload) {
    list = RegisteredBuffer::of(vc_->netmod, dtype::Buffer::raw(bytes.data(), bytes.size()),
                                netmod::Access::source);
    if (!list) return;
    list.segments[0].key = list.remote_keys[0];
  }
  exposure_ = std::make_unique<Exposure>(Exposure{std::move(data), std::move(list)});
}

bool Transfer::advance(VirtualConnection& vc) {
  if (stage_ == Stage::fragments) return send_fragments();
  // A throttle applies to the sends that were queued before it came, too.
  if ((vc.throttled & bit_of(priority)) != 0) stage_ = Stage::rts;
  if (stage_ == Stage::rts) return send_rts();
  return vc.has_eager_budget() && send_eagerly();
}

bool Transfer::send_eagerly() {
  if (stage_ == Stage::eager) {
    std::byte* place = vc_->endpoint.reserve(size_);
    if (place == nullptr) return false;
    data_.share(0, size_, place, vc_->endpoint.streaming);
    vc_->commit(Message::eager, envelope, size_);
  } else {
    if (!vc_->try_send(Message::stream_start, envelope, &size_, sizeof(size_))) return false;
    stage_ = Stage::fragments;
  }
  vc_->charge_eager(size_);
  vc_->traffic.eager.add(size_);
  return stage_ == Stage::eager || send_fragments();
}

void Transfer::sent() {
  if (stage_ == Stage::rts) {
    stage_ = Stage::rts_sent;
  } else {
    finish();
  }
}

bool Transfer::send_rts() {
  Rts rts{size_, token(), 0, Rts::Form::bare};
  dtype::Buffer rest;
  if (exposure_) {
    const auto& segments = (exposure_->list ? exposure_->list : exposure_->data).segments;
    rts.form = exposure_->list ? Rts::Form::with_list : Rts::Form::with_segments;
    rts.segments = exposure_->data.segments.size();
    rest = dtype::Buffer::raw(segments.data(), std::span(segments).size_bytes());
  } else if (vc_->throttled == 0 && vc_->has_eager_budget() && size_ + sizeof(Rts) <= single_limit(*vc_)) {
    rts.form = Rts::Form::with_data;
    rest = data_;
  }
  std::byte* place = vc_->endpoint.reserve(sizeof(rts) + rest.size);
  if (place == nullptr) return false;
  std::memcpy(place, &rts, sizeof(rts));
  rest.pack(0, rest.size, place + sizeof(rts));
  vc_->commit(Message::rts, envelope, sizeof(rts) + rest.size);
  vc_->traffic.rendezvous.add(size_);
  if (rts.form == Rts::Form::with_data) vc_->charge_eager(size_);
  return true;
}

bool Transfer::send_fragments() {
  // The two copies overlap except for one fragment, and each fragment costs a message.
  const std::size_t usual =
      std::min(std::max<std::size_t>(std::bit_floor(length_ / 4), longest_single_message), vc_->max_payload);
  while (moved_ < length_) {
    const std::size_t size = std::min(usual, length_ - moved_);
    std::byte* place = vc_->endpoint.reserve(size);
    if (place == nullptr) return false;
    data_.share(moved_, size, place, vc_->endpoint.streaming);
    vc_->commit(Message::data, DataHeader{receiver_, moved_}, size);
    moved_ += size;
  }
  pipelined_bytes.add_on(channel->index, length_);
  return true;
}

void Transfer::accept_cts(Token receiver, std::size_t length) {
  exposure_.reset();
  receiver_ = receiver;
  length_ = length;
  stage_ = Stage::fragments;
  vc_->submit(*this);
}

void Transfer::accept_fin(bool cancelled) {
  static constinit std::atomic_flag warned;
  if (cancelled && stage_ == Stage::given_up && !warned.test_and_set()) {
    warn(
        "a message of {} bytes with tag {} was never received, and its communicator has ended; receive or "
        "cancel every message",
        size_, envelope.tag);
  }
  exposure_.reset();
  status.cancelled = cancelled ? 1 : 0;
  finish();
}

}  // namespace vb::pt2pt
