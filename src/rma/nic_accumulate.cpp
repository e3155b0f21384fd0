// Accumulates by the NIC. Aligned 64-bit integers take its atomics. For anything else the origin takes the
// target's accumulate lock, and then gets, combines and puts, or has a CPU of the target's node combine the
// elements in place. A call finishes every step that needs an answer before it returns, so other origins
// never wait for this one's next MPI call.
#include <algorithm>
#include <optional>
#include <vector>

#include "base/counter.hpp"
#include "rma/device.hpp"
#include "rma/locks.hpp"
#include "rma/mapped.hpp"
#include "rma/nic.hpp"
#include "rma/packed.hpp"
#include "rma/sub_completion.hpp"

namespace vb::rma {
namespace {

using netmod::Remote;

Counter software_updates{Category::rma, "rma_software_updates",
                         "Pieces of accumulates that went by get and put, not by the adapter's atomics."};

constexpr std::size_t word_size = sizeof(std::uint64_t);
// A piece that is combined under the lock is long enough to be worth the round trips, and stays in the cache.
constexpr std::size_t locked_piece = std::size_t{256} * 1024;
constexpr std::size_t atomic_piece = 256 * word_size;

// The atomics of one accumulate are on different elements, so only the `first` can need a fence.
template <class Attempt>
void post_atomic(Target& target, Atomics kind, bool first, Attempt attempt) {
  target.post([&] {
    Ordering& ordering = target.ordering();
    const bool fenced = first && ordering.accumulate_needs_fence(kind);
    if (fenced) target.route.rdma().fence();
    return ordering.record_atomic(attempt(), kind, fenced);
  });
}

// Whether the NIC has the operation itself.
bool is_native(const AccOp& acc_op) {
  return acc_op.operation == Operation::sum || acc_op.reads_only() || acc_op.expected != nullptr;
}

void post_native(Target& target, const AccOp& acc_op, bool first, Remote word, const std::byte* operand,
                 std::byte* old, Completion& completion) {
  const std::uint64_t value = operand != nullptr ? load<std::uint64_t>(operand) : 0;
  post_atomic(target, old != nullptr ? Atomics::any : Atomics::nonfetching_sums, first, [&] {
    return acc_op.expected != nullptr
               ? target.route.rdma().compare_swap(word, load<std::uint64_t>(acc_op.expected), value, old,
                                                  completion)
               : target.route.rdma().fetch_add(word, value, old, completion);
  });
}

// Some elements of an operation: those at byte `from` of its data.
struct Piece {
  Target& target;
  const Update& update;
  netmod::Key key;
  std::size_t from, size;
  Runs runs;
  const std::byte* operands;

