// The data path of a connection.
#include "netmod/verbs/connection.hpp"

#include <algorithm>
#include <utility>

#include "base/counter.hpp"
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
Counter signalled{Category::verbs, "verbs_signalled", "Work requests that asked for a completion."};

void write_header(std::byte* message, Header header) {
  std::memcpy(message, &header.first, sizeof header.first);
  // Joined into one store, the halves would pass through the stack and stall on the way.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(message + sizeof header.first, &header.second, sizeof header.second);
}

}  // namespace

inline std::byte* Connection::take_buffer() {
  std::byte* buffer = lane_.free_buffers_.back();
  lane_.free_buffers_.pop_back();
  ++buffers_;
  ++uncovered_buffers_;
  if (++lane_.uncovered_buffers_ >= most_buffers_ || 2 * uncovered_buffers_ >= most_buffers_) {
    next_flags_ |= IBV_SEND_SIGNALED;
  }
  return slot(posted_).buffer = buffer;
}

inline void Connection::carry(const void* data, std::size_t size) {
  lane_.piece_.addr = address_of(data);
  lane_.piece_.length = size;
  lane_.request_.sg_list = &lane_.piece_;
  lane_.request_.num_sge = 1;
}

inline std::size_t Connection::carry(std::span<const Segment> segments) {
  ibv_sge* piece = lane_.request_.sg_list = lane_.pieces_.data();
  lane_.request_.num_sge = static_cast<int>(segments.size());
  std::size_t size = 0;
  for (const auto& [address, length, key] : segments) {
    *piece++ = {address, static_cast<std::uint32_t>(length), static_cast<std::uint32_t>(key)};
    size += length;
  }
  rdma_bytes.add_on(lane_.channel, size);
  return size;
}

inline void Connection::aim(Remote remote) {
  lane_.request_.wr.rdma = {remote.address, static_cast<std::uint32_t>(remote.key)};
}

inline void Connection::expect_reply(void* result, std::size_t size) {
  carry(take_buffer(), size);
  slot(posted_).result = result;
  slot(posted_).size = size;
}

inline void Connection::ring(ibv_send_wr& request) {
  request.wr_id = id_ | static_cast<std::uint32_t>(posted_);
  if (const int error = ibv_post_send(qp_.get(), &request, &lane_.refused_)) [[unlikely]]
    fail(error);
}

inline void Connection::count_post(bool is_signalled) {
  --lane_.room_;
  if (is_signalled) {
    lane_.to_signal_ += posted_ - covered_;
    lane_.uncovered_buffers_ -= std::exchange(uncovered_buffers_, 0);
    covered_ = posted_ + 1;
    signalled.add_on(lane_.channel);
  } else {
    --lane_.to_signal_;
  }
  ++posted_;
}

inline void Connection::post_plainly(ibv_send_wr& request) {
  ring(request);
  count_post(false);
}

inline void Connection::post(ibv_wr_opcode opcode, unsigned flags) {
  flags |= std::exchange(next_flags_, 0);
  if (lane_.to_signal_ == 1 || posted_ + 1 - covered_ >= signal_interval_) flags |= IBV_SEND_SIGNALED;
  lane_.request_.opcode = opcode;
  lane_.request_.send_flags = flags;
  ring(lane_.request_);
  count_post((flags & IBV_SEND_SIGNALED) != 0);
  find_ends();
}

inline std::uint32_t Connection::immediate(MessageType type) const {
  return sender_bits_ | Immediate::of(0, owed_, type).bits;
}

inline void Connection::count_message(std::size_t size) {
  owed_ = 0;
  --credits_;
  messages.add_on(lane_.channel);
  bytes_copied.add_on(lane_.channel, size);
}

inline void Connection::post_write(unsigned flags) {
  post(IBV_WR_RDMA_WRITE, flags);
  unflushed_ = true;
}

// For the request that was posted last.
inline void Connection::count_read(Completion& completion) {
  slot(posted_ - 1).completion = &completion;
  ++completion.pending;
  reads_end_ = posted_;
  if (std::exchange(unflushed_, false)) flushed_by_ = reads_end_;
}

inline Post Connection::post_read(ibv_wr_opcode opcode, Completion& completion) {
  post(opcode, IBV_SEND_SIGNALED);
  count_read(completion);
  return Post::posted;
}

// The shortest messages make no call before the post, so they save few registers.
[[gnu::flatten]] Post Connection::send(MessageType type, Header header, const void* payload,
                                       std::size_t size) {
  if (size >= short_end_ || credits_ == 0 || !may_post_plainly())
    return send_any(type, header, payload, size);
  if (size > 32) __builtin_unreachable();
  Lane& lane = lane_;
  lane.short_message_.imm_data = immediate(type);
  lane.staged_.length = sizeof(Header) + size;
  write_header(lane.staging_.data(), header);
  copy_bytes(lane.staging_.data() + sizeof(Header), payload, size);
  post_plainly(lane.short_message_);
  count_message(lane_.staged_.length - sizeof(Header));
  return Post::done;
}

