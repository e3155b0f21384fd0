// An RC queue pair to one peer. Messages and RDMA share it, and so share one order. connection.cpp has the
// data path, and queue_pair.cpp has creation, connection, failure and destruction.
#pragma once

#include <algorithm>
#include <optional>

#include "netmod/verbs/connection_manager.hpp"
#include "netmod/verbs/context.hpp"

namespace vb::netmod::verbs {

class Connection final : Rdma, public Endpoint {
 public:
  Connection(VerbsContext& context, Peer peer);

  Post send(MessageType type, Header header, const void* payload, std::size_t size) override;
  std::byte* reserve(std::size_t size) override;
  Post commit(MessageType type, Header header, std::size_t size) override;
  Rdma* rdma() override { return this; }

  // The following are for the connector, which holds its mutex. `create_qp` throws std::system_error, and may
  // then be called again.
  void create_qp();
  std::uint32_t qpn() const { return qp_->qp_num; }
  // Moves the queue pair to IBV_QPS_RTS and the stage to `connected`, or returns an error number.
  int connect(const Path& path, const QpInfo& theirs);
  const QpInfo& remote_qp() const { return remote_qp_; }
  bool abandoned = false;  // It has failed or is closed, and the connector no longer touches its queue pair.

  // The following are for the context, on the data path. `peer_of` returns nothing for the wr_id of a
  // receive.
  static std::optional<Peer> peer_of(std::uint64_t wr_id) {
    return wr_id >> 32 != 0 ? std::optional<Peer>((wr_id >> 32) - 1) : std::nullopt;
  }
  void complete(const ibv_wc& completion);
  void add_credits(std::uint32_t credits) {
    if (depth_ == 0) [[unlikely]]
      open();
    credits_ += credits;
  }
  void count_credit() {
    if (++credits_to_return_ >= credit_return_threshold_ && !credit_return_waits_ && !return_credits())
        [[unlikely]]
      context_.credit_return_waits_.push_back(this);
  }
  bool return_credits();  // Returns false if that must wait for room in the send queue.
  bool drained();
  // Reports the endpoint as failed. The layers above know only the first rail's, so a second rail fails that
  // one.
  [[gnu::cold]] void fail(std::string reason);
  // Call this only once the queue pair is in the error state, has taken its last receive from the shared
  // queue, and has no completion left to poll.
  void destroy_qp();
  std::atomic<bool> last_wqe_reached{false};  // Set by the service thread.

  VerbsContext& context() const { return context_; }
  std::atomic<Stage> stage{Stage::created};  // Publishes `remote_qp_` to the data path.

