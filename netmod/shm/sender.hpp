// The sending side of the shm netmod.
#pragma once

#include <optional>
#include <vector>

#include "base/list.hpp"
#include "netmod/shm/cross_memory.hpp"
#include "netmod/shm/segments.hpp"
#include "netmod/shm/shuttles.hpp"

namespace vb::netmod::shm {

class Sender;

struct Chunk {
  std::uint32_t offset;
  std::uint32_t last_message;  // The chunk is free once its receiver has consumed this one.
  Hook<Chunk> hook;
};

// A channel's chunks, shared by its senders. They are reused oldest first. By then the receiver's L2 cache
// has evicted its copy, so writing the chunk does not have to invalidate that line by line.
struct Pool {
  // `socket` is any datagram socket. One receiver may hold up to 1/`shares` of the chunks.
  Pool(const Area& area, Doorbell& own, unsigned channel, int socket, std::size_t shares);
  void give_back(Chunk& chunk);

  const unsigned channel;
  const int socket;
  Doorbell& doorbell;  // Of this process.
  std::byte* const memory;
  const std::size_t chunk_size;
  const std::size_t common;  // The number of ordinary chunks; the rest go in `spare`.
  const std::size_t quota;   // The most chunks that one receiver may hold.
  std::vector<Chunk> chunks;
  List<Chunk> free;
  // One extra chunk for each neighbour, so that slow receivers cannot block the sends to another. Their pages
  // stay untouched until the ordinary chunks run out.
  std::vector<Chunk*> spare;
  std::vector<Sender*> senders;
  const std::size_t shuttles_each;
  std::size_t shuttles_given = 0;
  Prefault prefault;
  CopyCosts costs;
};

class Sender final : public Endpoint, private Neighbour {
 public:
  // Where the messages go: a ring of the target's segment, or of an inbox.
  struct Destination {
    Ring& ring;
    std::size_t slots;
    std::uint64_t bit;  // In the target's Doorbell::news.
  };
  Sender(Peer peer, const Capabilities& capabilities, const Area& target, const Destination& to, Pool& pool,
         Shuttles& shuttles);

  Post send(MessageType type, Header header, const void* payload, std::size_t size) override;
  std::byte* reserve(std::size_t size) override;
  Post commit(MessageType type, Header header, std::size_t size) override;
  Neighbour* neighbour() override { return this; }

  // Whether the receiver has yet to handle a message that came before `expect_handling`.
  bool awaits_handling() {
    // That message may have found no room then.
    if (awaits_room_) expect_handling();
    if (awaited_ && sent_ - ring_.consumed.load(std::memory_order_relaxed) <= sent_ - *awaited_)
      awaited_.reset();
    return awaited_.has_value();
  }
  // The receiver maps this process's pool at its first poll, and cannot once this process has ended.
  bool noticed() const {
    return sent_ == 0 || !usable() || ring_.consumed.load(std::memory_order_acquire) != 0;
  }
  // For a receiver that has died, and so will read no more.
  void give_back_chunks();

 private:
  // The target's memory may be unmapped once the endpoint is not usable.
  bool is_accessible() override { return usable() && cross_memory_.is_accessible(); }
  bool calls_for_single_copy(std::size_t size, Copier copier) override {
    return usable() && cross_memory_.calls_for_single_copy(size, copier);
  }
  void record_loads(CopyCost cost) override { pool_.costs.by_loads.store(cost, std::memory_order_relaxed); }
  bool read(Runs to, Runs from) override { return usable() && cross_memory_.read(to, from); }
  bool write(Runs from, Runs to) override { return usable() && cross_memory_.write(from, to); }
  void wake() override {
    if (usable()) doorbell_.ring(pool_.socket);
  }
  void announce_backlog() override {
    if (usable()) refuse();
  }
  void expect_handling() override {
    awaited_ = sent_;
    awaits_room_ = refused_ == sent_ + 1;
  }

  void release() override { refuse_sends(); }
  // Makes the ring look full, so that a send needs no test of its own for an endpoint that is not usable.
  void refuse_sends() { consumed_ = sent_ - mask_ - 1; }
  Post send_slowly(MessageType type, Header header, const void* payload, std::size_t size);
  void publish(MessageType type, Header header, std::size_t size);
  void get_attention();
  std::byte* reserve_long(std::size_t size);
  std::byte* refuse();
  std::byte* take_shuttle(std::size_t size);
  bool take_chunk(std::size_t size, bool cycles_pool);
  void reclaim();
  // Both distances are measured back from the newest message, so that the counters may wrap.
  bool oldest_is_free() const { return sent_ - held_.front()->last_message >= sent_ - consumed_; }
  Slot& next_slot() { return slots_[sent_ & mask_]; }

  Slot* const slots_;
  const std::uint32_t mask_;
  // These count messages, modulo 2^32. Those from `consumed_` up to `sent_` may still be in the ring, so the
  // two differ by at most its size.
  std::uint32_t sent_ = 0;
  // A cached copy of the ring's counter, which is read again only when room runs out.
  std::uint32_t consumed_ = 0;
  const bool target_has_no_timeout_;
  Doorbell& doorbell_;
  Ring& ring_;
  Pool& pool_;
  std::byte* const target_pool_;
  Shuttles& shuttles_;
  std::size_t shuttles_given_ = 0;
  PayloadRef reserved_{};
  // The pool's chunks that the receiver may still read, oldest first. The newest is `current_`, of which
  // `fill_` bytes are used. `held_count_` is the list's length.
  List<Chunk> held_;
  std::size_t held_count_ = 0;
  Chunk* current_ = nullptr;
  const std::size_t chunk_size_ = pool_.chunk_size;
  std::size_t fill_ = chunk_size_;
  const std::uint64_t own_bit_;  // In the receiver's Doorbell::news.
  std::uint32_t refused_ = 0;    // As in the ring, where the receiver may clear it.
  std::optional<std::uint32_t> awaited_;
  bool awaits_room_ = false;
  std::array<CopyTuner, PayloadRef::tuners> tuners_{CopyTuner(CopyTuner::Method::streaming),
                                                    CopyTuner(CopyTuner::Method::reused),
                                                    CopyTuner(CopyTuner::Method::cached)};
  CrossMemory cross_memory_;
};

}  // namespace vb::netmod::shm