[[gnu::noinline]] Post Connection::send_any(MessageType type, Header header, const void* payload,
                                            std::size_t size) {
  std::byte* place = reserve(size);
  if (place == nullptr) return Post::retry;
  copy_bytes(place, payload, size);
  commit(type, header, size);
  return Post::done;
}

std::byte* Connection::reserve(std::size_t size) {
  const bool small = sizeof(Header) + size <= inline_size_;
  if (!has_room() || credits_ == 0 || !(small || has_buffer())) return nullptr;
  reserved_ = small ? lane_.staging_.data() : take_buffer();
  return reserved_ + sizeof(Header);
}

[[gnu::flatten]] void Connection::commit(MessageType type, Header header, std::size_t size) {
  write_header(reserved_, header);
  carry(reserved_, sizeof(Header) + size);
  lane_.request_.imm_data = immediate(type);
  post(IBV_WR_SEND_WITH_IMM, reserved_ == lane_.staging_.data() ? IBV_SEND_INLINE : 0);
  count_message(size);
}

[[gnu::flatten]] Post Connection::put(std::span<const Segment> from, Remote to, Completion& completion) {
  if (!has_room()) return Post::retry;
  aim(to);
  if (carry(from) <= inline_size_) {
    post_write(IBV_SEND_INLINE);
    return Post::done;
  }
  slot(posted_).completion = &completion;
  ++completion.pending;
  post_write(IBV_SEND_SIGNALED);
  return Post::posted;
}

// Every second read of memory that both ends have registered twice, once the twin is connected.
[[gnu::noinline]] bool Connection::stripe(std::span<const Segment> to, Remote from, Completion& completion) {
  const auto twice = [](const Segment& segment) { return second_key(segment.key) != 0; };
  if (!std::ranges::all_of(to, twice) || !(twins_turn_ = !twins_turn_)) return false;
  if (twin_ == nullptr) twin_ = lane_.second_->endpoint(peer).rdma();
  std::array<Segment, most_segments> pieces;
  std::size_t size = 0;
  std::ranges::transform(to, pieces.begin(), [&](const Segment& segment) {
    size += segment.length;
    return Segment{segment.address, segment.length, second_key(segment.key)};
  });
  if (twin_->get({pieces.data(), to.size()}, {from.address, second_key(from.key)}, completion) == Post::retry)
    return false;
  striped_bytes.add_on(lane_.channel, size);
  return true;
}

[[gnu::flatten]] Post Connection::get(std::span<const Segment> to, Remote from, Completion& completion) {
  if (to.empty()) return Post::done;  // An empty read touches no memory, so it would flush nothing.
  if (second_key(from.key) != 0 && stripe(to, from, completion)) return Post::posted;
  if (!has_room()) return Post::retry;
  aim(from);
  carry(to);
  return post_read(IBV_WR_RDMA_READ, completion);
}

[[gnu::flatten]] Post Connection::put_copy(Bytes from, Remote to) {
  if (from.size() - 1 >= inline_size_ || !may_post_plainly()) return put_copy_any(from, to);
  lane_.piece_.addr = address_of(from.data());
  lane_.piece_.length = from.size();
  lane_.short_write_.wr.rdma = {to.address, static_cast<std::uint32_t>(to.key)};
  post_plainly(lane_.short_write_);
  unflushed_ = true;
  bytes_copied.add_on(lane_.channel, lane_.piece_.length);
  rdma_bytes.add_on(lane_.channel, lane_.piece_.length);
  return Post::done;
}

[[gnu::flatten, gnu::noinline]] Post Connection::put_copy_any(Bytes from, Remote to) {
  if (from.empty()) return Post::done;
  const bool small = from.size() <= inline_size_;
  if (!has_room() || !(small || has_buffer())) return Post::retry;
  aim(to);
  carry(small ? from.data() : std::memcpy(take_buffer(), from.data(), from.size()), from.size());
  bytes_copied.add_on(lane_.channel, from.size());
  rdma_bytes.add_on(lane_.channel, from.size());
  post_write(small ? IBV_SEND_INLINE : 0);
  return Post::done;
}

[[gnu::flatten]] Post Connection::get_copy(std::span<std::byte> to, Remote from, Completion& completion) {
  if (to.empty()) return Post::done;
  if (!has_room() || !has_buffer()) return Post::retry;
  aim(from);
  expect_reply(to.data(), to.size());
  bytes_copied.add_on(lane_.channel, to.size());
  rdma_bytes.add_on(lane_.channel, to.size());
  return post_read(IBV_WR_RDMA_READ, completion);
}

