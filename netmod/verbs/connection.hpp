// An RC queue pair that an endpoint has borrowed. Messages and RDMA share it, and so share one order.
// connection.cpp has the data path, credits.cpp the flow control, queue_pair.cpp the start and the end, and
// recovery.cpp what happens if it breaks.
#pragma once

#include <algorithm>

#include "netmod/verbs/connection_manager.hpp"
#include "netmod/verbs/context.hpp"

namespace vb::netmod::verbs {

// What to add to the report of a lost message of that size.
std::string mtu_advice(std::size_t size);

class Connection {
 public:
  // The context's placeholder, which has no queue pair and never any room.
  explicit Connection(VerbsContext& context);

  // The following are for the connector, under the pool's mutex. The constructor throws std::system_error.
  Connection(VerbsContext& context, VerbsEndpoint& endpoint, std::uint32_t index, std::uint32_t serial,
             std::uint32_t psn);
  Connection(const Connection&) = delete;
  ~Connection();
  std::uint32_t qpn() const { return qp_->qp_num; }
  // Moves the queue pair to IBV_QPS_RTS and the stage to `connected`, or returns an error number.
  int connect(const Path& path, const Location& location, const QpInfo& theirs);
  const QpInfo& remote_qp() const { return remote_qp_; }
  VerbsContext& context() const { return context_; }
  VerbsEndpoint& endpoint() const { return *endpoint_; }

  // The following are for the thread that is using the context.
  void open();
  bool receives() const { return receives_; }
  void complete(const ibv_wc& completion);
  std::uint32_t messages_received() const { return handled_ + controls_less_refunds_; }
  [[gnu::cold, gnu::noinline]] void fail(std::string_view cause);
  void add_credits(std::uint32_t credits) { credits_ += credits; }
  void count_handled(Immediate immediate) {
    note_use();
    peer_flags_ |= immediate.bits;
    ++credits_to_return_;
    if (++handled_ == review_at_) [[unlikely]]
      review_credits();
  }
  void handle_control(Immediate immediate);
  bool send_controls();  // Returns false if some must wait.
  void resume_after_datagrams();
  bool drained();
  // Whether the peer may have left this connection while messages of it are still to be handled here.
  bool may_hold_last_messages() const {
    return !is_drained_ &&
           (phase_ == Phase::broken || condemned || (phase_ == Phase::close_sent && !close_received_));
  }
  bool may_execute() const { return stage != Stage::created && !is_drained_; }
  bool has_receipt() const { return receipt_.has_value(); }
  bool awaits_receipt() const { return receipt_sent_ && !receipt_; }
  void take_receipt(const Receipt& receipt, bool peer_has_warned);
  // Takes the next steps towards the end, if the connection is closing. Returns true once it may be
  // destroyed. `polled` is how many completions the context has taken since the last call, or more if it took
  // them all.
  bool advance_close(Clock::time_point now, std::uint32_t polled);
  // Leaves the endpoint, and fails all requests in flight.
  void release();

 private:
  friend class VerbsEndpoint;
  // A connection closes in order, so that nothing is lost. Each end stops posting, waits until its requests
  // are complete, and then sends CLOSE. Once it has both sent and received one, it may destroy its queue
  // pair.
  enum class Phase : std::uint8_t { unopened, open, quiescing, close_sent, broken, released };
  // What is left to do when a request has completed. All empty while the slot is free.
  struct Slot {
    Completion* completion;
    Completion* flush;
    std::byte* buffer;
    void* result;  // If set, `size` bytes of the buffer are copied here.
    std::uint32_t size;
    bool dispensable;  // It carries no data, so the process may exit without waiting for it.
  };

  // The endpoint calls these once it has seen that there is room.
  bool may_send_short(std::size_t size) const {
    return size < short_end_ && credits_ > 1 && may_post_unsignaled();
  }
  Post send_short(MessageType type, Header header, const void* payload, std::size_t size);
  std::byte* reserve(std::size_t size);
  Post commit(MessageType type, Header header, std::size_t size);
  Post put(std::span<const Segment> from, Remote to, Completion& completion);
  Post get(std::span<const Segment> to, Remote from, Completion& completion);
  Post put_short(Bytes from, Remote to);
  Post put_copy(Bytes from, Remote to);
  Post get_copy(std::span<std::byte> to, Remote from, Completion& completion);
  bool prepare_atomic();
  Post atomic(ibv_wr_opcode opcode, Remote word, std::uint64_t operand, void* old, Completion& completion);
  void fence();
  Post flush(Completion& completion);

