#include "coll/collectives.hpp"

#include "coll/algorithms.hpp"
#include "coll/launch.hpp"

namespace vb::coll {
namespace {

Call begin_call(comm::Comm& comm) { return State::of(comm).begin(comm, Form::nonblocking); }

template <class Arguments>
Task task_for(comm::Comm& comm, Arguments arguments) {
  return perform(begin_call(comm), std::move(arguments));
}

template <class Step>
Task in_node(Call call, Step step) {
  const Team team = Team::by_nodes(call);
  const Team node = team.nodes != nullptr ? team.node() : team;
  co_await step(node);
  call.check();
}

Task allgather_among_leaders(Team team, Parts table) {
  const Nodes& nodes = *team.nodes;
  // Each node's entries must be adjacent while they travel. If its ranks are not, they travel in a sorted
  // copy.
  const Scratch scratch(nodes.consecutive ? 0 : table.all.size);
  const Parts sorted = nodes.consecutive ? table : Parts{scratch.buffer(), table.block};
  for (int member = 0; member < std::ssize(nodes.local); ++member)
    team.copy(table[nodes.local[member]], sorted[nodes.first[nodes.own] + member]);
  const Starts by_node(nodes.count(), [&](int n) { return sorted.size(nodes.first[n], nodes.first[n + 1]); });
  const Parts of_nodes = by_node.of(sorted.all);
  co_await allgather(team.leaders(), of_nodes[nodes.own], of_nodes);
  if (nodes.consecutive) co_return;
  const std::vector<int> members = nodes.members();
  for (int member = 0; member < team.size; ++member) team.copy(sorted[member], table[members[member]]);
}

Task complete_table(Call call, Parts table) {
  const Team team = Team::by_nodes(call);
  if (team.nodes == nullptr) co_return;
  const Team node = team.node();
  if (node.rank == 0) co_await allgather_among_leaders(team, table);
  co_await bcast(node, {}, 0);
  call.check();
}

}  // namespace

Task barrier(comm::Comm& comm) { return task_for(comm, Barrier{}); }

Task bcast(comm::Comm& comm, void* data, std::size_t size, int root) {
  return task_for(comm, Bcast{Buffer::raw(data, size), root});
}

Task allgather(comm::Comm& comm, const void* mine, void* all, std::size_t size) {
  return task_for(comm,
                  Allgather{Buffer::raw(mine, size), {Buffer::raw(all, size * comm.peers->size()), size}});
}

Task allreduce(comm::Comm& comm, std::span<std::int64_t> values, Operation operation) {
  const Buffer data = Buffer::raw(values.data(), values.size_bytes());
  return task_for(comm, Allreduce{{Op::of(operation), dtype::predefined(MPI_INT64_T)}, data, data});
}

void expect_only_short_data(comm::Comm& comm) { State::of(comm).blocking.only_short_data = true; }

Task bcast_in_node(comm::Comm& comm, void* data, std::size_t size) {
  return in_node(begin_call(comm), [=](const Team& node) { return bcast(node, Buffer::raw(data, size), 0); });
}

Task allgather_in_node(comm::Comm& comm, const void* mine, void* all, std::size_t size) {
  return in_node(begin_call(comm), [=](const Team& node) {
    return allgather(node, Buffer::raw(mine, size), {Buffer::raw(all, size * node.size), size});
  });
}

Task complete_shared_table(comm::Comm& comm, void* table, std::size_t size) {
  return complete_table(begin_call(comm), {Buffer::raw(table, size * comm.size()), size});
}

}  // namespace vb::coll
