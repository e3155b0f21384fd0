// Collective access in two phases. Where the ranks' pieces interleave, a few aggregators each take one
// domain of the file in every round, and access it in long runs. The ranks of a node first combine what they
// want of each aggregator, so a round has at most one message between a node and an aggregator. While an
// aggregator accesses the file for one round, the ranks exchange the next.
#include <future>
#include <limits>

#include "base/counter.hpp"
#include "io/access.hpp"
#include "io/aggregators.hpp"
#include "io/pieces.hpp"

namespace vb::io {
namespace {

Counter aggregated{Category::io, "io_aggregated_bytes",
                   "Bytes that this rank has read or written for others, in collective calls."};

constexpr Count nowhere = std::numeric_limits<Count>::max();

class TwoPhaseAccess {
 public:
  // A round takes at most `share` bytes of each domain.
  TwoPhaseAccess(const FileAccess& access, Count size, Count domain, Count share)
      : access_(access),
        file_(access.file),
        collective_(*access.collective),
        size_(size),
        domain_(domain),
        share_(share) {}

  // A failure is thrown only after the last round, since the other ranks wait for this one in every round.
  void run(Count first, Count end) {
    // A cycle has one domain of each aggregator, and may take several rounds. The reductions that skip the
    // empty ones are also the barriers between two sparse exchanges.
    const Count cycle = domain_ * std::ssize(file_.aggregators);
    for (Count start = first / cycle * cycle; start != nowhere;) {
      const bool is_last = end - start <= cycle;
      for (Count from = 0; from != nowhere;) {
        const Count to = std::min(from + share_, domain_);
        round(start, from, to, is_last && to == domain_);
        from = to == domain_ ? nowhere : next_share(start, to);
      }
      const Count next = is_last ? nowhere : next_offset(start + cycle);
      start = next == nowhere ? nowhere : next / cycle * cycle;
    }
    finish(std::move(current_));
    collective_.agree(failure_);
  }

 private:
  struct Round {
    Round(Collective& collective, bool writing)
        : within_nodes(collective, collective.within_nodes, arena, writing),
          between_nodes(collective, collective.between_nodes, arena, writing) {}
    ~Round() {
      if (accessed.valid()) accessed.wait();
    }
    Arena arena;
    Relay within_nodes, between_nodes;
    std::vector<Piece> pieces;  // Those for this rank as an aggregator.
    std::future<void> accessed;
  };

  // How many of this rank's bytes lie before that offset.
  Count before(Count offset) const {
    if (size_ == 0 || offset > file_.view.offset_of(access_.from + size_ - 1)) return size_;
    return std::max<Count>(file_.view.before(offset) - access_.from, 0);
  }
  Count offset_of(Count byte) const {
    return byte < size_ ? file_.view.offset_of(access_.from + byte) : nowhere;
  }

  // The first offset from `start` on that any rank accesses.
  Count next_offset(Count start) {
    Count offset = offset_of(before(start));
    collective_.reduce({&offset, 1}, coll::Operation::min);
    return offset;
  }

  static Count past(Count offset, Count bytes) { return offset + std::min(bytes, nowhere - offset); }

  // The first share from `from` on that any rank accesses, in any domain of the cycle.
  Count next_share(Count start, Count from) {
    Count least = nowhere;
    for (Count next = before(start); next < size_;) {
      const Count aggregator = (offset_of(next) - start) / domain_, domain = start + aggregator * domain_;
      if (aggregator >= std::ssize(file_.aggregators)) break;
      const Count first = before(past(domain, from));
      next = before(past(domain, domain_));
      if (first < next) least = std::min(least, (offset_of(first) - domain) / share_ * share_);
    }
    collective_.reduce({&least, 1}, coll::Operation::min);
    return least;
  }

  // This rank's pieces of bytes `from` up to `to` of each domain in the cycle. It visits only domains that
  // have some of its bytes.
  std::vector<Piece> own_pieces(Count start, Count from, Count to, Arena& arena) const {
    std::vector<Piece> pieces;
    for (Count next = before(start); next < size_;) {
      const Count aggregator = (offset_of(next) - start) / domain_, domain = start + aggregator * domain_;
      if (aggregator >= std::ssize(file_.aggregators)) break;
      const Count first = from == 0 ? next : before(past(domain, from)), end = before(past(domain, to));
      if (first < end) {
        pieces.push_back(make_piece(aggregator, file_.view.bytes(access_.from + first, end - first),
                                    access_.data.slice(first, end - first), access_.writing, arena));
      }
      next = to == domain_ ? end : before(past(domain, domain_));
    }
    return pieces;
  }

  bool combines_within_nodes() const { return file_.nodes && file_.nodes->most > 1; }

  void round(Count start, Count from, Count to, bool is_last) {
    auto next = std::make_unique<Round>(collective_, access_.writing);
    std::vector<Piece> pieces;
    noting_failure([&] { pieces = own_pieces(start, from, to, next->arena); });
    if (combines_within_nodes()) {
      const coll::Nodes& nodes = *file_.nodes;
      pieces = next->within_nodes.forward(pieces, [&](Count aggregator) {
        const int rank = file_.aggregators[aggregator];
        return nodes.node_of(rank) == nodes.own ? rank : nodes.local[aggregator % std::ssize(nodes.local)];
      });
    }
    next->pieces = next->between_nodes.forward(pieces, [&](Count index) { return file_.aggregators[index]; });
    if (!next->pieces.empty()) noting_failure([&] { start_access(*next, is_last && !current_); });
    finish(std::exchange(current_, std::move(next)));
  }