 private:
  // What is left to do when a request has completed. All empty while the slot is free.
  struct Slot {
    Completion* completion;
    Completion* flush;
    std::byte* buffer;
    void* result;  // If set, `size` bytes of the buffer are copied here.
    std::uint32_t size;
    bool dispensable;  // It carries no data, so it may fail harmlessly if the peer has exited.
  };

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
  Post send_any(MessageType type, Header header, const void* payload, std::size_t size);
  bool stripe(std::span<const Segment> to, Remote from, Completion& completion);
  void open();
  bool try_open();
  bool has_room_now() const { return posted_ < post_limit_ && context_.cq_room_ != 0; }
  bool has_room() { return has_room_now() || (try_open() && has_room_now()); }
  // Whether the next request has room, and needs neither a signal nor a fence.
  bool may_post_unsignaled() const {
    return posted_ < unsignaled_limit_ && context_.cq_room_ != 0 && context_.unsignaled_allowance_ > 1;
  }
  void update_limits() {
    post_limit_ = completed_ >= held_until_ ? completed_ + depth_ : 0;
    unsignaled_limit_ = next_flags_ == 0 && buffers_ < most_buffers_
                            ? std::min(post_limit_, signaled_end_ + signal_interval_ - 1)
                            : 0;
  }
  bool has_buffer() const { return buffers_ < most_buffers_ && !context_.free_buffers_.empty(); }
  Slot& slot(std::uint64_t number) { return slots_[number & mask_]; }
  Post put_copy_any(Bytes from, Remote to);
  Post atomic(ibv_send_wr& request, Remote word, std::uint64_t operand, void* old, Completion& completion);
  // These fill in the context's request for the next slot.
  std::byte* take_buffer();
  void set_sge(const void* data, std::size_t size);
  std::size_t set_sge(std::span<const Segment> segments);
  void set_remote(Remote remote);
  void expect_reply(void* result, std::size_t size);
  // These post it, and only then update the counters, so that the adapter starts as early as it can. False
  // means that the endpoint has failed.
  bool post_send(ibv_send_wr& request);
  bool post_unsignaled(ibv_send_wr& request);
  void count_post(bool signaled);
  bool post(ibv_wr_opcode opcode, unsigned flags);
  std::uint32_t immediate(MessageType type) const;
  void count_message(std::size_t size);
  bool post_write(unsigned flags);
  void count_read(Completion& completion);
  Post post_read(ibv_wr_opcode opcode, Completion& completion);
  void retire_oldest(Status status);
  [[gnu::cold, gnu::noinline]] void post_refused(int error);
  [[gnu::cold, gnu::noinline]] Status status_after_error(const ibv_wc& completion, const Slot& request);
  void check_invariants() const;

  VerbsContext& context_;
  Owned<ibv_qp> qp_;
  const std::uint64_t id_ = std::uint64_t{peer + 1} << 32;  // The high half of every wr_id.
  // Work requests are numbered from 0. Those below `completed_` have been retired, those below
  // `signaled_end_` will be, and those below `posted_` are with the adapter:
  //   completed_ <= signaled_end_ <= posted_ <= completed_ + depth_
  // `update_limits` derives the two limits, below which a request may be posted at all, and unsignaled.
  std::uint64_t posted_ = 0, completed_ = 0;
  std::uint64_t post_limit_ = 0, unsignaled_limit_ = 0;
  std::uint64_t signaled_end_ = 0;
  std::uint32_t depth_ = 0;  // 0 until the data path has seen Stage::ready.
  // A credit lets one message be sent. Each that the peer granted is in `credits_`, with a message in flight,
  // in the peer's `credits_to_return_`, or on its way back.
  std::uint32_t credits_ = 0, credits_to_return_ = 0;
  // The context's send buffers that requests hold, and those of them from `signaled_end_` on:
  //   unsignaled_buffers_ <= buffers_ <= most_buffers_
  std::uint32_t unsignaled_buffers_ = 0, buffers_ = 0;
  unsigned next_flags_ = 0;  // IBV_SEND_SIGNALED or IBV_SEND_FENCE, to be set on the next request.
  std::uint32_t inline_size_ = 0;
  std::uint32_t short_end_ = 0;  // A payload shorter than this goes inline, and is copied without a call.
  const std::uint32_t sender_bits_ = Immediate::of(context_.self_, 0, 0).bits;
  const std::uint32_t mask_, signal_interval_, most_buffers_, credit_return_threshold_;
  bool credit_return_waits_ = false;
  bool unflushed_ = false;  // No read or atomic follows the last write.
  // Unless `unflushed_`, all writes are in the target's memory once `completed_` has reached this.
  std::uint64_t flushed_by_ = 0;
  std::uint64_t reads_end_ = 0;   // One past the last read or atomic.
  std::uint64_t held_until_ = 0;  // Nothing is posted until `completed_` has reached this.
  std::byte* reserved_ = nullptr;
  Connection* second_rail_ = nullptr;  // To the same peer, on the second rail.
  bool second_rail_is_next_ = false;
  std::vector<Slot> slots_;
  QpInfo remote_qp_{};
  ibv_wc first_error_{};  // Later ones only say that the queue was flushed.
  bool released_ = false;
};

}  // namespace vb::netmod::verbs
