// Bruck's algorithms. In round k every rank exchanges with those 2^k ranks away round the ring: log p rounds,
// for any p. A rank sends n bytes in allgather, and (n / 2) log p in alltoall.
#include "coll/algorithms.hpp"

namespace vb::coll {
namespace {

// Calls `post` for the parts of `count` ranks from `low` on: twice if they wrap round the end.
void for_ranges(const Parts& all, int ranks, int low, int count, auto post) {
  const int before_end = std::min(count, ranks - low);
  post(all.range(low, low + before_end));
  if (before_end < count) post(all.range(0, count - before_end));
}

}  // namespace

Task allgather_bruck(Team team, Buffer mine, Parts all) {
  team.copy(mine, all[team.rank]);
  Exchange exchange(team);
  // This rank has the parts of `held` ranks, from its own on.
  for (int held = 1; held < team.size; held = team.doubled(held)) {
    const int count = team.doubled(held) - held, to = team.neighbour(-held), from = team.neighbour(held);
    for_ranges(all, team.size, from, count, [&](const Buffer& range) { exchange.receive(from, range); });
    for_ranges(all, team.size, team.rank, count, [&](const Buffer& range) { exchange.send(to, range); });
    co_await exchange;
  }
}

// Part i of `held` has i ranks to travel, and moves in the rounds whose bit is set in i.
Task alltoall_bruck(Team team, Parts out, Parts in) {
  const std::size_t block = out.block;
  const Scratch held(block * team.size, team.call->scratch), outgoing(held.size / 2, team.call->scratch),
      incoming(held.size / 2, team.call->scratch);
  const Parts parts{held.buffer(), block};
  for (int i = 0; i < team.size; ++i) team.copy(out[team.neighbour(i)], parts[i]);
  Exchange exchange(team);
  for (int distance = 1; distance < team.size; distance = team.doubled(distance)) {
    const auto for_moving = [&](auto visit) {
      std::size_t at = 0;
      for (int i = distance; i < team.size; i = (i + 1) | distance, at += block) visit(parts[i], at);
      return at;
    };
    const std::size_t size =
        for_moving([&](const Buffer& part, std::size_t at) { part.pack(0, block, outgoing.data + at); });
    exchange.receive(team.neighbour(-distance), Buffer::raw(incoming.data, size));
    exchange.send(team.neighbour(distance), Buffer::raw(outgoing.data, size));
    co_await exchange;
    for_moving([&](const Buffer& part, std::size_t at) { part.unpack(0, block, incoming.data + at); });
  }
  for (int i = 0; i < team.size; ++i) team.copy(parts[i], in[team.neighbour(-i)]);
}

}  // namespace vb::coll
