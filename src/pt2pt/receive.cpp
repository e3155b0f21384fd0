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

void Transfer::start_receive(Arrival& arrival, const dtype::Buffer& into) {
  hold(into);
  take_from(arrival);
}

void Transfer::take_from(Arrival& arrival) {
  envelope = arrival.envelope();
  Channel& home = *channel;  // The transfer may be gone before the arrival is.
  on_taken.raise(arrival.envelope(), arrival.message_size());
  if (arrival.protocol == Arrival::Protocol::offer) {
    accept_offer(home.vc(arrival.from), arrival.envelope(), arrival.stored());
  } else if (arrival.filled == arrival.room) {
    accept_eager(arrival.envelope(), arrival.stored());
  } else {
    accept_stream(home.vc(arrival.from), arrival.envelope(), arrival.room, arrival.stored());
  }
  arrival.destroy(home);
}

void Transfer::accept_stream(VirtualConnection& vc, Envelope message, std::size_t size, Bytes arrived) {
  matched(message, size);
  expected_ = size;
  vc.arriving[priority_of(message)] = static_cast<Sink*>(this);
  if (!arrived.empty()) absorb(0, arrived);
}

void Transfer::absorb(std::size_t offset, Bytes piece) {
  if (offset < length_) data_.unpack(offset, std::min(piece.size(), length_ - offset), piece.data());
  if (offset + piece.size() == expected_) finish();
}

void Transfer::accept_offer(VirtualConnection& vc, Envelope message, Bytes offer_bytes) {
  const auto offer = load<Offer>(offer_bytes.data());
  const Bytes rest = offer_bytes.subspan(sizeof(Offer));
  matched(message, offer.size);
  on_rendezvous.raise(message, offer.size);
  if (offer.form == Offer::Form::with_data || length_ == 0) {
    vc.send(Message::finish, Finish{offer.sender, 0});
    data_.unpack(0, length_, rest.data());
    return finish();
  }
  if (offer.form != Offer::Form::bare) {
    if (Pinned local = Pinned::of(vc.netmod, data_.slice(0, length_), netmod::Access::destination)) {
      std::vector<Segment> remote(rest.size() / sizeof(Segment));
      std::memcpy(remote.data(), rest.data(), rest.size());
      return read(vc, offer, std::move(remote), std::move(local)).start();
    }
  }
  expected_ = length_;
  vc.send(Message::pull, Pull{offer.sender, reinterpret_cast<Token>(static_cast<Sink*>(this))},
            bytes_of(length_));
}

// A read scatters locally but is contiguous at the sender, so each of the sender's segments takes at least
// one.
runtime::Task Transfer::read(VirtualConnection& vc, Offer offer, std::vector<Segment> remote, Pinned local) {
  netmod::Rdma& rdma = *vc.endpoint.rdma();
  runtime::Event reads(*channel);
  if (offer.form == Offer::Form::with_list) {
    const Segment list = remote[0];
    remote.resize(offer.segments);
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
  vc.send(Message::finish, Finish{offer.sender, 0});
  local = {};  // The user may unmap the buffer as soon as the request is done.
  finish();
}

}  // namespace vb::pt2pt
