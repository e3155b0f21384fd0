#include "netmod/shm/sender.hpp"

#include <algorithm>
#include <utility>

#include "base/counter.hpp"

namespace vb::netmod::shm {

namespace {

Counter shuttled{Category::shm, "shm_shuttled_payloads",
                 "Payloads that went in a chunk which had just come from their receiver."};

// Payloads of this size or more may cycle through the whole pool (see Pool). Shorter ones reuse a few chunks,
// because they would gain nothing and would pay for touching all the pool's pages.
constexpr std::size_t least_cycled_payload = 4096;

void prefetch_for_write(const Slot* slot) {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*slot));  // The builtin needs a -m flag to emit it.
#else
  __builtin_prefetch(slot, 1);
#endif
}

}  // namespace

Pool::Pool(const Area& area, unsigned channel)
    : channel(channel),
      memory(area.pool()),
      chunk_size(area.geometry.chunk_size),
      common(area.geometry.chunks - area.geometry.neighbours),
      quota(std::max<std::size_t>(common / 4, 1)),
      chunks(area.geometry.chunks),
      shuttles_left(area.geometry.shuttles) {
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    chunks[i].offset = static_cast<std::uint32_t>(i * chunk_size);
    give_back(chunks[i]);
  }
}

void Pool::give_back(Chunk& chunk) {
  chunk.offset < common* chunk_size ? free.push_back(chunk) : spare.push_back(&chunk);
}

Sender::Sender(Peer peer, const Capabilities& capabilities, const Area& target, std::size_t index,
               const SharedMemory::Name& own, Pool& pool, Shuttles& shuttles, int socket,
               bool target_has_no_timeout)
    : Endpoint(peer, capabilities),
      slots_(target.ring(index).slots()),
      mask_(static_cast<std::uint32_t>(target.geometry.slots - 1)),
      target_has_no_timeout_(target_has_no_timeout),
      doorbell_(target.doorbell()),
      ring_(target.ring(index)),
      pool_(pool),
      target_pool_(target.pool()),
      shuttles_(shuttles),
      socket_(socket) {
  pool.senders.push_back(this);
  ring_.sender = own;
  doorbell_.sender_list()[doorbell_.senders.fetch_add(1)].store(static_cast<std::uint32_t>(index + 1));
  // The target may have seen this entry still blank and gone to sleep, without reading the entries after it.
  ring_doorbell();
}

[[gnu::always_inline]] inline void Sender::publish(MessageType type, Header header, std::size_t size) {
  VB_ASSERT(sent_ - consumed_ <= mask_);
  Slot& slot = next_slot();
  slot.size = static_cast<std::uint16_t>(size);
  slot.type = type;
  slot.header = header;
  // Without a full barrier, this thread could miss that the target has armed its doorbell while the target
  // misses the message. A barrier would stall every send, so it is used only towards the service thread,
  // which alone sleeps without a timeout.
  if (target_has_no_timeout_) [[unlikely]] {
    slot.number.store(++sent_);
  } else {
    slot.number.store(++sent_, std::memory_order_release);
  }
  // Prefetching a slot that the receiver is not polling yet lets the stores of consecutive sends overlap.
  prefetch_for_write(&slots_[(sent_ + 3) & mask_]);
  if (doorbell_.armed.load() != 0) [[unlikely]]
    ring_doorbell();
}

Post Sender::send(MessageType type, Header header, const void* payload, std::size_t size) {
  if (size > 32 || sent_ - consumed_ > mask_) [[unlikely]]
    return send_slowly(type, header, payload, size);
  copy_bytes(next_slot().payload.data(), payload, size);
  publish(type, header, size);
  return Post::done;
}

[[gnu::noinline]] Post Sender::send_slowly(MessageType type, Header header, const void* payload,
                                           std::size_t size) {
  std::byte* place = reserve(size);
  if (place == nullptr) return refusal();
  streaming ? stream_bytes(place, static_cast<const std::byte*>(payload), size)
            : copy_bytes(place, payload, size);
  return commit(type, header, size);
}

