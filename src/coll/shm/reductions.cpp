// Reductions through the segment, which combine the operands where they were published. Needs one node, and
// items small enough that a round holds one for each rank. One round while the data fits. A rank that wants
// the whole result reads p n bytes; in reduce-scatter, n.
#include "coll/shm/reductions.hpp"

#include "coll/algorithms.hpp"
#include "coll/shm/trees.hpp"

namespace vb::coll {
namespace {

constexpr std::size_t most_read_by_all = 64 << 10;

// Short rounds let one rank reduce while the others copy in.
std::size_t round_size(const Team& team, const Reduction& job) {
  const std::size_t most = std::min<std::size_t>(32 << 10, team.segment->round_capacity());
  return job.size <= most ? job.size : job.piece(most);
}

// Sets `right.out` to (the operands of the `width` ranks up to `last`) op `right.in`. The brackets are those
// of `scan_recursive_doubling`, so that both algorithms round alike.
[[gnu::noinline]] void prepend_published(const ShmCollSegment::Round& round, int last, int width,
                                         const Reduction& right) {
  while (width > 1 && last < width / 2) width /= 2;
  if (width == 1) return right.reducer->combine(round.of(last), right.in, right.out, right.size);
  const Scratch window(right.size);
  const std::byte* partial = round.of(last);
  for (int distance = 1; distance < width; distance *= 2, partial = window.data)
    prepend_published(round, last - distance, distance, right.between(partial, window.data));
  right.reducer->combine(window.data, right.in, right.out, right.size);
}

// Each rank reduces one part, so it reads under 2 n bytes. It leaves each piece of the result in the place of
// the next rank's operand, which it has just had in its cache, and the others read it there once this rank
// has published the next round.
Task allreduce_in_parts(Team team, Reduction job) {
  const Parts in = Parts::even(job.at(job.in), team.size, job.reducer->unit());
  const Parts out{job.at(job.out), in.block};
  const std::size_t step = std::min(in.block, job.piece(team.segment->round_capacity() / team.size));
  Array<std::byte*> results(team.size);
  for (std::size_t done = 0; done < in.block + step; done += step) {
    const bool last = done >= in.block;
    ShmCollSegment::Round round(team, last ? 0 : step * team.size, job.size);
    co_await round.wait_for_space();
    for (int rank = 0; rank < team.size && !last; ++rank) {
      const Buffer piece = clip(in[rank], done, step);
      if (rank == team.neighbour(-1)) {
        round.put_back(piece, step * rank);
      } else if (rank != team.rank) {
        round.put(piece, step * rank);
      }
    }
    round.publish();
    co_await round.wait_for_ranks(0, team.size);
    for (int rank = 0; rank < team.size; ++rank) {
      if (rank != team.rank && done != 0) {
        const Buffer theirs = clip(out[rank], done - step, step);
        theirs.unpack(0, theirs.size, results[rank]);
      }
      if (!last) results[rank] = round.of((rank + 1) % team.size) + step * rank;
    }
    if (const Buffer mine = clip(in[team.rank], done, step); mine.size != 0) {
      combine_published(team, round, step * team.rank,
                        {job.reducer, mine.base, results[team.rank], mine.size});
      out[team.rank].unpack(done, mine.size, results[team.rank]);
    }
    if (!last) round.keep();
  }
}

// The root may be `all_ranks`.
Task reduce_flat(Team team, Reduction job, int root) {
  const std::size_t step = round_size(team, job);
  std::size_t done = 0;
  do {
    const std::size_t size = std::min(step, job.size - done);
    ShmCollSegment::Round round(team, size, job.size);
    if (root != team.rank) {
      co_await round.wait_for_space();
      round.put(Buffer::raw(job.in + done, size));
      round.publish();
    }
    if (root == all_ranks || root == team.rank) {
      co_await round.wait_for_ranks(0, team.size);
      round.all_have_entered();
      combine_published(team, round, 0, {job.reducer, job.in + done, job.out + done, size});
    }
    done += size;
  } while (done < job.size);
}

}  // namespace

void combine_published(const Team& team, const ShmCollSegment::Round& round, std::size_t offset,
                       const Reduction& mine) {
  if (team.size == 2) {
    const std::byte* other = round.of(1 - team.rank) + offset;
    return mine.reducer->combine(team.rank == 0 ? mine.in : other, team.rank == 0 ? other : mine.in, mine.out,
                                 mine.size);
  }
  Array<const std::byte*> operands(team.size);
  for (int rank = 0; rank < team.size; ++rank) operands[rank] = round.of(rank) + offset;
  operands[team.rank] = mine.in;
  mine.reducer->combine_all(operands, mine.out, mine.size);
}

void scan_published(const Team& team, const ShmCollSegment::Round& round, const Reduction& mine,
                    bool exclusive) {
  if (exclusive && team.rank == 0) return;
  Reduction part = mine.between(exclusive ? round.of(team.rank - 1) : mine.in, mine.out);
  for (int distance = exclusive ? 2 : 1; distance <= team.rank; distance *= 2, part.in = part.out)
    prepend_published(round, team.rank - distance, distance, part);
  if (part.in != part.out) copy_bytes(part.out, part.in, part.size);
}

Task reduce_shm(Team team, Reduction job, int root) {
  return team.segment->needs_tree() ? reduce_by_tree(team, job, root) : reduce_flat(team, job, root);
}

Task allreduce_shm(Team team, Reduction job) {
  if (team.segment->needs_tree() || job.size * team.size <= most_read_by_all)
    return reduce_shm(team, job, all_ranks);
  return allreduce_in_parts(team, job);
}

Task scan_shm(Team team, Reduction job, bool exclusive) {
  const std::size_t step = round_size(team, job);
  std::size_t done = 0;
  do {
    const std::size_t size = std::min(step, job.size - done);
    ShmCollSegment::Round round(team, size, job.size);
    if (team.rank + 1 < team.size) {
      co_await round.wait_for_space();
      round.put(Buffer::raw(job.in + done, size));
      round.publish();
    }
    co_await round.wait_for_ranks(0, team.rank);
    scan_published(team, round, {job.reducer, job.in + done, job.out + done, size}, exclusive);
    done += size;
  } while (done < job.size);
}

Task reduce_scatter_shm(Team team, Reduction job, Parts in) {
  const std::size_t step = std::min(in.block, job.piece(team.segment->round_capacity() / team.size));
  std::size_t done = 0;
  do {
    ShmCollSegment::Round round(team, step * team.size, job.size);
    co_await round.wait_for_space();
    for (int rank = 0; rank < team.size; ++rank) {
      if (rank != team.rank) round.put(clip(in[rank], done, step), step * rank);
    }
    round.publish();
    if (const Buffer mine = clip(in[team.rank], done, step); mine.size != 0) {
      co_await round.wait_for_ranks(0, team.size);
      combine_published(team, round, step * team.rank, {job.reducer, mine.base, job.out + done, mine.size});
    }
    done += step;
  } while (done < in.block);
}

}  // namespace vb::coll
