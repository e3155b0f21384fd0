// The receiver's half of the protocols in wire.hpp, once a receive has met its message.
#include "base/log.hpp"
#include "protocol/transfer.hpp"

namespace vb::protocol {
namespace {

using netmod::Segment;
using runtime::Message;

Counter zero_copy_bytes{Category::pt2pt, "zero_copy_bytes",
                        "Bytes of messages read by RDMA straight into the receive's buffer."};

void on_data(runtime::Channel& channel, runtime::Peer from, DataHeader header, Bytes fragment) {
  FragmentTarget* target =
      header.receiver >= runtime::priorities
          ? reinterpret_cast<FragmentTarget*>(header.receiver)
          : IncomingStreams::of(channel.vc(from))[static_cast<Priority>(header.receiver)];
  target->store_fragment(header.offset, fragment);
}
const runtime::OnMessage<on_data> data_handler(Message::data);

}  // namespace

void Transfer::receive_stream(VirtualConnection& vc, Envelope envelope, Bytes arrived) {
  stage_ = Stage::receiving;
  vc_ = &vc;
  expected_ = size_;
  direct_stream(vc, envelope, *this);
  vc.check_peer();
  if (!arrived.empty()) store_fragment(0, arrived);
}

void Transfer::store_fragment(std::size_t offset, Bytes fragment) {
  VB_ASSERT(stage_ == Stage::receiving && offset + fragment.size() <= expected_);
  if (offset < length_) data_.unpack(offset, std::min(fragment.size(), length_ - offset), fragment.data());
  if (offset + fragment.size() == expected_) end(Outcome::done);
}

void Transfer::receive_rendezvous(VirtualConnection& vc, Bytes message) {
  const auto rts = load<Rts>(message.data());
  const Bytes rest = message.subspan(sizeof(Rts));
  stage_ = Stage::receiving;
  vc_ = &vc;
  if (rts.form == Rts::Form::with_data || length_ == 0) {
    vc.send(Message::fin, Fin{rts.sender, 0});
    data_.unpack(0, length_, rest.data());
    return end(Outcome::done);
  }
  if (rts.form != Rts::Form::bare) {
    if (auto local =
            RegisteredBuffer::of(vc.netmod(), data_.slice(0, length_), netmod::Access::destination)) {
      std::vector<Segment> remote(rest.size() / sizeof(Segment));
      std::memcpy(remote.data(), rest.data(), rest.size());
      stage_ = Stage::reading;
      return read(rts, std::move(remote), std::move(local)).start_on_any_thread();
    }
    VB_LOG(protocol,
           "{} bytes from rank {}: CTS instead of RDMA, since the receive's blocks are short or cannot be "
           "registered",
           length_, vc.peer);
  }
  expected_ = length_;
  vc.send(Message::cts, Cts{rts.sender, reinterpret_cast<Token>(static_cast<FragmentTarget*>(this))},
          bytes_of(length_));
}

// An RDMA read scatters locally but is contiguous at the sender, so each of the sender's segments takes at
// least one read. After a failure, the reads in flight must still complete before their buffers are released.
runtime::Task Transfer::read(Rts rts, std::vector<Segment> remote, RegisteredBuffer local) {
  VirtualConnection& vc = *vc_;
  netmod::Rdma& rdma = *vc.endpoint.rdma();
  runtime::Event reads(vc.channel());
  if (rts.form == Rts::Form::with_list) {
    const Segment list = remote[0];
    remote.resize(rts.segments);
    for (std::size_t at = 0; at < list.length; at += vc.max_payload()) {
      const auto part =
          std::as_writable_bytes(std::span(remote)).subspan(at, std::min(vc.max_payload(), list.length - at));
      co_await runtime::Until(vc.channel(), [&] {
        return reads.settles(rdma.get_copy(part, {list.address + at, list.key}, reads));
      });
    }
    co_await reads;
  }
  SegmentCursor cursor(local.segments, vc.endpoint.capabilities);
  std::size_t left = length_;
  for (Segment from : remote) {
    while (from.length > 0 && left > 0 && reads.status == netmod::Status::ok) {
      std::size_t taken = 0;
      const auto into = cursor.take(std::min(from.length, left), taken);
      co_await runtime::Until(vc.channel(), [&] {
        return reads.settles(rdma.get(into, {from.address, from.key}, reads));
      });
      from.address += taken;
      from.length -= taken;
      left -= taken;
    }
  }
  co_await reads;
  const bool arrived = reads.status == netmod::Status::ok;
  if (arrived) zero_copy_bytes.add_on(vc.channel().index, length_);
  vc.send(Message::fin, Fin{rts.sender, 0});  // After a failure this is dropped.
  local = {};                                 // The user may unmap the buffer as soon as the request is done.
  end(arrived ? Outcome::read_by_rdma : Outcome::peer_failed);
}

}  // namespace vb::protocol