  bool has_room() const { return posted_ < post_limit_ && context_.cq_room_ != 0; }
  // A request that moves none of the caller's data may pass a hold.
  bool has_room_for_control() const { return posted_ < completed_ + depth_ && context_.cq_room_ != 0; }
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
  void hold(std::uint64_t until) {
    held_until_ = until;
    update_limits();
  }
  void note_use() { last_use.set(context_.epoch_.load(std::memory_order_relaxed)); }
  bool has_buffer() const { return buffers_ < most_buffers_ && !context_.free_buffers_.empty(); }
  Slot& slot(std::uint64_t number) { return slots_[number & mask_]; }
  // These fill in the context's request for the next slot.
  std::byte* take_buffer();
  void set_sge(const void* data, std::size_t size);
  std::size_t set_sge(std::span<const Segment> segments);
  void set_remote(Remote remote);
  void expect_reply(void* result, std::size_t size);
  // These post it, and only then update the counters, so that the adapter starts as early as it can. False
  // means that the endpoint has failed.
  bool post_send(ibv_send_wr& request, ibv_wr_opcode opcode, unsigned flags, const ibv_sge* only);
  void count_post(bool signaled);
  bool post(ibv_wr_opcode opcode, unsigned flags);
  std::uint32_t immediate(MessageType type) const;
  void count_message(std::size_t size);
  bool post_write(unsigned flags);
  void count_read(Completion& completion);
  Post post_read(ibv_wr_opcode opcode, Completion& completion);
  void post_control(Control type, std::uint32_t credits, unsigned flags = 0);
  void post_probe();
  // Whether no completion is due that would prove the last read whole.
  bool needs_probe() const {
    return completed_ < doubted_end_ && signaled_end_ == doubted_end_ && depth_ != 0;
  }
  bool is_believed(std::uint64_t number);
  void retire_oldest(Status status);
  void check_invariants() const;

  [[gnu::noinline]] void review_credits();
  void widen_window(bool starved);
  void ask_others_for_credits();
  bool grant_is_due() const;
  void flush_controls();

  void stop_posting();
  void stop_queue_pair();
  void leave_endpoint();
  bool close_in_order(Clock::time_point now);
  bool drain(std::uint32_t polled);
  void finish_leftovers();

  // Returns true if the request counts as posted all the same.
  [[gnu::cold, gnu::noinline]] bool post_refused(int error);
  [[gnu::cold, gnu::noinline]] void note_error(const ibv_wc& completion);
  std::uint32_t size_of_failed_request() const;
  bool is_broken() const;
  void break_off();
  Receipt make_receipt() const;
  // Requests below `low` were executed, and those from `high` on were not. Of the one at `high`, the first
  // `packets` may have been.
  struct Executed {
    std::uint64_t low, high;
    std::uint32_t packets = 0;
  };
  std::optional<Executed> executed_range(const Receipt& receipt) const;
  void replay(VerbsEndpoint& to, std::uint64_t number, const Executed& executed);
  void warn_of_break(VerbsEndpoint& first);
  // For a broken connection that is drained. Returns true once the tunnel has what must be replayed.
  bool recover();