  template <class Visit>
  void for_each_word(Visit visit) const {
    std::size_t offset = 0;
    for (const iovec& run : runs) {
      for (std::size_t at = 0; at < run.iov_len; at += word_size, offset += word_size) {
        visit(offset, Remote{address_of(run.iov_base) + at, key});
      }
    }
  }
};

void by_atomics(const Piece& piece, Completion& completion) {
  const auto post_all = [&](std::byte* old, Completion& part) {
    piece.for_each_word([&](std::size_t at, Remote word) {
      post_native(piece.target, piece.update.acc_op, at == 0, word, advanced(piece.operands, at),
                  advanced(old, at), part);
    });
  };
  if (piece.update.old.size == 0) return post_all(nullptr, completion);
  fetch_into(piece.target, piece.update.old.slice(piece.from, piece.size), completion, post_all);
}

// Whether doing it twice is the same as doing it once, whatever other origins do with the same operation.
bool may_repeat(const Update& update) {
  using enum Operation;
  constexpr std::array idempotent{max, min, band, bor, land, lor};
  return update.old.size == 0 && std::ranges::count(idempotent, update.acc_op.operation) != 0;
}

// A compare-and-swap loop for all elements at once. Each round guesses an element's old value: at first 0,
// and then what the last round saw. An element is done once its guess was right, or the operation would not
// change it.
void by_swapping(const Piece& piece) {
  struct Swap {
    Remote word;
    std::size_t at;
    std::uint64_t guess, seen;
  };
  std::vector<Swap> swaps;
  piece.for_each_word([&](std::size_t at, Remote word) { swaps.push_back({word, at, 0, 0}); });
  const auto combined = [&, kernel = piece.update.acc_op.kernel()](const Swap& swap, std::uint64_t value) {
    kernel(piece.operands + swap.at, &value, 1);
    return value;
  };
  Target& target = piece.target;
  while (!swaps.empty()) {
    const netmod::Status status = target.await_status([&](Completion& answer) {
      for (Swap& swap : swaps) {
        const std::uint64_t desired = combined(swap, swap.guess);
        post_atomic(target, Atomics::any, &swap == swaps.data(), [&] {
          return target.route.rdma().compare_swap(swap.word, swap.guess, desired, &swap.seen, answer);
        });
      }
    });
    if (status == netmod::Status::reply_lost && may_repeat(piece.update)) continue;
    check(status);
    std::size_t left = 0;
    for (const Swap& swap : swaps) {
      if (swap.seen != swap.guess && combined(swap, swap.seen) != swap.seen) {
        swaps[left++] = {swap.word, swap.at, swap.seen, 0};
      } else if (piece.update.old.size != 0) {
        piece.update.old.unpack(piece.from + swap.at, word_size, &swap.seen);
      }
    }
    swaps.resize(left);
  }
}

// Between two writes under the accumulate lock, the origin awaits an atomic, which keeps them in order.
// Without that lock, a write that may overlap an earlier one is fenced behind a read.
void write_in_order(const Piece& piece, const std::byte* values, bool exclusive) {
  Target& target = piece.target;
  if (!exclusive) return Nic::write(target, values, piece.runs, piece.key);
  std::uint64_t low = UINT64_MAX, high = 0;
  for (const iovec& run : piece.runs) {
    low = std::min<std::uint64_t>(low, address_of(run.iov_base));
    high = std::max<std::uint64_t>(high, address_of(run.iov_base) + run.iov_len);
  }
  const bool overlaps = [&] {
    const Guard guard = target.channel.guard();
    return target.ordering().replace_needs_flush(low, high);
  }();
  if (overlaps) {
    nic_path.flush(target);
    const Guard guard = target.channel.guard();
    target.route.rdma().fence();
  }
  Nic::write(target, values, piece.runs, piece.key);
  const Guard guard = target.channel.guard();
  target.ordering().record_accumulate_write(low, high, overlaps);
}

// With `exclusive`, no other origin or thread can be accessing the target, so the lock is not needed.
void by_get_and_put(const Piece& piece, bool exclusive, std::vector<std::byte>& values) {
  Target& target = piece.target;
  const AccOp& acc_op = piece.update.acc_op;
  software_updates.add();
  std::optional<TicketLock> lock;
  if (!exclusive) {
    lock.emplace(target, Word::accumulates);
  } else if (const Guard guard = target.channel.guard(); target.ordering().atomics_in_flight()) {
    target.route.rdma().fence();
  }
  const Buffer& old = piece.update.old;
  if (acc_op.operation == Operation::replace && old.size == 0) {
    return write_in_order(piece, piece.operands, exclusive);
  }
  values.resize(piece.size);
  target.await([&](Completion& answer) { Nic::read(target, values.data(), piece.runs, piece.key, answer); });
  const bool writes = !acc_op.reads_only() && acc_op.accepts(values.data());
  if (old.size != 0) old.unpack(piece.from, piece.size, values.data());
  if (!writes) return;
  acc_op.combine(piece.operands, values.data(), piece.size);
  write_in_order(piece, values.data(), exclusive);
}

// A CPU updates the elements where they lie: this one if it has them mapped, and else the target's. It does
// so under the same lock as `by_get_and_put`, so the two exclude each other.
void in_place(Target& target, const Update& update, const Buffer& place, bool exclusive) {
  const auto may_overtake = [&] {
    const Guard guard = target.channel.guard();
    return target.ordering().accumulates_in_flight();
  };
  // The answer to an atomic on a control word shows that all earlier operations have taken effect.
  if (exclusive && may_overtake()) target.fetch_add(Word::lock, 0);
  const std::size_t most = locked_piece - locked_piece % update.acc_op.width();
  for (std::size_t from = 0; from < place.size; from += most) {
    const std::size_t size = std::min(most, place.size - from);
    std::optional<TicketLock> lock;
    if (!exclusive) lock.emplace(target, Word::accumulates);
    order_mapped_accesses();
    if (target.route.maps_transfers()) {
      update_buffer(target.route.mapped_control(), true, update.slice(from, size),
                    target.route.mapped(place.slice(from, size)));
    } else {
      accumulate_packed(target, update.slice(from, size), place.slice(from, size));
    }
    order_mapped_accesses();
  }
}

bool is_aligned(const void* address) { return address_of(address) % word_size == 0; }

// `words` says that the elements are 64-bit integers, which take the NIC's atomics where they are aligned.
[[gnu::noinline]] void accumulate_pieces(Target& target, const Update& update, const TargetBuffer& place,
                                         bool words, Completion& completion) {
  const bool exclusive = target.epoch.lock() == LockType::exclusive && !threaded();
  const bool atomic = words && !(exclusive && place.data.size > word_size);
  // On the adapter, each run takes a read and a write.
  if (!atomic && (target.route.maps_transfers() || pays_to_pack(target, place.data, 2)))
    return in_place(target, update, place.data, exclusive);
  std::vector<std::byte> operands;
  std::vector<std::byte> values;
  const auto visit = [&](std::size_t from, std::size_t /*size*/, Runs runs) {
    // An element's mechanism follows from its own address, whatever else the operation covers.
    while (!runs.empty()) {
      const bool aligned = is_aligned(runs[0].iov_base);
      std::size_t count = 0;
      std::size_t size = 0;
      while (count < runs.size() && (!atomic || is_aligned(runs[count].iov_base) == aligned)) {
        size += runs[count++].iov_len;
      }
      const Piece piece{target,
                        update,
                        place.key,
                        from,
                        size,
                        runs.first(count),
                        packed(update.operands, from, size, operands)};
      if (atomic && aligned) {
        is_native(update.acc_op) ? by_atomics(piece, completion) : by_swapping(piece);
      } else {
        by_get_and_put(piece, exclusive, values);
      }
      from += size;
      runs = runs.subspan(count);
    }
  };
  for_each_piece(place.data, atomic ? atomic_piece : locked_piece, update.acc_op.width(), visit);
}

}  // namespace

void Nic::accumulate(Target& target, const Update& update, const TargetBuffer& place,
                     Completion& completion) const {
  const AccOp& acc_op = update.acc_op;
  // A driver's error must not come while this rank holds the target's lock.
  if (update.operands.kind != nullptr || update.old.kind != nullptr) [[unlikely]] {
    return through_host(
        target, place.data, acc_op.width(), update.operands, update.old, completion,
        [&](const Buffer& piece, const Buffer& operands, const Buffer& old, Completion& part) {
          accumulate(target, {acc_op, operands, old}, {piece, place.key}, part);
        });
  }
  const bool words = acc_op.on_integers() && acc_op.width() == word_size && !target.all.mechanism.by_lock;
  const bool one_word = place.data.size == word_size && place.data.contiguous() &&
                        update.operands.contiguous() && update.old.contiguous() &&
                        is_aligned(place.data.base);
  if (!words || !one_word || !is_native(acc_op))
    return accumulate_pieces(target, update, place, words, completion);
  post_native(target, acc_op, true, {address_of(place.data.base), place.key}, update.operands.base,
              update.old.base, completion);
}

}  // namespace vb::rma
