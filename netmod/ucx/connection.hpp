// One channel's traffic to one peer. UCP guarantees no order. So an operation that must follow a put waits
// until the put has been flushed, and one that follows a fence waits for the replies to earlier reads.
#pragma once

#include "netmod/ucx/worker.hpp"

namespace vb::netmod::ucx {

class Connection final : public Endpoint, Rdma {
 public:
  // `buffered` counts the bytes that all of the channel's connections hold for UCX.
  Connection(PeerState& remote, unsigned channel, std::size_t& buffered)
      : Endpoint(remote.peer, ucx_capabilities),
        worker_(remote.worker),
        remote_(remote),
        buffered_(buffered),
        channel_(channel) {
    const Guard guard = worker_.guard();
    ++remote_.open_connections;
  }

  Post send(MessageType type, Header header, const void* payload, std::size_t size) override;
  std::byte* reserve(std::size_t size) override;
  Post commit(MessageType type, Header header, std::size_t size) override;
  Rdma* rdma() override { return this; }

  // The channel has run the handler of a message from this peer.
  void handled(const Frame& frame);
  bool heard() const { return heard_; }
  // These need the worker's lock.
  void ended(Operation& operation);
  bool drained();

 private:
  using Kind = Operation::Kind;

  Post put(std::span<const Segment> from, Remote to, Completion& completion) override;
  Post get(std::span<const Segment> to, Remote from, Completion& completion) override;
  Post put_copy(Bytes from, Remote to) override;
  Post get_copy(std::span<std::byte> to, Remote from, Completion& completion) override;
  Post fetch_add(Remote word, std::uint64_t add, void* old, Completion& completion) override;
  Post compare_swap(Remote word, std::uint64_t expected, std::uint64_t desired, void* old,
                    Completion& completion) override;
  void fence() override;
  Post flush(Completion& completion) override;

  void release() override;
  Post atomic(Key key, Atomic asked, void* old, Completion& completion);
  // Whether the peer has exited in good order. Operations that need no reply are then dropped, and the others
  // fail.
  bool departed() const {
    return usable() && remote_.failure != UCS_OK && remote_.fault.empty() && worker_.closing;
  }
  bool has_room();
  // Whether all puts have arrived. If not, it starts a flush.
  bool puts_flushed();
  // These return null if the post must be retried or has failed.
  ucp_rkey_h key_to_write(Remote to, std::size_t length);
  ucp_rkey_h key_to_read(Remote from, std::size_t length);
  Operation::Owned begin(Kind kind, std::size_t size, Completion* completion = nullptr);
  Post read(std::span<const Segment> to, Remote from, Completion& completion);

  Worker& worker_;
  PeerState& remote_;
  std::size_t& buffered_;
  const std::uint8_t channel_;
  // Operations in flight, and how many of them are reads or atomics: reads_ <= operations_.
  std::uint32_t operations_ = 0, reads_ = 0;
  bool released_ = false;
  bool fenced_ = false;
  std::vector<Range> written_;    // The target ranges of puts that may not have arrived.
  bool flushing_ = false;         // UCX is flushing those.
  Remote last_unflushed_byte_{};  // The last byte put, unless a read has followed.
  std::byte scratch_{};
  // These are guarded by the channel, and not by the worker's lock.
  Operation::Owned reserved_;
  std::uint32_t credit_to_return_ = 0;
  bool heard_ = false;
};

}  // namespace vb::netmod::ucx
