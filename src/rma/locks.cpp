// The window lock alternates between readers and writers. Writers take turns among themselves. The first of
// them raises a flag that holds new readers back, and readers that arrive while a writer is inside go next.
//
// Holding readers back for good would deadlock. MPI_Win_lock_all takes its locks one by one as targets are
// touched, so two readers can each hold the lock that the other's waiting writer needs. A reader therefore
// goes ahead of a writer that has not got in after a while. That while grows with each reader that does so,
// until it outlasts the readers' epochs, and so the writer is not starved.
#include "rma/locks.hpp"

#include <chrono>

namespace vb::rma {
namespace {

// The fields of Word::lock. The count of overtakings may wrap off the top.
constexpr std::uint64_t reader = 1, readers = 0xffffffff;
constexpr std::uint64_t writer_inside = std::uint64_t{1} << 32, writer_waiting = std::uint64_t{1} << 33;
constexpr std::uint64_t overtaking = std::uint64_t{1} << 34;
constexpr std::chrono::milliseconds deference{4};

// A queue's word has the next ticket in its upper half and the one being served in its lower.
constexpr std::uint64_t next_ticket = std::uint64_t{1} << 32;

std::uint64_t read(Target& target, Word word) { return target.fetch_add(word, 0); }

bool writer_is_next(std::uint64_t state) {
  return (state & (writer_inside | writer_waiting)) == writer_waiting;
}

[[gnu::noinline]] void contend_shared(Target& target, std::uint64_t state) {
  if (writer_is_next(state)) {
    target.fetch_add(Word::lock, -reader);
    const auto deadline = std::chrono::steady_clock::now() + deference * (1 + state / overtaking);
    target.all.wait_until([&] {
      state = read(target, Word::lock);
      return !writer_is_next(state) || std::chrono::steady_clock::now() > deadline;
    });
    state = target.fetch_add(Word::lock, writer_is_next(state) ? reader + overtaking : reader);
  }
  // This reader is counted, so no further writer can enter.
  if ((state & writer_inside) != 0) {
    target.all.wait_until([&] { return (read(target, Word::lock) & writer_inside) == 0; });
  }
}

[[gnu::noinline]] void contend_exclusive(Target& target) {
  const TicketLock turn(target, Word::writers);
  target.fetch_add(Word::lock, writer_waiting);
  target.all.wait_until([&] {
    const std::uint64_t state = read(target, Word::lock);
    return (state & (readers | writer_inside)) == 0 &&
           target.compare_swap(Word::lock, state, writer_inside) == state;
  });
}

}  // namespace

void acquire(Target& target, Target::LockType hold) {
  if (hold == Target::LockType::exclusive) {
    std::uint64_t idle = 0;
    const bool taken = target.direct
                           ? target.mapped_word(Word::lock).compare_exchange_strong(idle, writer_inside)
                           : target.compare_swap(Word::lock, idle, writer_inside) == idle;
    if (!taken) contend_exclusive(target);
  } else if (const std::uint64_t state = target.direct ? target.mapped_word(Word::lock).fetch_add(reader)
                                                       : target.fetch_add(Word::lock, reader);
             (state & (writer_inside | writer_waiting)) != 0) {
    contend_shared(target, state);
  }
  order_mapped_accesses();  // The lock may have come through the adapter, and the memory be mapped.
  target.hold = hold;
}

void start_release(Target& target) {
  const Target::LockType hold = std::exchange(target.hold, Target::LockType::none);
  if (hold == Target::LockType::none) return target.start_flush();
  const std::uint64_t release = hold == Target::LockType::shared ? -reader : -writer_inside;
  if (target.direct) {
    target.mapped_word(Word::lock).fetch_add(release);
    return;
  }
  const Path* path = target.words;
  if (path != target.accumulates) {
    // The word is in reach but the data is not, so the release has to queue behind the last message.
    const Guard guard = target.channel.guard();
    if (target.unanswered) path = target.accumulates;
  }
  path->fetch_add(target, Word::lock, release, nullptr, target);
}

TicketLock::TicketLock(Target& target, Word queue) : target_(target), queue_(queue) {
  const std::uint64_t state = target.fetch_add(queue, next_ticket);
  ticket_ = static_cast<std::uint32_t>(state / next_ticket);
  if (static_cast<std::uint32_t>(state) == ticket_) return;
  target.all.wait_until([&] { return static_cast<std::uint32_t>(read(target, queue)) == ticket_; });
}

TicketLock::~TicketLock() {
  // When the lower half wraps, its carry is taken out of the upper.
  target_.words->fetch_add(target_, queue_, ticket_ == UINT32_MAX ? 1 - next_ticket : 1, nullptr, target_);
}

}  // namespace vb::rma
