// The receiver's half of the protocols in wire.hpp, once a receive has met its message.
#include "pt2pt/transfer.hpp"

namespace vb::pt2pt {
namespace {

using netmod::Post;
using netmod::Segment;
using runtime::Message;

Counter zero_copy_bytes{Category::pt2pt, "zero_copy_bytes",
                        "Bytes of messages read by RDMA straight into the receive's buffer."};
MessageEvent on_taken{Category::pt2pt, "message_unexpected_matched",
                      "A receive has taken a message that was waiting for it."};
MessageEvent on_rendezvous{Category::pt2pt, "message_rendezvous_matched",
                           "A receive has met a message whose sender waits for it."};

}  // namespace

void Transfer::start_receive(UnexpectedMessage& unexpected, const dtype::Buffer& into) {
  hold(into);
  take_from(unexpected);
}

void Transfer::take_from(UnexpectedMessage& unexpected) {
  envelope = unexpected.envelope();
  Channel& home = *channel;  // The transfer may be gone before the arrival is.
  on_taken.raise(unexpected.envelope(), unexpected.message_size());
  if (unexpected.protocol == UnexpectedMessage::Protocol::rts) {
    accept_rts(home.vc(unexpected.from), unexpected.envelope(), unexpected.stored());
  } else if (unexpected.filled == unexpected.room) {
    accept_eager(unexpected.envelope(), unexpected.stored());
  } else {
    accept_stream(home.vc(unexpected.from), unexpected.envelope(), unexpected.room, unexpected.stored());
  }
  unexpected.destroy(home);
}

void Transfer::accept_stream(VirtualConnection& vc, Envelope message, std::size_t size, Bytes arrived) {
  matched(message, size);
  expected_ = size;
  vc.arriving[priority_of(message)] = static_cast<FragmentTarget*>(this);
  if (!arrived.empty()) store_fragment(0, arrived);
}

void Transfer::store_fragment(std::size_t offset, Bytes fragment) {
  if (offset < length_) data_.unpack(offset, std::min(fragment.size(), length_ - offset), fragment.data());
  if (offset + fragment.size() == expected_) finish();
}

void Transfer::accept_rts(VirtualConnection& vc, Envelope message, Bytes rts_bytes) {
  const auto rts = load<Rts>(rts_bytes.data());
  const Bytes rest = rts_bytes.subspan(sizeof(Rts));
  matched(message, rts.size);
  on_rendezvous.raise(message, rts.size);
  if (rts.form == Rts::Form::with_data || length_ == 0) {
    vc.send(Message::fin, Fin{rts.sender, 0});
    data_.unpack(0, length_, rest.data());
    return finish();
  }
  if (rts.form != Rts::Form::bare) {
    if (RegisteredBuffer local =
            RegisteredBuffer::of(vc.netmod, data_.slice(0, length_), netmod::Access::destination)) {
      std::vector<Segment> remote(rest.size() / sizeof(Segment));
      std::memcpy(remote.data(), rest.data(), rest.size());
      return read(vc, rts, std::move(remote), std::move(local)).start();
    }
  }
  expected_ = length_;
  vc.send(Message::cts, Cts{rts.sender, reinterpret_cast<Token>(static_cast<FragmentTarget*>(this))},
          bytes_of(length_));
}

// A read scatters locally but is contiguous at the sender, so each of the sender's segments takes at least
// one.
runtime::Task Transfer::read(VirtualConnection& vc, Rts rts, std::vector<Segment> remote,
                             RegisteredBuffer local) {
  netmod::Rdma& rdma = *vc.endpoint.rdma();
  runtime::Event reads(*channel);
  if (rts.form == Rts::Form::with_list) {
    const Segment list = remote[0];
    remote.resize(rts.segments);
    for (std::size_t at = 0; at < list.length; at += vc.max_payload) {
      const auto part =
          std::as_writable_bytes(std::span(remote)).subspan(at, std::min(vc.max_payload, list.length - at));
      co_await runtime::Until(*channel, [&] {
        return rdma.get_copy(part, {list.address + at, list.key}, reads) != Post::retry;
      });
    }
    co_await reads;
  }
  SegmentCursor cursor(local.segments, vc.netmod.limits());
  std::size_t left = length_;
  for (Segment from : remote) {
    while (from.length > 0 && left > 0) {
      std::size_t taken = 0;
      const auto into = cursor.take(std::min(from.length, left), taken);
      co_await runtime::Until(*channel, [&] {
        return rdma.get(into, {from.address, from.key}, reads) != Post::retry;
      });
      from.address += taken;
      from.length -= taken;
      left -= taken;
    }
  }
  co_await reads;
  zero_copy_bytes.add_on(channel->index, length_);
  vc.send(Message::fin, Fin{rts.sender, 0});
  local = {};  // The user may unmap the buffer as soon as the request is done.
  finish();
}

}  // namespace vb::pt2pt
