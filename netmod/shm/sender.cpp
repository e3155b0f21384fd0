#include "netmod/shm/sender.hpp"

#include <algorithm>
#include <utility>

#include "base/counter.hpp"

namespace vb::netmod::shm {

namespace {

Counter shuttled{Category::shm, "shm_shuttled_payloads",
                 "Payloads that went in a chunk which had just come from their receiver."};

}  // namespace

Pool::Pool(const Area& area, Doorbell& own, unsigned channel, int socket, std::size_t shares)
    : channel(channel),
      socket(socket),
      doorbell(own),
      memory(area.pool()),
      chunk_size(area.geometry.chunk_size),
      common(area.geometry.chunks - area.geometry.neighbours),
      quota(std::max<std::size_t>(common / shares, 1)),
      chunks(area.geometry.chunks),
      shuttles_each(area.geometry.shuttles_each) {
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    chunks[i].offset = static_cast<std::uint32_t>(i * chunk_size);
    give_back(chunks[i]);
  }
}

void Pool::give_back(Chunk& chunk) {
  chunk.offset < common* chunk_size ? free.push_back(chunk) : spare.push_back(&chunk);
}

Sender::Sender(Peer peer, const Capabilities& capabilities, const Area& target, const Destination& to,
               Pool& pool, Shuttles& shuttles)
    : Endpoint(peer, capabilities),
      slots_(to.ring.slots()),
      mask_(static_cast<std::uint32_t>(to.slots - 1)),
      target_has_no_timeout_(pool.channel == 0),
      doorbell_(target.doorbell()),
      ring_(to.ring),
      pool_(pool),
      target_pool_(target.pool()),
      shuttles_(shuttles),
      own_bit_(to.bit),
      cross_memory_(peer, target, pool.doorbell, pool.costs) {
  pool.senders.push_back(this);
}

[[gnu::always_inline]] inline void Sender::publish(MessageType type, Header header, std::size_t size) {
  VB_ASSERT(sent_ - consumed_ <= mask_);
  Slot& slot = next_slot();
  slot.size = static_cast<std::uint16_t>(size);
  slot.type = type;
  slot.header = header;
  // Without a full barrier, this thread could miss that the target has armed its doorbell while the target
  // misses the message. A barrier would stall every send, so it is used only towards the service thread,
  // which alone does not look again soon after it has armed.
  if (target_has_no_timeout_) [[unlikely]] {
    slot.number.store(++sent_);
  } else {
    slot.number.store(++sent_, std::memory_order_release);
  }
  // Prefetching a slot that the receiver is not polling yet lets the stores of consecutive sends overlap.
  prefetch_for_write(&slots_[(sent_ + 3) & mask_]);
  if (!ring_.polled.load() || doorbell_.armed.load() != 0) [[unlikely]]
    get_attention();
}

[[gnu::noinline]] void Sender::get_attention() {
  doorbell_.news.fetch_or(own_bit_);
  if (doorbell_.armed.load() != 0) wake();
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
    if (sent_ - consumed_ > mask_) return refuse();
  }
  streaming = false;
  return size <= sizeof(Slot::payload) ? next_slot().payload.data() : reserve_long(size);
}

std::byte* Sender::reserve_long(std::size_t size) {
  using Method = CopyTuner::Method;
  pool_.doorbell.beat();
  std::byte* place = size >= Shuttles::least_payload ? take_shuttle(size) : nullptr;
  const std::size_t index = PayloadRef::tuner_for(size, place != nullptr);
  CopyTuner& tuner = tuners_[index];
  const CopyTuner::Plan plan = size >= (place != nullptr ? least_long_payload : CopyTuner::least_size)
                                   ? tuner.plan(size, ring_.read_costs[index])
                                   : CopyTuner::Plan{Method::cached, CopyTuner::untimed};
  if (place == nullptr) {
    streaming = plan.method == Method::streaming;
    const bool cycles_pool = size >= least_long_payload && plan.method != Method::reused;
    if (fill_ + size > chunk_size_ && !take_chunk(size, cycles_pool)) return refuse();
    reserved_ = {static_cast<std::uint32_t>(current_->offset + fill_), PayloadRef::pool_chunk};
    place = pool_.memory + reserved_.offset;
  }
  reserved_.sample = plan.sample;
  if (plan.sample != CopyTuner::untimed) [[unlikely]]
    tuner.start_sample();
  return place;
}

// The application may leave MPI before there is room. The receiver must then know that more is to come, even
// if it has just made room and gone to sleep.
[[gnu::noinline]] std::byte* Sender::refuse() {
  refused_ = sent_ + 1;
  if (ring_.refused.load(std::memory_order_relaxed) != sent_ + 1) {
    ring_.refused.store(sent_ + 1);
    if (doorbell_.armed.load() != 0) wake();
  }
  return nullptr;
}

Post Sender::commit(MessageType type, Header header, std::size_t size) {
  if (size > sizeof(Slot::payload)) {
    if (reserved_.sample != CopyTuner::untimed) [[unlikely]] {
      CopyTuner& tuner = tuners_[reserved_.tuner_for(size)];
      tuner.end_sample(reserved_.sample, size);
      if (size >= least_long_payload && tuner.cost() != 0)
        pool_.costs.by_messages.store(tuner.cost(), std::memory_order_relaxed);
    }
    std::memcpy(next_slot().payload.data(), &reserved_, sizeof reserved_);
    if (reserved_.kind == PayloadRef::pool_chunk) {
      fill_ += round_up(size, separation);
      current_->last_message = sent_ + 1;
    }
  }
  publish(type, header, size);
  // The next short payload will lie here. Taking its lines from the receiver now saves a crossing then.
  if (size > sizeof(Slot::payload) && size < Shuttles::least_payload && fill_ + size <= chunk_size_) {
    for (std::size_t at = 0; at < size; at += cache_line)
      prefetch_for_write(pool_.memory + current_->offset + fill_ + at);
  }
  return Post::done;
}

std::byte* Sender::take_shuttle(std::size_t size) {
  if (!shuttles_.empty()) {
    reserved_ = shuttles_.take(size);
    shuttled.add_on(pool_.channel);
  } else if (shuttles_given_ < pool_.shuttles_each) {
    ++shuttles_given_;
    const std::size_t chunk = pool_.chunks.size() + pool_.shuttles_given++;
    reserved_ = {static_cast<std::uint32_t>(chunk * chunk_size_), PayloadRef::senders_shuttle};
  } else {
    return nullptr;
  }
  return (reserved_.kind == PayloadRef::receivers_shuttle ? target_pool_ : pool_.memory) + reserved_.offset;
}

bool Sender::take_chunk(std::size_t size, bool cycles_pool) {
  if (!cycles_pool && held_count_ >= (size < least_long_payload ? 2 : 8)) {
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

void Sender::give_back_chunks() {
  while (Chunk* chunk = held_.pop_front()) pool_.give_back(*chunk);
  held_count_ = 0;
  fill_ = chunk_size_;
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
