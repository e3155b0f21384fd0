#include "coll/inter.hpp"

#include "coll/algorithms.hpp"

namespace vb::coll::inter {
namespace {

// Rank 0 gets the reduction of the other group's operands.
Task swap_reductions(Call& call, Reduction job) {
  const Scratch ours(call.rank == 0 ? job.size : 0);
  co_await coll::reduce(Team::of(call), job.between(job.in, ours.data), 0);
  if (call.rank != 0) co_return;
  const Team remote = Team::peers_of(call);
  Exchange exchange(remote);
  exchange.receive(0, job.at(job.out));
  exchange.send(0, ours.buffer());
  co_await exchange;
}

}  // namespace

Task barrier(Call& call) {
  const Team local = Team::of(call), remote = Team::peers_of(call);
  co_await coll::gather(local, {}, {}, 0);
  if (call.rank == 0) {
    Exchange exchange(remote);
    exchange.send(0, {});
    exchange.receive(0, {});
    co_await exchange;
  }
  co_await coll::bcast(local, {}, 0);
}

Task bcast(Call& call, Buffer data, int root) {
  const Team remote = Team::peers_of(call);
  Exchange exchange(remote);
  if (root == MPI_ROOT) {
    exchange.send(0, data);
  } else if (call.rank == 0) {
    exchange.receive(root, data);
  }
  co_await exchange;
  if (root != MPI_ROOT) co_await coll::bcast(Team::of(call), data, 0);
}

Task allgather(Call& call, Buffer out, Parts in) {
  const Team remote = Team::peers_of(call);
  Exchange exchange(remote);
  for (int rank = 0; call.rank == 0 && rank < remote.size; ++rank) exchange.receive(rank, in[rank]);
  exchange.send(0, out);
  co_await exchange;
  co_await coll::bcast(Team::of(call), in.all, 0);
}

Task alltoall(Call& call, Parts out, Parts in) {
  const Team remote = Team::peers_of(call);
  Exchange exchange(remote);
  for (int step = 0; step < remote.size; ++step) {
    const auto rank = static_cast<int>((Count{call.rank} + step) % remote.size);
    if (in[rank].size != 0) exchange.receive(rank, in[rank]);
    if (out[rank].size != 0) exchange.send(rank, out[rank]);
  }
  co_await exchange;
}

Task reduce(Call& call, Reduction job, int root) {
  const Team remote = Team::peers_of(call);
  const Scratch ours(root != MPI_ROOT && call.rank == 0 ? job.size : 0);
  Exchange exchange(remote);
  if (root == MPI_ROOT) {
    exchange.receive(0, job.at(job.out));
  } else {
    co_await coll::reduce(Team::of(call), job.between(job.in, ours.data), 0);
    if (call.rank == 0) exchange.send(root, ours.buffer());
  }
  co_await exchange;
}

Task allreduce(Call& call, Reduction job) {
  co_await swap_reductions(call, job);
  co_await coll::bcast(Team::of(call), job.at(job.out), 0);
}

Task reduce_scatter(Call& call, Reduction job, Parts in) {
  const Scratch theirs(call.rank == 0 ? job.size : 0);
  co_await swap_reductions(call, job.between(job.in, theirs.data));
  const Buffer mine = Buffer::raw(job.out, in[call.rank].size);
  in.all = job.at(theirs.data);
  co_await scatter(Team::of(call), in, mine, 0);
}

}  // namespace vb::coll::inter