  // The only round has nothing to overlap with, and so needs no thread.
  void start_access(Round& round, bool at_once) {
    const auto task = std::make_shared<std::packaged_task<void()>>([this, &round] {
      (access_.writing ? write_pieces : read_pieces)(file_, round.pieces);
      for (const Piece& piece : round.pieces) aggregated.add(piece.data.size);
    });
    round.accessed = task->get_future();
    at_once ? (*task)() : file_.aggregating_worker.post([task] { (*task)(); });
  }

  void finish(std::unique_ptr<Round> round) {
    if (!round) return;
    if (round->accessed.valid()) noting_failure([&] { round->accessed.get(); });
    if (access_.writing) return;
    round->between_nodes.answer();
    if (combines_within_nodes()) round->within_nodes.answer();
  }

  void noting_failure(const std::function<void()>& step) {
    try {
      step();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }

  const FileAccess& access_;
  File& file_;
  Collective& collective_;
  const Count size_, domain_, share_;
  std::unique_ptr<Round> current_;
  std::exception_ptr failure_;
};

// What the ranks access together. Two reductions find it, whatever their number.
struct Survey {
  explicit Survey(const FileAccess& access) {
    const View& view = access.file.view;
    const auto own = static_cast<Count>(access.data.size);
    enum { minus_first, own_end, minus_step, refuses, maxima };
    std::array<Count, maxima> most{-nowhere, 0, -nowhere, own != 0 && !view.ascending};
    try {
      if (most[refuses] == 0 && view.bytes(access.from, own).size != 0)
        most = {-view.offset_of(access.from), view.offset_of(access.from + own - 1) + 1, -view.mean_step()};
    } catch (const Error&) {
      most[refuses] = 1;  // The independent access throws the error again.
    }
    const Count span = most[own_end] == 0 ? 0 : most[own_end] + most[minus_first];
    access.collective->reduce(most, coll::Operation::max);
    first = -most[minus_first], end = most[own_end], step = -most[minus_step];
    if (most[refuses] != 0 || end == 0) return;
    range = end - first;

    // Every rank has now finished its earlier writes, so one may measure the file for all.
    Count readable = 0;
    try {
      if (!access.writing && access.file.comm->rank == 0) readable = access.file.storage.size();
    } catch (const Error&) {
      readable = -1;
    }
    const Count largest = nowhere / access.file.comm->size();
    std::array sums{std::min(own, largest), std::min(span, largest), Count{own != 0}, readable,
                    std::min(view.listed_runs(own), largest)};
    access.collective->reduce(sums, coll::Operation::sum);
    bytes = sums[0], spans = sums[1], ranks = sums[2], listed_runs = sums[4];
    if (!access.writing) end = std::min(end, sums[3]);
    can_aggregate = first < end;
  }

  Count first, end;
  Count step;                                        // The shortest mean step between the runs of one rank.
  Count range = 0, bytes = 0, spans = 0, ranks = 0;  // These count what lies past the end of the file too.
  Count listed_runs = 0;
  bool can_aggregate = false;
};

bool gains_by_aggregation(const File& file, const Survey& all) {
  // It gains nothing for runs that are further apart than a stripe. On one node the ranks share a page cache
  // and do not contend for stripe locks, so it saves only system calls.
  const Count stripe = std::max<Count>(file.hints.striping.unit, 1 << 20);
  const Count widest = file.one_page_cache ? std::min(stripe, longest_local_run * file.comm->size()) : stripe;
  const bool interleaved = all.spans > all.range && all.step <= widest;
  // Many short pieces would each cost the servers a request and a lock.
  const bool short_pieces = !file.one_page_cache && all.ranks > 8 && all.bytes / all.ranks < stripe / 16 &&
                            all.bytes >= all.range / 2;
  return interleaved || short_pieces;
}

// A list of short runs is several times as long as their data, and must fit the buffer too.
Count share_of_a_round(const FileHints& hints, const Survey& all) {
  const Count runs_in_buffer = hints.cb_buffer_size / Count{sizeof(StridedRuns)};
  const Count step = all.range / std::max<Count>(all.listed_runs, 1);
  if (all.listed_runs == 0 || step >= Count{sizeof(StridedRuns)}) return hints.cb_buffer_size;
  return std::max<Count>(runs_in_buffer * step / 4096, 1) * 4096;
}

}  // namespace

bool may_aggregate(const File& file, bool writing) {
  return !file.atomic && file.comm->size() > 1 && file.hints.aggregating(writing) != Choice::disable;
}

bool rules_out_aggregation(const File& file, bool writing) {
  return file.needs_no_aggregation && file.hints.aggregating(writing) != Choice::enable;
}

Count access_collectively(const FileAccess& access) {
  const File& file = access.file;
  const Survey all(access);
  // If the ranks want the same bytes over and over, an aggregator would have to hold all the copies.
  const bool aggregates =
      all.can_aggregate && !rules_out_aggregation(file, access.writing) && all.bytes / 2 <= all.range &&
      (file.hints.aggregating(access.writing) == Choice::enable || gains_by_aggregation(file, all));
  if (!aggregates) return access_independently(access);
  auto size = static_cast<Count>(access.data.size);
  if (size != 0 && file.view.offset_of(access.from + size - 1) >= all.end)
    size = std::max<Count>(file.view.before(all.end) - access.from, 0);
  TwoPhaseAccess(access, size, domain_size(file.hints, all.end - all.first),
                 share_of_a_round(file.hints, all))
      .run(all.first, all.end);
  return size;
}

}  // namespace vb::io
