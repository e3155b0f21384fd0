// Two levels: inside each node, and among one leader for each node. Needs `team.nodes`; a reduction also
// needs a commutative operation, or nodes of consecutive ranks. With N nodes, the network sees only the
// algorithm for N ranks. Long data goes in segments, so that the node and the network work at once.
#include "coll/hierarchical/leaders.hpp"

#include "coll/algorithms.hpp"
#include "coll/pipeline.hpp"

namespace vb::coll {
namespace {

bool is_last(const Team& team, int segment) { return segment == team.plan.segments - 1; }

Task down_to_all(const Team& team, NodeStages& stages, const Buffer& data, int leader, int segment) {
  const Buffer piece = Parts::even(data, team.plan.segments)[segment];
  return stages.down([=](const Team& node) { return bcast(node, piece, leader); }, is_last(team, segment));
}

// The equal parts of a gather or a scatter, with each node's adjacent. The root has all of them, in a sorted
// copy if a node's ranks are not consecutive. Another leader has its node's, and any other rank only the
// sizes.
class PartsByNode {
 public:
  PartsByNode(const Team& team, const Parts& all, int root, bool leads)
      : scratch_(team.rank != root         ? (leads ? all.block * team.nodes->local.size() : 0)
                 : team.nodes->consecutive ? 0
                                           : all.all.size,
                 team.call->scratch),
        by_node_(leads ? team.nodes->count() : 0,
                 [&](int node) { return all.block * team.nodes->size(node); }),
        sorted{team.rank == root && !team.nodes->consecutive ? scratch_.buffer() : all.all, all.block},
        of_nodes(by_node_.of(sorted.all)),
        ours{team.rank == root ? of_nodes[team.nodes->own]
                               : Buffer::raw(scratch_.data, all.block * team.nodes->local.size()),
             all.block},
        members(team.rank == root && !team.nodes->consecutive ? team.nodes->members() : std::vector<int>()) {}

 private:
  Scratch scratch_;
  Starts by_node_;