  VerbsContext& context_;
  Owned<ibv_qp> qp_;
  ibv_qp_ex* extended_ = nullptr;  // The same queue pair, if the provider has ibv_wr_*.
  // Work requests are numbered by their wr_id. Those below `completed_` have been retired, those below
  // `signaled_end_` will be, and those below `posted_` are with the adapter:
  //   completed_ <= signaled_end_ <= posted_ <= completed_ + depth_
  // `update_limits` derives the two limits, below which a request may be posted at all, and unsignaled.
  std::uint64_t posted_ = 0, completed_ = 0;
  std::uint64_t post_limit_ = 0, unsignaled_limit_ = 0;
  std::uint64_t signaled_end_ = 0;
  std::uint32_t depth_ = 0;  // 0 unless the phase is between `open` and `close_sent`.
  // The context's send buffers that requests hold, and those of them from `signaled_end_` on:
  //   unsignaled_buffers_ <= buffers_ <= most_buffers_
  std::uint32_t unsignaled_buffers_ = 0, buffers_ = 0;
  unsigned next_flags_ = 0;  // IBV_SEND_SIGNALED or IBV_SEND_FENCE, to be set on the next request.
  std::size_t inline_size_ = 0;
  std::size_t short_end_ = 0;     // A payload shorter than this goes inline, and is copied without a call.
  std::uint32_t index_bits_ = 0;  // The peer's index and the next message's number, as in an Immediate.
  const std::uint32_t mask_ = 0, signal_interval_ = 0, most_buffers_ = 0;

  // A credit lets one message be sent. This end has lent the peer `window_` of them. Each is with the peer,
  // with a message that is not yet handled, in `credits_to_return_`, or on its way back.
  std::uint32_t credits_ = 0, credits_to_return_ = 0, window_ = QueueSizes::least_credits;
  // Credits that the peer has spent. Once this reaches `grant_seen_at_`, the peer has had the last GRANT.
  std::uint32_t handled_ = 0, review_at_ = 1, grant_seen_at_ = 0;
  std::uint32_t peer_flags_ = 0;    // The immediate data of all messages since the last review, ORed.
  std::uint32_t surplus_ = 0;       // Other connections want this much of the window.
  std::uint32_t refund_asked_ = 0;  // By the peer's RECALL.
  std::uint32_t handled_when_asked_ = 0;
  bool recalled_ = false;  // A RECALL has had no REFUND yet.

  bool receives_ = false;
  bool unflushed_ = false;  // No read or atomic follows the last write.
  // Unless `unflushed_`, all writes are in the target's memory once `completed_` has reached this.
  std::uint64_t flushed_by_ = 0;
  std::uint64_t reads_end_ = 0;    // One past the last read or atomic.
  std::uint64_t held_until_ = 0;   // No data is posted until `completed_` has reached this.
  std::uint64_t doubted_end_ = 0;  // One past the last read whose completion was not believed.
  std::byte* reserved_ = nullptr;
  std::uint32_t stripes_ = 0;  // Reads that any rail could have taken. It says whose turn it is.
  std::vector<Slot> slots_;
  RequestLog log_;
  VerbsEndpoint* const endpoint_ = nullptr;
  QpInfo remote_qp_{};
  ibv_wc first_error_{};  // Later ones only say that the queue was flushed.
  std::uint32_t receive_psn_ = 0;
  // Added to `handled_`, this gives the number of messages received.
  std::uint32_t controls_less_refunds_ = 0;
  bool receipt_sent_ = false;
  bool peer_warns_ = false;                  // Of the break, so this end need not.
  std::optional<Receipt> receipt_;           // The peer's.
  Status leftover_status_ = Status::failed;  // Of the requests that are unfinished at the end.

  Phase phase_ = Phase::unopened;
  bool close_received_ = false;
  // While `posted_` equals this, only control messages have been posted.
  std::uint64_t unused_at_ = 0;
  // If a post waits for it, it stays open until then or until it is used.
  Clock::time_point kept_until_{};
  Clock::time_point closing_since_{}, probed_at_{};
  // After the last-WQE event, how many completions may still be ahead of this queue pair's last.
  std::optional<std::uint32_t> left_to_poll_;
  bool is_drained_ = false;  // The queue pair is stopped, and the completion queue has nothing more of it.

 public:
  const Peer peer = 0;
  const std::uint32_t index = 0, serial = 0, psn = 0;
  RelaxedCounter last_use;  // The pool's epoch at that time.
  // These two change under the pool's mutex. A discarded connection is never opened.
  Stage stage = Stage::created;
  std::atomic<bool> discarded{false};
  // It will be destroyed: the pool has evicted it, the peer has closed it, or it is broken or released.
  std::atomic<bool> closing{false};
  std::atomic<bool> condemned{false};  // It must break, whether or not a request fails.
  std::atomic<bool> peer_gone{false}, last_wqe_reached{false};  // Set by the service thread.
};

}  // namespace vb::netmod::verbs
