// A UD queue pair with its receive buffers. Datagrams may be lost, repeated or reordered. A send through a
// link that has just failed may stop the queue pair, which then starts again by itself under the same number.
#pragma once

#include "netmod/verbs/device.hpp"

namespace vb::netmod::verbs {

class UdQueuePair {
 public:
  static constexpr std::size_t most_header = 144;
  struct Sizes {
    std::uint32_t sends, receives;
    std::size_t datagram;  // The longest that it receives.
    std::size_t bytes() const;
  };
  // Receives complete on `cq`, with `tag` in the upper half of their wr_id.
  UdQueuePair(const Device& device, ibv_cq* cq, Sizes sizes, std::uint64_t tag = 0);

  std::uint32_t qpn() const { return qp_->qp_num; }
  // Copies `header`. `body` may be empty, and must stay until `has_left` says that the datagram has. Returns
  // an error number, which is ENOBUFS while the send queue is full.
  int send(ibv_ah* path, std::uint32_t qpn, Bytes header, ibv_sge body = {}, unsigned flags = 0);
  // Datagrams are numbered from 1, and this is the last one's number.
  std::uint64_t posted() const { return posted_; }
  bool has_left(std::uint64_t number) { return completed_ >= number || (reap(), completed_ >= number); }
  // Takes the completions of sends. A caller whose datagrams get no answer must do so, to notice an error.
  void reap();

  // The datagram of a receive, or nothing if that failed or it was too long. It is 8-byte aligned.
  Bytes received(const ibv_wc& completion) const;
  // Gives that buffer back to the adapter. Throws std::system_error.
  void repost(const ibv_wc& completion);

 private:
  std::byte* buffer(std::uint32_t index) const;
  void post_receive(std::uint32_t index);
  void move(ibv_qp_state state, int fields = 0);
  void start();
  void stop();

  const Device& device_;
  const Sizes sizes_;
  const std::uint64_t tag_;
  RegisteredArena arena_;
  std::uint64_t posted_ = 0, completed_ = 0;
  // Once it has stopped: how many receive buffers it has yet to give back, after which it starts again.
  std::uint32_t flushing_ = 0;
  Owned<ibv_cq> sent_;
  Owned<ibv_qp> qp_;
};

}  // namespace vb::netmod::verbs