 public:
  const Parts sorted, of_nodes, ours;
  const std::vector<int> members;  // The rank of each part in `sorted`, if that is a copy.
};

// Every rank gets its node's result, and repeats the step between nodes with its counterparts. That saves the
// stage down for more messages on the network.
Task on_every_rank(Team team, auto in_node, auto across) {
  NodeStages stages(team, NodeStages::only_up);
  co_await stages.up(in_node);
  co_await across(team.counterparts(stages.node.size));
}

enum class Stage : std::uint8_t { up, across, down };

// Several leaders take a slice each of every segment, so they share the arithmetic and the work of sending.
// They are spread over the node, to use all of its memory channels.
Task allreduce_in_slices(Team team, Reduction job) {
  NodeStages stages(team, NodeStages::both);
  const int leaders = team.plan.leaders, own = stages.node.rank, spacing = team.nodes->least / leaders;
  const auto leads = [&](int rank) { return rank % spacing == 0 && rank / spacing < leaders; };
  const auto run = [&](Stage stage, int segment) -> Task {
    const Reduction piece = job.segment(segment, team.plan.segments);
    const EvenSplit split{piece.size / job.reducer->unit(), job.reducer->unit(), 0, leaders};
    const Starts starts(leaders == 1 ? 0 : stages.node.size, [&](int rank) {
      return leads(rank) ? split.start(rank / spacing + 1) - split.start(rank / spacing) : 0;
    });
    const Parts in = starts.of(piece.at(piece.in)), out = starts.of(piece.at(piece.out));
    const Buffer slice = leaders == 1 ? out.all : out[own];
    const auto to_leaders = [&](const Team& node) {
      return leaders == 1 ? reduce(node, piece, 0)
                          : reduce_scatter(node, piece.between(piece.in, slice.base), in);
    };
    const auto to_all = [&](const Team& node) {
      return leaders == 1 ? bcast(node, slice, 0) : allgather(node, slice, out);
    };
    if (stage == Stage::up) co_await stages.up(to_leaders, is_last(team, segment));
    if (stage == Stage::down) co_await stages.down(to_all, is_last(team, segment));
    const Reduction partial{job.reducer, slice.base, slice.base, slice.size};
    if (stage == Stage::across && leads(own)) co_await allreduce(team.counterparts(leaders), partial);
  };
  const auto stage = [&](Stage which) { return [&run, which](int segment) { return run(which, segment); }; };
  co_await pipeline(team, stage(Stage::up), stage(Stage::across), stage(Stage::down));
}

}  // namespace

Task barrier_hierarchical(Team team) {
  if (team.plan.all_lead) return on_every_rank(team, barrier, barrier);
  return barrier_by_leaders(team, [](const Team& leaders) { return barrier(leaders); });
}

Task bcast_hierarchical(Team team, Buffer data, int root) {
  NodeStages stages(team, NodeStages::only_down);
  const int leader = team.leader_in_node(root);
  const auto across = [&](int segment) {
    if (stages.node.rank != leader) return nothing();
    return bcast(team.leaders(root), Parts::even(data, team.plan.segments)[segment],
                 team.nodes->node_of(root));
  };
  co_await pipeline(team, no_stage, across,
                    [&](int segment) { return down_to_all(team, stages, data, leader, segment); });
}

Task reduce_hierarchical(Team team, Reduction job, int root) {
  NodeStages stages(team, NodeStages::only_up);
  const int leader = team.leader_in_node(root), segments = team.plan.segments;
  const bool leads = stages.node.rank == leader;
  const std::size_t longest = job.segment(0, segments).size;
  const Scratch scratch(leads && team.rank != root ? longest * std::min(segments, 2) : 0, team.call->scratch);
  const auto piece = [&](int segment) {
    const Reduction given = job.segment(segment, segments);
    return scratch.size == 0 ? given : given.between(given.in, scratch.data + segment % 2 * longest);
  };
  const auto up = [&](int segment) {
    return stages.up([own = piece(segment), leader](const Team& node) { return reduce(node, own, leader); },
                     is_last(team, segment));
  };
  const auto across = [&](int segment) {
    const Reduction own = piece(segment);
    return leads ? reduce(team.leaders(root), own.between(own.out, own.out), team.nodes->node_of(root))
                 : nothing();
  };
  co_await pipeline(team, up, across, no_stage);
}

Task allreduce_hierarchical(Team team, Reduction job) {
  if (!team.plan.all_lead) return allreduce_in_slices(team, job);
  return on_every_rank(
      team, [job](const Team& node) { return allreduce(node, job); },
      [job](const Team& counterparts) { return allreduce(counterparts, job.between(job.out, job.out)); });
}

Task gather_hierarchical(Team team, Buffer mine, Parts all, int root) {
  NodeStages stages(team, NodeStages::only_up);
  const int leader = team.leader_in_node(root);
  const PartsByNode parts(team, all, root, stages.node.rank == leader);
  co_await stages.up([&](const Team& node) { return gather(node, mine, parts.ours, leader); });
  if (stages.node.rank != leader) co_return;
  co_await gather(team.leaders(root), parts.ours.all, parts.of_nodes, team.nodes->node_of(root));
  for (int i = 0; i < std::ssize(parts.members); ++i) team.copy(parts.sorted[i], all[parts.members[i]]);
}

Task scatter_hierarchical(Team team, Parts all, Buffer mine, int root) {
  NodeStages stages(team, NodeStages::only_down);
  const int leader = team.leader_in_node(root);
  const PartsByNode parts(team, all, root, stages.node.rank == leader);
  for (int i = 0; i < std::ssize(parts.members); ++i) team.copy(all[parts.members[i]], parts.sorted[i]);
  // In place, the root's part is in the send buffer, which may be read-only.
  const bool is_in_place = team.rank == root && same_place(mine, all[root]);
  const Buffer own = is_in_place ? parts.ours[leader] : mine;
  if (stages.node.rank == leader)
    co_await scatter(team.leaders(root), parts.of_nodes, parts.ours.all, team.nodes->node_of(root));
  co_await stages.down([&](const Team& node) { return scatter(node, parts.ours, own, leader); });
}

Task allgather_hierarchical(Team team, Buffer mine, Parts all) {
  NodeStages stages(team, NodeStages::both);
  const Nodes& nodes = *team.nodes;
  // Each node's parts must be adjacent while they travel. If its ranks are not, they travel in a sorted copy.
  const Scratch scratch(nodes.consecutive ? 0 : all.all.size, team.call->scratch);
  const std::vector<int> members = nodes.consecutive ? std::vector<int>() : nodes.members();
  const Starts by_member(nodes.consecutive ? 0 : team.size,
                         [&](int member) { return all[members[member]].size; });
  const Parts sorted = nodes.consecutive ? all : by_member.of(scratch.buffer());
  const Starts within(stages.node.size, [&](int member) { return all[nodes.local[member]].size; });
  const Parts ours = within.of(sorted.range(nodes.first[nodes.own], nodes.first[nodes.own + 1]));
  co_await stages.up([&](const Team& node) { return gather(node, mine, ours, 0); });

  // A segment is a stretch of the result, and so comes from some of the nodes only.
  const Parts segments = Parts::even(sorted.all, team.plan.segments);
  const auto across = [&](int segment) -> Task {
    if (stages.node.rank != 0) co_return;
    const auto start = [&](int node) {
      return std::clamp(sorted.start(nodes.first[node]), segments.start(segment),
                        segments.start(segment + 1));
    };
    const Starts by_node(nodes.count(), [&](int node) { return start(node + 1) - start(node); });
    const Parts of_nodes = by_node.of(segments[segment]);
    co_await allgather(team.leaders(), of_nodes[nodes.own], of_nodes);
  };
  co_await pipeline(team, no_stage, across,
                    [&](int segment) { return down_to_all(team, stages, sorted.all, 0, segment); });
  for (int i = 0; i < std::ssize(members); ++i) team.copy(sorted[i], all[members[i]]);
}

}  // namespace vb::coll