std::byte* Sender::reserve(std::size_t size) {
  if (sent_ - consumed_ > mask_) {
    if (!usable()) return nullptr;
    consumed_ = ring_.consumed.load(std::memory_order_acquire);
    if (sent_ - consumed_ > mask_) return nullptr;
  }
  streaming = false;
  if (size <= sizeof(Slot::payload)) return next_slot().payload.data();
  if (size >= Shuttles::least_payload) {
    if (std::byte* shuttle = take_shuttle()) return shuttle;
  }
  if (fill_ + size > chunk_size_ && !take_chunk(size)) return nullptr;
  reserved_ = {static_cast<std::uint32_t>(current_->offset + fill_), PayloadRef::pool_chunk};
  streaming = distance_.calls_for_streaming(size, [this] {
    const std::uint32_t now = ring_.consumed.load(std::memory_order_acquire);
    return std::exchange(consumed_, now) != now;
  });
  return pool_.memory + reserved_.offset;
}

Post Sender::commit(MessageType type, Header header, std::size_t size) {
  if (size > sizeof(Slot::payload)) {
    std::memcpy(next_slot().payload.data(), &reserved_, sizeof reserved_);
    if (reserved_.kind == PayloadRef::pool_chunk) {
      fill_ += round_up(size, separation);
      current_->last_message = sent_ + 1;
    }
  }
  publish(type, header, size);
  return Post::done;
}

[[gnu::noinline]] void Sender::ring_doorbell() {
  if (doorbell_.armed.exchange(0) == 0) return;
  // If this fails, the target's queue is full of wake-ups or the target is gone.
  sendto(socket_, "", 0, MSG_DONTWAIT | MSG_NOSIGNAL, doorbell_.address.get(), doorbell_.address.size());
}

std::byte* Sender::take_shuttle() {
  if (!shuttles_.empty()) {
    reserved_ = shuttles_.take();
    shuttled.add_on(pool_.channel);
  } else if (shuttles_given_ < Shuttles::most_given && pool_.shuttles_left != 0) {
    ++shuttles_given_;
    const std::size_t chunk = pool_.chunks.size() + --pool_.shuttles_left;
    reserved_ = {static_cast<std::uint32_t>(chunk * chunk_size_), PayloadRef::senders_shuttle};
  } else {
    return nullptr;
  }
  return (reserved_.kind == PayloadRef::receivers_shuttle ? target_pool_ : pool_.memory) + reserved_.offset;
}

bool Sender::take_chunk(std::size_t size) {
  const bool cycles_pool = size >= least_cycled_payload && !distance_.makes_reuse_cheap();
  if (!cycles_pool && held_count_ >= (size < least_cycled_payload ? 2 : 8)) {
    consumed_ = ring_.consumed.load(std::memory_order_acquire);
    if (oldest_is_free()) {
      held_.push_back(*(current_ = held_.pop_front()));
      fill_ = 0;
      return true;
    }
  }
  if (held_count_ >= pool_.quota) reclaim();
  if (pool_.free.empty()) {
    for (Sender* sender : pool_.senders) sender->reclaim();
  }
  if (held_count_ >= pool_.quota || (held_count_ > 0 && pool_.free.empty())) return false;
  if (cycles_pool) pool_.prefault.count(chunk_size_, {pool_.memory, pool_.common * chunk_size_});
  current_ = pool_.free.pop_front();
  if (current_ == nullptr) {
    current_ = pool_.spare.back();
    pool_.spare.pop_back();
  }
  held_.push_back(*current_);
  ++held_count_;
  fill_ = 0;
  return true;
}

void Sender::reclaim() {
  if (consumed_ != sent_) consumed_ = ring_.consumed.load(std::memory_order_acquire);
  while (!held_.empty() && oldest_is_free()) {
    pool_.give_back(*held_.pop_front());
    --held_count_;
  }
  VB_ASSERT(held_.empty() == (held_count_ == 0));
  if (held_.empty()) fill_ = chunk_size_;
  if (!usable()) refuse_sends();
}

}  // namespace vb::netmod::shm
