// Collectives that only move data, through the segment. Needs one node.
// One round while the data fits; each byte is copied in once, however many ranks read it.
#include "coll/algorithms.hpp"
#include "coll/shm/segment.hpp"
#include "coll/shm/trees.hpp"

namespace vb::coll {
namespace {

// With one writer, short rounds let the readers copy out while it copies in. When all ranks write there is no
// such overlap, and each round only adds a wait, so the rounds are as long as possible.
std::size_t lone_writer_round(const Team& team) {
  return std::min<std::size_t>(32 << 10, team.segment->round_capacity());
}

void get(const std::byte* from, const Buffer& data) { data.unpack(0, data.size, from); }

// How many bytes one rank may publish for each of the others in a round.
std::size_t share(const Team& team, std::size_t round, std::size_t block) {
  const auto ranks = static_cast<std::size_t>(team.size);
  return block * ranks <= round
             ? block
             : std::min(team.segment->round_capacity() / ranks, std::max<std::size_t>(round / ranks, 4096));
}

Task barrier_flat(Team team) {
  ShmCollSegment::Round round(team, 0, 0);
  co_await round.wait_for_space();
  round.publish();
  co_await round.wait_for_ranks(0, team.size);
  round.all_have_entered();
}

Task bcast_flat(Team team, Buffer data, int root) {
  std::size_t done = 0;
  do {
    const Buffer piece = clip(data, done, lone_writer_round(team));
    ShmCollSegment::Round round(team, piece.size, data.size);
    if (team.rank == root) {
      co_await round.wait_for_space();
      round.put(piece);
      round.publish();
    } else {
      co_await round.wait_for_ranks(root, root + 1);
      get(round.of(root), piece);
    }
    done += piece.size;
  } while (done < data.size);
}

// The root may be `all_ranks`.
Task gather_flat(Team team, Buffer mine, Parts all, int root) {
  const bool reads = root == all_ranks || root == team.rank;
  const std::size_t step =
      std::min(all.block, root == all_ranks ? team.segment->round_capacity() : lone_writer_round(team));
  std::size_t done = 0;
  do {
    ShmCollSegment::Round round(team, step, all.all.size);
    if (root != team.rank) {
      co_await round.wait_for_space();
      round.put(clip(mine, done, step));
      round.publish();
    }
    if (reads) {
      if (done == 0) team.copy(mine, all[team.rank]);
      co_await round.wait_for_ranks(0, team.size);
      round.all_have_entered();
      for (int rank = 0; rank < team.size; ++rank) {
        if (rank != team.rank) get(round.of(rank), clip(all[rank], done, step));
      }
    }
    done += step;
  } while (done < all.block);
}

}  // namespace

Task barrier_shm(Team team) {
  return team.segment->needs_tree() ? barrier_by_tree(team, all_ranks) : barrier_flat(team);
}

Task bcast_shm(Team team, Buffer data, int root) {
  return team.segment->has_relays() ? bcast_by_tree(team, data, root) : bcast_flat(team, data, root);
}

// A gather of nothing is the first half of a barrier between nodes.
Task gather_shm(Team team, Buffer mine, Parts all, int root) {
  if (all.block == 0 && mine.size == 0 && team.segment->needs_tree()) return barrier_by_tree(team, root);
  return gather_flat(team, mine, all, root);
}

Task allgather_shm(Team team, Buffer mine, Parts all) { return gather_flat(team, mine, all, all_ranks); }

Task scatter_shm(Team team, Parts all, Buffer mine, int root) {
  const std::size_t step = share(team, lone_writer_round(team), all.block);
  std::size_t done = 0;
  do {
    ShmCollSegment::Round round(team, step * team.size, all.all.size);
    if (team.rank == root) {
      co_await round.wait_for_space();
      for (int rank = 0; rank < team.size; ++rank) {
        if (rank != root) round.put(clip(all[rank], done, step), step * rank);
      }
      round.publish();
    } else {
      co_await round.wait_for_ranks(root, root + 1);
      get(round.of(root) + step * team.rank, clip(mine, done, step));
    }
    done += step;
  } while (done < all.block);
  if (team.rank == root) team.copy(all[root], mine);
}

Task alltoall_shm(Team team, Parts out, Parts in) {
  const std::size_t step = share(team, team.segment->round_capacity(), out.block);
  std::size_t done = 0;
  do {
    ShmCollSegment::Round round(team, step * team.size, out.all.size);
    co_await round.wait_for_space();
    for (int rank = 0; rank < team.size; ++rank) {
      if (rank != team.rank) round.put(clip(out[rank], done, step), step * rank);
    }
    round.publish();
    if (done == 0) team.copy(out[team.rank], in[team.rank]);
    co_await round.wait_for_ranks(0, team.size);
    round.all_have_entered();
    for (int rank = 0; rank < team.size; ++rank) {
      if (rank != team.rank) get(round.of(rank) + step * team.rank, clip(in[rank], done, step));
    }
    done += step;
  } while (done < out.block);
}

}  // namespace vb::coll
