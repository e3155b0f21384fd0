// The receiver's half of the protocols in wire.hpp, once a receive has met its message.
#include "base/log.hpp"
#include "dtype/sanitizer.hpp"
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

// Replaces the two segments of an RTS with chunks by all the chunks, which have the first one's key so far.
void list_chunks(const Rts& rts, std::vector<Segment>& remote) {
  const Segment first = remote[0];
  remote.clear();
  for (std::size_t at = 0; at < rts.size; at += first.length)
    remote.push_back({first.address + at, std::min<std::size_t>(first.length, rts.size - at), first.key});
}

}  // namespace

void Transfer::check_runs(std::size_t offset, std::size_t size) const {
  if (offset < data_.size) dtype::check_writable(data_.slice(offset, std::min(size, data_.size - offset)));
}

void Transfer::receive_stream(VirtualConnection& vc, Envelope envelope, Bytes arrived) {
  stage_ = Stage::receiving;
  vc_ = &vc;
  expected_ = size_;
  direct_stream(vc, envelope, *this);
  vc.check_peer();
  if (!arrived.empty()) store_fragment(0, arrived);
}

void Transfer::store_fragment(std::size_t offset, Bytes fragment) {
  if (offset == DataHeader::failed) [[unlikely]]
    return end_for_senders_device();
  VB_ASSERT(stage_ == Stage::receiving && offset + fragment.size() <= expected_);
  if (data_.kind != nullptr) [[unlikely]]
    return store_device_fragment(offset, fragment);
  check_store(offset, fragment.size());
  if (offset < length_) data_.unpack(offset, std::min(fragment.size(), length_ - offset), fragment.data());
  if (offset + fragment.size() == expected_) end(Outcome::done);
}

void Transfer::receive_rendezvous(VirtualConnection& vc, Bytes message) {
  const auto rts = load<Rts>(message.data());
  Bytes rest = message.subspan(sizeof(Rts));
  netmod::FurtherKeys further_keys{};
  if (rts.has_further_keys != 0) {
    further_keys = load<netmod::FurtherKeys>(rest.data());
    rest = rest.subspan(sizeof further_keys);
  }
  stage_ = Stage::receiving;
  vc_ = &vc;
  check_store(0, length_);
  if (rts.form >= Rts::Form::with_device_source) return receive_from_device(rts, rest);
  if (rts.form == Rts::Form::with_data || length_ == 0) {
    vc.send(Message::fin, Fin{rts.sender, 0});
    return end(unpack_message(rest.data()) ? Outcome::done : Outcome::device_failed);
  }
  if (rts.form == Rts::Form::with_source && data_.kind != nullptr) return request_fragments(rts.sender);
  if (rts.form == Rts::Form::with_source) {
    const std::size_t copied = copy_from_neighbour(rts, rest.size() == sizeof(Source)
                                                            ? load<Source>(rest.data())
                                                            : Source{load<std::uint64_t>(rest.data()), {}});
    if (copied < length_) return request_fragments(rts.sender, copied);
    vc.send(Message::fin, Fin{rts.sender, 0});
    return end(Outcome::done);
  }
  if (rts.form != Rts::Form::bare) {
    const std::size_t chunk = registration_chunk(data_.slice(0, length_));
    if (auto local = data_.kind != nullptr ? register_device_destination()
                                           : RegisteredBuffer::of(vc.netmod(), data_.slice(0, chunk),
                                                                  netmod::Access::destination)) {
      std::vector<Segment> remote(rest.size() / sizeof(Segment));
      std::memcpy(remote.data(), rest.data(), rest.size());
      stage_ = Stage::reading;
      return read(rts, std::move(remote), std::move(local), chunk, further_keys).start_on_any_thread();
    }
    VB_LOG(protocol,
           "{} bytes from rank {}: CTS instead of RDMA, since the receive's blocks are short or cannot be "
           "registered",
           length_, vc.peer);
  }
  request_fragments(rts.sender);
}