inline Post Connection::atomic(ibv_send_wr& request, Remote word, std::uint64_t operand, void* old,
                               Completion& completion) {
  Lane& lane = lane_;
  if (posted_ >= plain_end_ || lane.room_ == 0 || lane.free_buffers_.empty()) [[unlikely]] {
    if (!has_room_now() || !has_buffer()) {
      try_open();
      return Post::retry;
    }
    request.send_flags |= std::exchange(next_flags_, 0);
  }
  lane.word_.addr = address_of(lane.free_buffers_.back());
  request.wr.atomic.remote_addr = word.address;
  request.wr.atomic.rkey = word.key;
  request.wr.atomic.compare_add = operand;
  ring(request);
  lane_.add_.send_flags = lane_.swap_.send_flags = IBV_SEND_SIGNALED;
  take_buffer();
  slot(posted_).result = old;
  slot(posted_).size = sizeof operand;
  next_flags_ = 0;
  count_post(true);
  find_ends();
  count_read(completion);
  atomics.add_on(lane_.channel);
  return Post::posted;
}

[[gnu::flatten]] Post Connection::fetch_add(Remote word, std::uint64_t add, void* old,
                                            Completion& completion) {
  return atomic(lane_.add_, word, add, old, completion);
}

[[gnu::flatten]] Post Connection::compare_swap(Remote word, std::uint64_t expected, std::uint64_t desired,
                                               void* old, Completion& completion) {
  lane_.swap_.wr.atomic.swap = desired;
  return atomic(lane_.swap_, word, expected, old, completion);
}

void Connection::fence() {
  if (completed_ >= reads_end_) return;
  // Soft-RoCE never sends a fenced request again after a lost packet: it counts the request's own read, and
  // later ones, among those to wait for. So there the next post waits instead.
  if (constexpr std::uint32_t soft_roce = 0xffffff; lane_.device.attributes.vendor_id == soft_roce) {
    held_until_ = reads_end_;
  } else {
    next_flags_ |= IBV_SEND_FENCE;
  }
  find_ends();
}

Post Connection::flush(Completion& completion) {
  if (!unflushed_) {
    if (completed_ >= flushed_by_) return Post::done;
    if (Slot& proof = slot(flushed_by_ - 1); proof.flush == nullptr) {
      proof.flush = &completion;
      ++completion.pending;
      return Post::posted;
    }
  }
  if (!has_room() || !has_buffer()) return Post::retry;
  aim(terms_.scratch);
  expect_reply(nullptr, sizeof(std::uint64_t));
  flush_reads.add_on(lane_.channel);
  return post_read(IBV_WR_RDMA_READ, completion);
}

bool Connection::repay() {
  const bool due = owed_ >= repay_at_;  // A message may have taken them along meanwhile.
  owing_ = due && !has_room();
  if (due && !owing_) {
    slot(posted_).dispensable = true;
    lane_.request_.num_sge = 0;
    lane_.request_.imm_data = immediate(0);
    post(IBV_WR_SEND_WITH_IMM, 0);
    owed_ = 0;
  }
  return !owing_;
}

bool Connection::drained() {
  std::uint64_t needed = posted_;
  while (needed != completed_ && slot(needed - 1).dispensable) --needed;
  if (needed == completed_) return true;
  if (needed > covered_ && has_room()) {
    // Only a signalled request tells that earlier ones have arrived. An empty write needs nothing of the
    // peer.
    slot(posted_).dispensable = true;
    aim(terms_.scratch);
    lane_.request_.num_sge = 0;
    post(IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED);
  }
  return false;
}

void Connection::complete(const ibv_wc& completion) {
  // The identifier holds the low half of the request's number.
  const std::uint64_t number = completed_ + static_cast<std::uint32_t>(completion.wr_id - completed_);
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    if (failure_.status == IBV_WC_SUCCESS) failure_ = completion;
    // A peer may finish once it has what it needs, and is then not there to repeat a lost acknowledgement.
    const bool departed =
        lane_.connector_.closing && failure_.status == IBV_WC_RETRY_EXC_ERR && completed_ >= reads_end_;
    if (!slot(number).dispensable && !departed) fail(0);
  }
  // A callback may post, so each slot is free before its callbacks run.
  while (completed_ <= number) {
    const Slot done = std::exchange(slot(completed_++), {});
    ++lane_.room_;
    if (done.buffer != nullptr) {
      if (done.result != nullptr) copy_bytes(done.result, done.buffer, done.size);
      lane_.free_buffers_.push_back(done.buffer);
      --buffers_;
    }
    find_ends();
    if (done.completion != nullptr) done.completion->finish();
    if (done.flush != nullptr) done.flush->finish();
  }
}

}  // namespace vb::netmod::verbs
