// The window lock alternates between readers and writers. Writers queue among themselves with a ticket lock.
// The first of them raises a flag that holds new readers back, and readers that arrive while a writer is
// inside go next.
//
// Holding readers back for good would deadlock. MPI_Win_lock_all takes its locks one by one as targets are
// accessed, so two readers can each hold the lock that the other's waiting writer needs. A reader therefore
// overtakes a writer that is still waiting after a timeout. The timeout grows with each reader that does so,
// until it outlasts the readers' epochs, and so the writer is not starved.
#include "rma/locks.hpp"

#include <chrono>

namespace vb::rma {
namespace {

// The fields of Word::lock, from the lowest bit: the count of readers that hold the lock or go next, two
// flags, and the count of readers that have overtaken the waiting writer. That last count may wrap, and the
// writer clears it as it enters.
constexpr std::uint64_t reader = 1, readers = 0xffffffff;
constexpr std::uint64_t writer_inside = std::uint64_t{1} << 32, writer_waiting = std::uint64_t{1} << 33;
constexpr std::uint64_t overtaking = std::uint64_t{1} << 34;
constexpr std::chrono::milliseconds overtaking_timeout{4};

// A ticket lock's word has the next ticket in its upper half and the one being served in its lower half.
constexpr std::uint64_t ticket_step = std::uint64_t{1} << 32;
std::uint32_t next_ticket(std::uint64_t state) { return static_cast<std::uint32_t>(state / ticket_step); }
std::uint32_t served_ticket(std::uint64_t state) { return static_cast<std::uint32_t>(state); }

std::uint64_t read(Target& target, Word word) { return target.fetch_add(word, 0); }

bool writer_is_next(std::uint64_t state) {
  return (state & (writer_inside | writer_waiting)) == writer_waiting;
}

// Waits for `done`. If the wait is cancelled, this takes what the caller has `added` off the lock word again,
// so that it holds up no other origin, and throws.
template <class Done>
void wait_for_lock(Target& target, std::uint64_t added, Done done) {
  if (target.all.wait_unless_cancelled(done)) return;
  if (added != 0) target.fetch_add(Word::lock, -added);
  runtime::Channel::throw_for(netmod::Status::cancelled);
}

// The caller has counted itself as a reader, and found a writer in `state`.
[[gnu::noinline]] void contend_shared(Target& target, std::uint64_t state) {
  if (writer_is_next(state)) {
    target.fetch_add(Word::lock, -reader);
    const auto deadline = std::chrono::steady_clock::now() + overtaking_timeout * (1 + state / overtaking);
    wait_for_lock(target, 0, [&] {
      state = read(target, Word::lock);
      return !writer_is_next(state) || std::chrono::steady_clock::now() > deadline;
    });
    state = target.fetch_add(Word::lock, writer_is_next(state) ? reader + overtaking : reader);
  }
  // This reader is counted, so no further writer can enter.
  if ((state & writer_inside) != 0)
    wait_for_lock(target, reader, [&] { return (read(target, Word::lock) & writer_inside) == 0; });
}

[[gnu::noinline]] void contend_exclusive(Target& target) {
  const TicketLock first_writer(target, Word::writers);
  target.fetch_add(Word::lock, writer_waiting);
  wait_for_lock(target, writer_waiting, [&] {
    const std::uint64_t state = read(target, Word::lock);
    return (state & (readers | writer_inside)) == 0 &&
           target.compare_swap(Word::lock, state, writer_inside) == state;
  });
}

}  // namespace

void acquire(Target& target, LockType type) {
  const Route& route = target.route;
  if (type == LockType::exclusive) {
    std::uint64_t idle = 0;
    const bool taken = route.direct()
                           ? route.mapped_word(Word::lock).compare_exchange_strong(idle, writer_inside)
                           : target.compare_swap(Word::lock, idle, writer_inside) == idle;
    if (!taken) contend_exclusive(target);
  } else {
    const std::uint64_t state = route.direct() ? route.mapped_word(Word::lock).fetch_add(reader)
                                               : target.fetch_add(Word::lock, reader);
    if ((state & (writer_inside | writer_waiting)) != 0) contend_shared(target, state);
  }
  order_mapped_accesses();  // The memory may be mapped even if the lock came through the NIC.
  target.epoch.record_lock(type);
}

void start_release(Target& target) {
  const Route& route = target.route;
  const LockType type = target.epoch.give_up_lock();
  if (type == LockType::none) return target.start_flush();
  const std::uint64_t release = type == LockType::shared ? -reader : -writer_inside;
  if (route.direct()) {
    route.mapped_word(Word::lock).fetch_add(release);
    return;
  }
  const Path* path = &route.control_words();
  if (path != &route.accumulates()) {
    // The lock word is mapped but the data is not, so the release has to queue behind the last request.
    const Guard guard = target.channel.guard();
    if (target.ordering().has_unconfirmed_request()) path = &route.accumulates();
  }
  path->fetch_add(target, Word::lock, release, nullptr, target.completion());
}

TicketLock::TicketLock(Target& target, Word queue) : target_(target), queue_(queue) {
  const std::uint64_t state = target.fetch_add(queue, ticket_step);
  ticket_ = next_ticket(state);
  if (served_ticket(state) == ticket_) return;
  if (target.all.wait_unless_cancelled([&] { return served_ticket(read(target, queue)) == ticket_; })) return;
  withdraw();
  runtime::Channel::throw_for(netmod::Status::cancelled);
}

void TicketLock::release() {
  // When the lower half wraps, its carry is taken out of the upper half.
  const std::uint64_t step = ticket_ == UINT32_MAX ? 1 - ticket_step : 1;
  target_.route.control_words().fetch_add(target_, queue_, step, nullptr, target_.completion());
}

// Only the first or the last in the queue can leave it. A ticket in between stays, and the origins behind it
// wait until they are cancelled too.
void TicketLock::withdraw() {
  std::uint64_t state = read(target_, queue_);
  while (served_ticket(state) != ticket_) {
    if (next_ticket(state) != ticket_ + 1) return;
    const std::uint64_t seen = target_.compare_swap(queue_, state, state - ticket_step);
    if (seen == state) return;
    state = seen;
  }
  release();
}

}  // namespace vb::rma
