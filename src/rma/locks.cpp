// The window lock alternates between readers and writers. Writers queue among themselves with a ticket lock.
// The first of them raises a flag that holds new readers back, and readers that arrive while a writer is
// inside go next.
//
// Holding readers back for good would deadlock. MPI_Win_lock_all takes its locks one by one as targets are
// accessed, so two readers can each hold the lock that the other's waiting writer needs. A reader therefore
// overtakes a writer that is still waiting after a timeout. The timeout grows with each reader that does so,
// until it outlasts the readers' epochs, and so the writer is not starved.
//
// A link that fails may lose the reply to an atomic. Each word therefore holds enough for an origin to learn
// its position from a later read.
#include "rma/locks.hpp"

#include <chrono>

namespace vb::rma {
namespace {

// The fields of Word::lock, from the lowest bit: the count of readers that hold the lock or go next, two
// flags, the rank of the writer inside, and the count of readers that have overtaken the waiting writer. That
// last count may wrap, and the writer clears it as it enters.
constexpr std::uint64_t reader = 1, writer_inside = 2 * most_window_ranks, writer_waiting = 2 * writer_inside;
constexpr std::uint64_t owner_step = 2 * writer_waiting, overtaking = owner_step * most_window_ranks;
constexpr std::uint64_t readers = writer_inside - reader, owners = overtaking - owner_step;
constexpr std::chrono::milliseconds overtaking_timeout{4};

// The fields of a ticket lock's word, from the lowest bit: the ticket being served, the count of void
// tickets, and the next ticket, which ends at the highest bit.
constexpr std::uint64_t tickets = most_window_ranks, void_step = tickets,
                        ticket_step = UINT64_MAX / tickets + 1;
std::uint32_t served_ticket(std::uint64_t state) { return state % tickets; }
std::uint32_t void_tickets(std::uint64_t state) { return state / void_step % tickets; }
std::uint32_t next_ticket(std::uint64_t state) { return state / ticket_step; }

std::uint64_t read(Target& target, Word word) { return target.fetch_add(word, 0); }

// What this origin adds to the lock word while it is the writer.
std::uint64_t own_writer(const Target& target) { return writer_inside + target.all.comm->rank * owner_step; }

bool enter_as_writer(Target& target, std::uint64_t state) {
  const std::optional<std::uint64_t> seen = target.try_compare_swap(Word::lock, state, own_writer(target));
  return seen ? *seen == state : (read(target, Word::lock) & (writer_inside | owners)) == own_writer(target);
}

bool writer_is_next(std::uint64_t state) {
  return (state & (writer_inside | writer_waiting)) == writer_waiting;
}

// Waits for `done`. If the wait is cancelled, this takes what the caller has `added` off the lock word again,
// so that it holds up no other origin, and throws.
template <class Done>
void wait_for_lock(Target& target, std::uint64_t added, Done done) {
  if (target.all.wait_unless_cancelled(done)) return;
  if (added != 0) target.fetch_add(Word::lock, -added);
  runtime::Channel::throw_for(target.all.cancellation());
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
    return (state & (readers | writer_inside)) == 0 && enter_as_writer(target, state);
  });
}

}  // namespace

void acquire(Target& target, LockType type) {
  const Route& route = target.route;
  if (type == LockType::exclusive) {
    std::uint64_t idle = 0;
    const bool taken = route.direct()
                           ? route.mapped_word(Word::lock).compare_exchange_strong(idle, own_writer(target))
                           : enter_as_writer(target, idle);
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
  const std::uint64_t release = type == LockType::shared ? -reader : -own_writer(target);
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

// A ticket whose number is lost, or whose wait is cancelled, is counted as void. The origins that wait then
// void theirs too. Once all tickets are void, any of them empties the queue, and they take new ones.
TicketLock::TicketLock(Target& target, Word queue) : target_(target), queue_(queue) {
  while (!wait_for_turn()) {
    target.fetch_add(queue, void_step);
    if (!target.all.wait_unless_cancelled([&] { return clear_void_tickets(); }) ||
        target.all.cancellation() != netmod::Status::ok)
      runtime::Channel::throw_for(target.all.cancellation());
  }
}

// Takes a ticket. If this returns false, the caller must void it.
bool TicketLock::wait_for_turn() {
  const std::optional<std::uint64_t> taken = target_.try_fetch_add(queue_, ticket_step);
  if (!taken) return false;
  std::uint64_t state = *taken;
  ticket_ = next_ticket(state);
  const auto is_over = [&] { return served_ticket(state) == ticket_ || void_tickets(state) != 0; };
  if (!is_over())
    std::ignore = target_.all.wait_unless_cancelled([&] { return state = read(target_, queue_), is_over(); });
  return served_ticket(state) == ticket_;
}

// Returns true once no ticket is void.
bool TicketLock::clear_void_tickets() {
  const std::uint64_t state = read(target_, queue_);
  if (void_tickets(state) == 0) return true;
  const std::uint32_t next = next_ticket(state);
  return void_tickets(state) == (next - served_ticket(state)) % tickets &&
         target_.try_compare_swap(queue_, state, next * ticket_step + next) == state;
}

void TicketLock::release() {
  // When the lowest field wraps, its carry is taken out of the next.
  const std::uint64_t step = ticket_ == tickets - 1 ? 1 - void_step : 1;
  target_.route.control_words().fetch_add(target_, queue_, step, nullptr, target_.completion());
}

}  // namespace vb::rma
