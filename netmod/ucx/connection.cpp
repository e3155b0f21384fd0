#include "netmod/ucx/connection.hpp"

#include <algorithm>

namespace vb::netmod::ucx {
namespace {

Counter rdma_bytes{Category::ucx, "ucx_rdma_bytes", "Bytes given to UCX's put and get."};
Counter atomics{Category::ucx, "ucx_atomics",
                "Atomic operations sent over UCX, which the target's CPU carries out."};

// The peer's service thread queues whatever arrives, so only credits bound the memory that takes.
constexpr std::uint32_t most_unhandled_bytes = 256 << 10;
constexpr std::size_t most_buffered_bytes = 1 << 20;
constexpr std::uint32_t most_operations = 128;
constexpr std::size_t most_written_ranges = 64;

std::size_t length_of(std::span<const Segment> segments) {
  std::size_t length = 0;
  for (const Segment& segment : segments) length += segment.length;
  return length;
}

}  // namespace

// One operation is always allowed, so that a peer that stalls holds up no other.
bool Connection::has_room() {
  if (!usable()) return false;
  if (remote_.failure != UCS_OK) {
    worker_.fail(remote_, remote_.failure);
    return false;
  }
  fenced_ &= reads_ != 0;
  return !fenced_ && (operations_ == 0 || (operations_ < most_operations && buffered_ < most_buffered_bytes));
}

bool Connection::puts_flushed() {
  if (!written_.empty() && !std::exchange(flushing_, true)) {
    Operation* flush = begin(Kind::flush, 0).release();
    worker_.post(*flush, [&](auto& parameters) { return worker_.ucp.ep_flush_nbx(remote_.ep, &parameters); });
    worker_.release(flush);
  }
  return written_.empty();
}

Operation::Owned Connection::begin(Kind kind, std::size_t size, Completion* completion) {
  auto operation = Operation::make(kind, remote_, size);
  operation->connection = this;
  operation->completion = completion;
  if (completion != nullptr) ++completion->pending;
  ++operations_;
  buffered_ += size;
  if (kind == Kind::read) {
    ++reads_;
    last_unflushed_byte_ = {};
  }
  return operation;
}

void Connection::ended(Operation& operation) {
  VB_ASSERT(worker_.lock.held_by_this_thread() && operations_ > 0 && reads_ <= operations_);
  --operations_;
  buffered_ -= operation.size;
  if (operation.kind == Kind::read) --reads_;
  if (operation.kind == Kind::flush) {
    written_.clear();
    flushing_ = false;
  }
  ReceiveQueue& queue = worker_.receive_queues[channel_];
  if (operation.completion != nullptr) queue.completions.emplace_back(operation.completion, operation.status);
  queue.wake();
}

bool Connection::drained() {
  return !usable() || remote_.failure != UCS_OK ||
         (puts_flushed() && worker_.delivered(remote_) && operations_ == 0);
}

Post Connection::send(MessageType type, Header header, const void* payload, std::size_t size) {
  std::byte* place = reserve(size);
  if (place == nullptr) return refusal();
  copy_bytes(place, payload, size);
  return commit(type, header, size);
}

std::byte* Connection::reserve(std::size_t size) {
  const Guard guard = worker_.guard();
  if (!departed() &&
      (!has_room() || remote_.unhandled_bytes[channel_] >= most_unhandled_bytes || !puts_flushed()))
    return nullptr;
  reserved_ = begin(Kind::message, sizeof(Frame) + size);
  return reserved_->bytes() + sizeof(Frame);
}

Post Connection::commit(MessageType type, Header header, std::size_t size) {
  const Frame frame{Frame::Kind::message, channel_, type, 0, static_cast<std::uint32_t>(size), header};
  const Guard guard = worker_.guard();
  remote_.unhandled_bytes[channel_] += frame.length();
  ++remote_.messages;
  worker_.send(std::move(reserved_), frame);
  return Post::done;
}

// The channels share one UCP endpoint to a peer, which is closed with the last of their connections.
void Connection::release() {
  const Guard guard = worker_.guard();
  if (!std::exchange(released_, true) && --remote_.open_connections == 0) worker_.disconnect(remote_);
}

void Connection::handled(const Frame& frame) {
  heard_ = true;
  credit_to_return_ += frame.length();
  if (credit_to_return_ < most_unhandled_bytes / 4) return;
  const Guard guard = worker_.guard();
  worker_.send_control(
      remote_,
      {.kind = Frame::Kind::credit, .channel = channel_, .header = {std::exchange(credit_to_return_, 0)}});
}

// Two puts need ordering only if they overlap.
ucp_rkey_h Connection::key_to_write(Remote to, std::size_t length) {
  const Range range{to.address, to.address + length};
  const auto overlaps = [&](Range other) { return other.start < range.end && range.start < other.end; };
  ucp_rkey_h key = has_room() ? worker_.rkey(remote_, to, length) : nullptr;
  const bool waits =
      flushing_ || written_.size() == most_written_ranges || std::ranges::any_of(written_, overlaps);
  if (key == nullptr || (waits && !puts_flushed())) return nullptr;
  if (!written_.empty() && written_.back().end == range.start) {
    written_.back().end = range.end;
  } else {
    written_.push_back(range);
  }
  last_unflushed_byte_ = {range.end - 1, to.key};
  rdma_bytes.add_on(channel_, length);
  return key;
}

ucp_rkey_h Connection::key_to_read(Remote from, std::size_t length) {
  ucp_rkey_h key = has_room() ? worker_.rkey(remote_, from, length) : nullptr;
  return key != nullptr && puts_flushed() ? key : nullptr;
}

Post Connection::put(std::span<const Segment> from, Remote to, Completion& completion) {
  const Guard guard = worker_.guard();
  ucp_rkey_h key = key_to_write(to, length_of(from));
  if (key == nullptr) return refusal();
  Operation* operation = begin(Kind::write, 0, &completion).release();
  for (const Segment& segment : from) {
    worker_.post(*operation, [&](auto& parameters) {
      return worker_.ucp.put_nbx(remote_.ep, reinterpret_cast<const void*>(segment.address), segment.length,
                                 to.address, key, &parameters);
    });
    to.address += segment.length;
  }
  worker_.release(operation);
  return Post::posted;
}

Post Connection::put_copy(Bytes from, Remote to) {
  if (from.empty()) return Post::done;
  const Guard guard = worker_.guard();
  if (departed()) return Post::done;
  ucp_rkey_h key = key_to_write(to, from.size());
  if (key == nullptr) return refusal();
  Operation* operation = begin(Kind::write, from.size()).release();
  copy_bytes(operation->bytes(), from.data(), from.size());
  worker_.post(*operation, [&](auto& parameters) {
    return worker_.ucp.put_nbx(remote_.ep, operation->bytes(), from.size(), to.address, key, &parameters);
  });
  worker_.release(operation);
  return Post::done;
}

Post Connection::read(std::span<const Segment> to, Remote from, Completion& completion) {
  ucp_rkey_h key = key_to_read(from, length_of(to));
  if (key == nullptr) return refusal();
  Operation* operation = begin(Kind::read, 0, &completion).release();
  for (const Segment& segment : to) {
    worker_.post(*operation, [&](auto& parameters) {
      return worker_.ucp.get_nbx(remote_.ep, reinterpret_cast<void*>(segment.address), segment.length,
                                 from.address, key, &parameters);
    });
    from.address += segment.length;
  }
  worker_.release(operation);
  return Post::posted;
}

Post Connection::get(std::span<const Segment> to, Remote from, Completion& completion) {
  const Guard guard = worker_.guard();
  const Post result = read(to, from, completion);
  if (result == Post::posted) rdma_bytes.add_on(channel_, length_of(to));
  return result;
}

Post Connection::get_copy(std::span<std::byte> to, Remote from, Completion& completion) {
  const Segment whole{reinterpret_cast<std::uintptr_t>(to.data()), to.size(), 0};
  return to.empty() ? Post::done : get({&whole, 1}, from, completion);
}

Post Connection::atomic(Key key, Atomic asked, void* old, Completion& completion) {
  const Guard guard = worker_.guard();
  if (old == nullptr && departed()) return Post::done;
  if (!has_room() || !puts_flushed()) return refusal();
  Operation* operation = begin(Kind::read, 0, &completion).release();
  operation->result = old;
  remote_.atomics.insert(operation);
  worker_.send_control(
      remote_, {.kind = Frame::Kind::atomic, .header = {reinterpret_cast<std::uintptr_t>(operation), key}},
      bytes_of(asked));
  atomics.add_on(channel_);
  return Post::posted;
}

Post Connection::fetch_add(Remote word, std::uint64_t add, void* old, Completion& completion) {
  return atomic(word.key, {word.address, add, 0, 0}, old, completion);
}

Post Connection::compare_swap(Remote word, std::uint64_t expected, std::uint64_t desired, void* old,
                              Completion& completion) {
  return atomic(word.key, {word.address, expected, desired, 1}, old, completion);
}

void Connection::fence() {
  const Guard guard = worker_.guard();
  fenced_ = reads_ != 0;
}

// UCX's flush may mean only that the target's adapter has the data. The reply to a later read proves that it
// is in memory.
Post Connection::flush(Completion& completion) {
  if (!usable()) return Post::failed;
  const Guard guard = worker_.guard();
  if (last_unflushed_byte_.key != 0) {
    const Segment byte{reinterpret_cast<std::uintptr_t>(&scratch_), 1, 0};
    return read({&byte, 1}, last_unflushed_byte_, completion);
  }
  fenced_ = reads_ != 0;
  return fenced_ ? Post::retry : Post::done;
}

}  // namespace vb::netmod::ucx
