// For long vectors: each rank takes charge of one part, and the parts are then gathered. The broadcast is van
// de Geijn's scatter and allgather, and the reductions are Rabenseifner's reduce-scatter and gather or
// allgather. No rank sends or receives much over 2 n bytes, whatever p is. Except in the ring, select.cpp
// chooses the algorithm of each half.
//
// A long reduction goes in segments, which bounds its scratch space.
#include <optional>

#include "coll/algorithms.hpp"
#include "coll/pipeline.hpp"

namespace vb::coll {
namespace {

Task allreduce_in_halves(Team team, Reduction job, auto scatter_half, auto gather_half) {
  for (int index = 0; index < team.plan.segments; ++index) {
    const Reduction piece = job.segment(index, team.plan.segments);
    const Starts starts = Starts::even(piece.size, team.size, job.reducer->unit());
    const Parts in = starts.of(piece.at(piece.in)), out = starts.of(piece.at(piece.out));
    co_await scatter_half(team, piece.between(piece.in, out[team.rank].base), in);
    co_await gather_half(team, out[team.rank], out);
  }
}

}  // namespace

// The root only sends, since its buffer may be read-only.
Task bcast_scatter_allgather(Team team, Buffer data, int root) {
  const Starts with_root = Starts::even(data.size, team.size, 1, root);
  const Parts parts = with_root.of(data);
  co_await scatter(team, parts, parts[team.rank], root);
  if (team.rank == root) co_return;
  const Starts without_root = Starts::even(data.size, team.size - 1);
  co_await allgather(team.without(root), parts[team.rank], without_root.of(data));
}

// One segment is gathered while the next is reduced. The root then has no part, so that it receives only the
// n bytes of the result.
Task reduce_rabenseifner(Team team, Reduction job, int root) {
  const int segments = team.plan.segments;
  Team gathering = team;
  if (segments > 1) {
    gathering.tag_offset = side_by_side;
    gathering.segment = nullptr;
  }
  std::array<std::optional<Scratch>, 2> results;
  const auto half = [&](int index, bool is_first) -> Task {
    const Reduction piece = job.segment(index, segments);
    const Starts starts = Starts::even(piece.size, team.size, job.reducer->unit(), segments > 1 ? root : -1);
    const Parts in = starts.of(piece.at(piece.in)), out = starts.of(piece.at(piece.out));
    std::optional<Scratch>& result = results[index % 2];
    if (is_first) result.emplace(team.rank == root ? 0 : in[team.rank].size, team.call->scratch);
    const Buffer mine = team.rank == root ? out[root] : result->buffer();
    Task task = is_first ? reduce_scatter(team, piece.between(piece.in, mine.base), in)
                         : gather(gathering, mine, out, root);
    co_await task;
  };
  co_await pipeline(
      team, [&](int index) { return half(index, true); }, [&](int index) { return half(index, false); },
      no_stage);
}

Task allreduce_rabenseifner(Team team, Reduction job) {
  return allreduce_in_halves(team, job, reduce_scatter, allgather);
}

Task allreduce_ring(Team team, Reduction job) {
  return allreduce_in_halves(team, job, reduce_scatter_ring, allgather_ring);
}

}  // namespace vb::coll
