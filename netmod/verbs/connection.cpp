// The data path of a connection.
#include "netmod/verbs/connection.hpp"

#include <algorithm>
#include <utility>

#include "base/counter.hpp"
#include "base/log.hpp"
#include "netmod/verbs/connector.hpp"

namespace vb::netmod::verbs {
namespace {

Counter messages{Category::verbs, "verbs_messages",
                 "Messages sent over verbs, without those that only return credits."};
Counter bytes_copied{Category::verbs, "verbs_bytes_copied",
                     "Payload bytes sent or fetched through the verbs netmod's buffers."};
Counter rdma_bytes{Category::verbs, "verbs_rdma_bytes",
                   "Bytes that this process has moved by RDMA read or write."};
Counter atomics{Category::verbs, "verbs_atomics", "Atomic operations given to the adapter."};
Counter flush_reads{Category::verbs, "verbs_flush_reads", "Flushes that needed a round trip of their own."};
Counter striped_bytes{Category::verbs, "verbs_striped_bytes",
                      "Bytes that were read through the second adapter."};
Counter signaled{Category::verbs, "verbs_signalled", "Work requests that asked for a completion."};

void write_header(std::byte* message, Header header) {
  std::memcpy(message, &header.first, sizeof header.first);
  // This stops the compiler from merging the two stores, which would pass through the stack and stall store
  // forwarding.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(message + sizeof header.first, &header.second, sizeof header.second);
}

}  // namespace

inline std::byte* Connection::take_buffer() {
  std::byte* buffer = context_.free_buffers_.back();
  context_.free_buffers_.pop_back();
  ++buffers_;
  ++unsignaled_buffers_;
  if (++context_.unsignaled_buffers_ >= most_buffers_ || 2 * unsignaled_buffers_ >= most_buffers_) {
    next_flags_ |= IBV_SEND_SIGNALED;
  }
  return slot(posted_).buffer = buffer;
}

inline void Connection::set_sge(const void* data, std::size_t size) {
  context_.sge_.addr = address_of(data);
  context_.sge_.length = size;
  context_.wr_.sg_list = &context_.sge_;
  context_.wr_.num_sge = 1;
}

inline std::size_t Connection::set_sge(std::span<const Segment> segments) {
  ibv_sge* sge = context_.wr_.sg_list = context_.sges_.data();
  context_.wr_.num_sge = static_cast<int>(segments.size());
  std::size_t size = 0;
  for (const auto& [address, length, key] : segments) {
    *sge++ = {address, static_cast<std::uint32_t>(length), static_cast<std::uint32_t>(key)};
    size += length;
  }
  rdma_bytes.add_on(context_.channel, size);
  return size;
}

inline void Connection::set_remote(Remote remote) {
  context_.wr_.wr.rdma = {remote.address, static_cast<std::uint32_t>(remote.key)};
}

inline void Connection::expect_reply(void* result, std::size_t size) {
  set_sge(take_buffer(), size);
  slot(posted_).result = result;
  slot(posted_).size = size;
}

inline bool Connection::post_send(ibv_send_wr& request) {
  request.wr_id = id_ | static_cast<std::uint32_t>(posted_);
  const int error = ibv_post_send(qp_.get(), &request, &context_.bad_wr_);
  if (error != 0) [[unlikely]]
    post_refused(error);
  return error == 0;
}

inline void Connection::check_invariants() const {
  VB_ASSERT(completed_ <= posted_ && posted_ <= completed_ + depth_);
  VB_ASSERT(first_error_.status != IBV_WC_SUCCESS || released_ ||
            (completed_ <= signaled_end_ && signaled_end_ <= posted_));
  VB_ASSERT(first_error_.status != IBV_WC_SUCCESS ||
            (unsignaled_buffers_ <= buffers_ && buffers_ <= most_buffers_));
  VB_ASSERT(credits_ <= remote_qp_.credits && context_.unsignaled_allowance_ > 0);
}

inline void Connection::count_post(bool is_signaled) {
  --context_.cq_room_;
  if (is_signaled) {
    context_.unsignaled_allowance_ += posted_ - signaled_end_;
    context_.unsignaled_buffers_ -= std::exchange(unsignaled_buffers_, 0);
    signaled_end_ = posted_ + 1;
    signaled.add_on(context_.channel);
  } else {
    --context_.unsignaled_allowance_;
  }
  ++posted_;
  check_invariants();
}

inline bool Connection::post_unsignaled(ibv_send_wr& request) {
  if (!post_send(request)) return false;
  count_post(false);
  return true;
}

inline bool Connection::post(ibv_wr_opcode opcode, unsigned flags) {
  flags |= std::exchange(next_flags_, 0);
  if (context_.unsignaled_allowance_ == 1 || posted_ + 1 - signaled_end_ >= signal_interval_)
    flags |= IBV_SEND_SIGNALED;
  context_.wr_.opcode = opcode;
  context_.wr_.send_flags = flags;
  if (!post_send(context_.wr_)) return false;
  count_post((flags & IBV_SEND_SIGNALED) != 0);
  update_limits();
  return true;
}

inline std::uint32_t Connection::immediate(MessageType type) const {
  return sender_bits_ | Immediate::of(0, credits_to_return_, type).bits;
}

inline void Connection::count_message(std::size_t size) {
  credits_to_return_ = 0;
  --credits_;
  messages.add_on(context_.channel);
  bytes_copied.add_on(context_.channel, size);
}

inline bool Connection::post_write(unsigned flags) {
  unflushed_ = true;
  return post(IBV_WR_RDMA_WRITE, flags);
}

// Accounts for the read or atomic that has just been posted.
inline void Connection::count_read(Completion& completion) {
  slot(posted_ - 1).completion = &completion;
  ++completion.pending;
  reads_end_ = posted_;
  if (std::exchange(unflushed_, false)) flushed_by_ = reads_end_;
}

inline Post Connection::post_read(ibv_wr_opcode opcode, Completion& completion) {
  if (!post(opcode, IBV_SEND_SIGNALED)) return Post::failed;
  count_read(completion);
  return Post::posted;
}

// The fast path for the shortest messages. It calls no function before the post, so it has few registers to
// save.
[[gnu::flatten]] Post Connection::send(MessageType type, Header header, const void* payload,
                                       std::size_t size) {
  if (size >= short_end_ || credits_ == 0 || !may_post_unsignaled())
    return send_any(type, header, payload, size);
  if (size > 32) __builtin_unreachable();
  VerbsContext& context = context_;
  context.short_message_.imm_data = immediate(type);
  context.staging_sge_.length = sizeof(Header) + size;
  write_header(context.staging_.data(), header);
  copy_bytes(context.staging_.data() + sizeof(Header), payload, size);
  if (!post_unsignaled(context.short_message_)) return Post::failed;
  count_message(context_.staging_sge_.length - sizeof(Header));
  return Post::done;
}

[[gnu::noinline]] Post Connection::send_any(MessageType type, Header header, const void* payload,
                                            std::size_t size) {
  std::byte* place = reserve(size);
  if (place == nullptr) return refusal();
  copy_bytes(place, payload, size);
  return commit(type, header, size);
}

std::byte* Connection::reserve(std::size_t size) {
  const bool small = sizeof(Header) + size <= inline_size_;
  if (!has_room() || credits_ == 0 || !(small || has_buffer())) return nullptr;
  reserved_ = small ? context_.staging_.data() : take_buffer();
  return reserved_ + sizeof(Header);
}

[[gnu::flatten]] Post Connection::commit(MessageType type, Header header, std::size_t size) {
  write_header(reserved_, header);
  set_sge(reserved_, sizeof(Header) + size);
  context_.wr_.imm_data = immediate(type);
  if (!post(IBV_WR_SEND_WITH_IMM, reserved_ == context_.staging_.data() ? IBV_SEND_INLINE : 0))
    return Post::failed;
  count_message(size);
  return Post::done;
}

[[gnu::flatten]] Post Connection::put(std::span<const Segment> from, Remote to, Completion& completion) {
  if (!has_room()) return refusal();
  set_remote(to);
  if (set_sge(from) <= inline_size_) return post_write(IBV_SEND_INLINE) ? Post::done : Post::failed;
  if (!post_write(IBV_SEND_SIGNALED)) return Post::failed;
  slot(posted_ - 1).completion = &completion;
  ++completion.pending;
  return Post::posted;
}

// Posts every second read on the second rail, if that is connected and both ends have registered the memory
// on both adapters. Returns false if the caller must post it on this rail.
[[gnu::noinline]] bool Connection::stripe(std::span<const Segment> to, Remote from, Completion& completion) {
  const auto on_both_rails = [](const Segment& segment) { return second_rail_key(segment.key) != 0; };
  if (!usable() || !std::ranges::all_of(to, on_both_rails) || !(second_rail_is_next_ = !second_rail_is_next_))
    return false;
  if (second_rail_ == nullptr) second_rail_ = &context_.second_rail_->connection(peer);
  std::array<Segment, most_segments> segments;
  std::size_t size = 0;
  std::ranges::transform(to, segments.begin(), [&](const Segment& segment) {
    size += segment.length;
    return Segment{segment.address, segment.length, second_rail_key(segment.key)};
  });
  if (second_rail_->get({segments.data(), to.size()}, {from.address, second_rail_key(from.key)},
                        completion) != Post::posted)
    return false;
  striped_bytes.add_on(context_.channel, size);
  return true;
}

[[gnu::flatten]] Post Connection::get(std::span<const Segment> to, Remote from, Completion& completion) {
  if (to.empty()) return Post::done;  // An empty read touches no memory, so it would flush nothing.
  if (second_rail_key(from.key) != 0 && stripe(to, from, completion)) return Post::posted;
  if (!has_room()) return refusal();
  set_remote(from);
  set_sge(to);
  return post_read(IBV_WR_RDMA_READ, completion);
}

[[gnu::flatten]] Post Connection::put_copy(Bytes from, Remote to) {
  if (from.size() - 1 >= inline_size_ || !may_post_unsignaled()) return put_copy_any(from, to);
  context_.sge_.addr = address_of(from.data());
  context_.sge_.length = from.size();
  context_.short_write_.wr.rdma = {to.address, static_cast<std::uint32_t>(to.key)};
  if (!post_unsignaled(context_.short_write_)) return Post::failed;
  unflushed_ = true;
  bytes_copied.add_on(context_.channel, context_.sge_.length);
  rdma_bytes.add_on(context_.channel, context_.sge_.length);
  return Post::done;
}

[[gnu::flatten, gnu::noinline]] Post Connection::put_copy_any(Bytes from, Remote to) {
  if (from.empty()) return Post::done;
  const bool small = from.size() <= inline_size_;
  if (!has_room() || !(small || has_buffer())) return refusal();
  set_remote(to);
  set_sge(small ? from.data() : std::memcpy(take_buffer(), from.data(), from.size()), from.size());
  bytes_copied.add_on(context_.channel, from.size());
  rdma_bytes.add_on(context_.channel, from.size());
  return post_write(small ? IBV_SEND_INLINE : 0) ? Post::done : Post::failed;
}

[[gnu::flatten]] Post Connection::get_copy(std::span<std::byte> to, Remote from, Completion& completion) {
  if (to.empty()) return Post::done;
  if (!has_room() || !has_buffer()) return refusal();
  set_remote(from);
  expect_reply(to.data(), to.size());
  bytes_copied.add_on(context_.channel, to.size());
  rdma_bytes.add_on(context_.channel, to.size());
  return post_read(IBV_WR_RDMA_READ, completion);
}

inline Post Connection::atomic(ibv_send_wr& request, Remote word, std::uint64_t operand, void* old,
                               Completion& completion) {
  VerbsContext& context = context_;
  if (posted_ >= unsignaled_limit_ || context.cq_room_ == 0 || context.free_buffers_.empty()) [[unlikely]] {
    if (!has_room_now() || !has_buffer()) {
      try_open();
      return refusal();
    }
    request.send_flags |= std::exchange(next_flags_, 0);
  }
  context.atomic_sge_.addr = address_of(context.free_buffers_.back());
  request.wr.atomic.remote_addr = word.address;
  request.wr.atomic.rkey = word.key;
  request.wr.atomic.compare_add = operand;
  if (!post_send(request)) return Post::failed;
  context_.add_.send_flags = context_.swap_.send_flags = IBV_SEND_SIGNALED;
  take_buffer();
  slot(posted_).result = old;
  slot(posted_).size = sizeof operand;
  next_flags_ = 0;
  count_post(true);
  update_limits();
  count_read(completion);
  atomics.add_on(context_.channel);
  return Post::posted;
}

[[gnu::flatten]] Post Connection::fetch_add(Remote word, std::uint64_t add, void* old,
                                            Completion& completion) {
  return atomic(context_.add_, word, add, old, completion);
}

[[gnu::flatten]] Post Connection::compare_swap(Remote word, std::uint64_t expected, std::uint64_t desired,
                                               void* old, Completion& completion) {
  context_.swap_.wr.atomic.swap = desired;
  return atomic(context_.swap_, word, expected, old, completion);
}

void Connection::fence() {
  if (completed_ >= reads_end_) return;
  // Soft-RoCE never sends a fenced request again after a lost packet: it counts the request's own read, and
  // later ones, among those to wait for. So there the next post waits instead.
  if (constexpr std::uint32_t soft_roce = 0xffffff; context_.device.attributes.vendor_id == soft_roce) {
    held_until_ = std::max(held_until_, reads_end_);
  } else {
    next_flags_ |= IBV_SEND_FENCE;
  }
  update_limits();
}

Post Connection::flush(Completion& completion) {
  if (!unflushed_ && usable()) {
    if (completed_ >= flushed_by_) return Post::done;
    if (Slot& proof = slot(flushed_by_ - 1); proof.flush == nullptr) {
      proof.flush = &completion;
      ++completion.pending;
      return Post::posted;
    }
  }
  if (!has_room() || !has_buffer()) return refusal();
  set_remote(remote_qp_.scratch);
  expect_reply(nullptr, sizeof(std::uint64_t));
  flush_reads.add_on(context_.channel);
  return post_read(IBV_WR_RDMA_READ, completion);
}

bool Connection::return_credits() {
  // A message may have piggybacked the credits meanwhile.
  const bool due = usable() && credits_to_return_ >= credit_return_threshold_;
  credit_return_waits_ = due && !has_room();
  if (due && !credit_return_waits_) {
    slot(posted_).dispensable = true;
    context_.wr_.num_sge = 0;
    context_.wr_.imm_data = immediate(0);
    post(IBV_WR_SEND_WITH_IMM, 0);
    credits_to_return_ = 0;
  }
  return !credit_return_waits_;
}

bool Connection::drained() {
  std::uint64_t needed = posted_;
  while (needed != completed_ && slot(needed - 1).dispensable) --needed;
  if (needed == completed_ || !usable()) return true;
  if (needed > signaled_end_ && has_room()) {
    // Only the completion of a signaled request proves that earlier ones have arrived. An empty RDMA write
    // takes no credit and needs no help from the peer.
    slot(posted_).dispensable = true;
    set_remote(remote_qp_.scratch);
    context_.wr_.num_sge = 0;
    post(IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED);
  }
  return false;
}

// A callback may post, so the slot is free before its callbacks run.
[[gnu::always_inline]] inline void Connection::retire_oldest(Status status) {
  const Slot done = std::exchange(slot(completed_++), {});
  ++context_.cq_room_;
  if (done.buffer != nullptr) {
    if (done.result != nullptr && status == Status::ok) copy_bytes(done.result, done.buffer, done.size);
    context_.free_buffers_.push_back(done.buffer);
    --buffers_;
  }
  update_limits();
  if (done.completion != nullptr) done.completion->finish(status);
  if (done.flush != nullptr) done.flush->finish(status);
}

void Connection::complete(const ibv_wc& completion) {
  // The wr_id holds the low half of the request's number.
  const std::uint64_t number = completed_ + static_cast<std::uint32_t>(completion.wr_id - completed_);
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    if (!qp_) return;  // Not every provider removes the completions of a queue pair that it destroys.
    const Status status = status_after_error(completion, slot(number));
    while (completed_ <= number) retire_oldest(status);
    return;
  }
  VB_ASSERT(number < posted_);
  while (completed_ <= number) retire_oldest(Status::ok);
}

void Connection::destroy_qp() {
  qp_.reset();
  while (completed_ < posted_) retire_oldest(Status::failed);
  VB_LOG(connect, "rank {} over {}, channel {}: closed, its queue pair is destroyed", peer,
         context_.device.name, context_.channel);
}

}  // namespace vb::netmod::verbs