void Transfer::request_fragments(Token sender, std::size_t from) {
  stage_ = Stage::receiving;
  expected_ = length_;
  vc_->send(Message::cts, Cts{sender, reinterpret_cast<Token>(static_cast<FragmentTarget*>(this))},
            bytes_of(Wanted{from, length_}));
  if (netmod::Neighbour* neighbour = vc_->endpoint.neighbour()) neighbour->expect_handling();
}

// An RDMA read scatters locally but is contiguous at the sender, so each of the sender's segments takes at
// least one read. After a failure, the reads in flight must still complete before their buffers are released.
// `first` is the first `chunk` bytes of the receive. Each later chunk is registered while the reads of those
// before it are in flight.
runtime::Task Transfer::read(Rts rts, std::vector<Segment> remote, RegisteredBuffer first, std::size_t chunk,
                             netmod::FurtherKeys remote_keys) {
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
  const Segment key_list = remote.back();
  std::vector<ChunkKey> keys(rts.form == Rts::Form::with_chunks ? rts.segments : 0);
  if (!keys.empty()) list_chunks(rts, remote);

  const netmod::FurtherKeys local_keys =
      remote_keys[0] != 0 && chunk == length_
          ? first.add_further_rails(vc.netmod(), netmod::Access::destination)
          : netmod::FurtherKeys{};
  std::vector<RegisteredBuffer> local;
  std::optional<SegmentCursor> cursor(std::in_place, local.emplace_back(std::move(first)).segments,
                                      vc.endpoint.capabilities);
  std::size_t posted = 0, registered = chunk;
  bool refused = false;
  for (std::size_t i = 0; posted < length_ && reads.status == netmod::Status::ok && !refused;) {
    Segment& from = remote[i];
    if (posted == registered) {
      const dtype::Buffer next = data_.slice(registered, std::min(chunk, length_ - registered));
      refused = !local.emplace_back(RegisteredBuffer::of(vc.netmod(), next, netmod::Access::destination));
      cursor.emplace(local.back().segments, vc.endpoint.capabilities);
      registered += next.size;
    } else if (i > 0 && i < keys.size() && !keys[i].ready()) {
      co_await runtime::Until(vc.channel(), [&] {
        return reads.settles(
            rdma.get_copy(std::as_writable_bytes(std::span(keys)), {key_list.address, key_list.key}, reads));
      });
      co_await reads;
      refused = std::ranges::any_of(keys, &ChunkKey::refused);
    } else {
      if (i > 0 && i < keys.size()) from.key = keys[i].key;
      std::size_t taken = 0;
      const auto into = cursor->take(std::min<std::size_t>(from.length, registered - posted), taken);
      co_await runtime::Until(vc.channel(), [&] {
        return reads.settles(
            rdma.get_striped(into, local_keys, {from.address, from.key}, remote_keys, reads));
      });
      from.address += taken;
      from.length -= taken;
      posted += taken;
      if (from.length == 0) ++i;
    }
  }
  co_await reads;
  const bool arrived = reads.status == netmod::Status::ok;
  if (arrived && refused) {
    VB_LOG(protocol, "{} bytes from rank {}: CTS after all, since a chunk cannot be registered", length_,
           vc.peer);
    registrations_.reset();
    request_fragments(rts.sender);
    vc.check_peer();
    co_return;
  }
  check_store(0, posted);  // The buffer may have been freed while the adapter wrote to it.
  if (arrived) zero_copy_bytes.add_on(vc.channel().index, length_);
  vc.send(Message::fin, Fin{rts.sender, 0});  // After a failure this is dropped.
  local.clear();                              // The user may unmap the buffer as soon as the request is done.
  end(!arrived                ? Outcome::peer_failed
      : data_.kind != nullptr ? finish_read_into_device()
                              : Outcome::read_by_rdma);
}

}  // namespace vb::protocol
