#include "coll/shm/short_calls.hpp"

#include "base/log.hpp"
#include "coll/algorithm_setting.hpp"
#include "coll/algorithms.hpp"
#include "coll/shm/reductions.hpp"

namespace vb::coll {
namespace {

template <class Awaiter>
Task await_later(Awaiter awaiter) {
  co_await awaiter;
}

// With the channel's lock held, which it gives up while it waits.
template <class Awaiter>
[[gnu::noinline]] void wait_in_task(runtime::Channel& channel, const Awaiter& awaiter) {
  struct Relock {
    BiasedLock& lock;
    ~Relock() {
      while (!lock.try_lock()) sched_yield();
    }
  } const relock{channel.lock};
  channel.lock.unlock();
  pt2pt::run_task(channel, await_later(awaiter));
}

struct ShortRound {
  std::size_t capacity, total;
  bool writes;
  int low, high;  // The ranks to wait for.
};

bool short_round(comm::Comm& comm, ShortRound shape, auto write, auto read) {
  State& state = static_cast<State&>(*comm.collectives);
  ShmCollSegment& segment = *state.blocking.segment;
  if (shape.capacity > ShmCollSegment::most_short || segment.needs_tree() || AlgorithmSetting::any_forces() ||
      logs(Topic::algorithm)) {
    return false;
  }
  const std::unique_lock guard(comm.channel->lock, std::try_to_lock);
  if (!guard) return false;
  ++state.calls[static_cast<std::size_t>(Form::blocking)];
  Call call{comm.channel, nullptr, nullptr, comm.context + comm::collective, 0, comm.rank};
  call.blocks = true;
  const Team team{&call, comm.rank, comm.size(), nullptr, &segment};
  const auto await = [&](auto awaiter) {
    awaiter.await_ready() ? awaiter.await_resume() : wait_in_task(*comm.channel, awaiter);
  };
  {
    ShmCollSegment::Round round(team, shape.capacity, shape.total);
    if (shape.writes) {
      await(round.wait_for_space());
      write(round.of(comm.rank));
      round.publish();
    }
    await(round.wait_for_ranks(shape.low, shape.high));
    if (shape.high - shape.low == team.size) round.all_have_entered();
    read(team, round);
  }
  call.check();
  return true;
}

std::byte* block_at(const void* blocks, int rank, std::size_t size) {
  return Buffer::offset(blocks, static_cast<Count>(rank * size));
}

}  // namespace

[[gnu::flatten]] bool short_barrier(comm::Comm& comm) {
  return short_round(
      comm, {0, 0, true, 0, comm.size()}, [](std::byte*) {}, [](const Team&, auto&) {});
}

[[gnu::flatten]] bool short_bcast(comm::Comm& comm, void* data, std::size_t size, int root) {
  if (static_cast<State&>(*comm.collectives).blocking.segment->has_relays()) return false;
  return short_round(
      comm, {size, size, comm.rank == root, root, root + 1},
      [&](std::byte* to) { copy_bytes(to, data, size); },
      [&](const Team& team, auto& round) {
        if (team.rank != root) copy_bytes(data, round.of(root), size);
      });
}

[[gnu::flatten]] bool short_gather(comm::Comm& comm, const void* mine, void* all, std::size_t size,
                                   int root) {
  const int read = root == all_ranks || root == comm.rank ? comm.size() : 0;
  return short_round(
      comm, {size, size * comm.size(), comm.rank != root, 0, read},
      [&](std::byte* to) { copy_bytes(to, mine, size); },
      [&](const Team& team, auto& round) {
        for (int rank = 0; rank < read; ++rank) {
          const void* from = rank == team.rank ? mine : round.of(rank);
          if (from != block_at(all, rank, size)) copy_bytes(block_at(all, rank, size), from, size);
        }
      });
}

[[gnu::flatten]] bool short_scatter(comm::Comm& comm, const void* all, void* mine, std::size_t size,
                                    int root) {
  const std::size_t total = size * comm.size();
  return short_round(
      comm, {total, total, comm.rank == root, root, root + 1},
      [&](std::byte* to) { copy_bytes(to, all, total); },
      [&](const Team& team, auto& round) {
        copy_bytes(mine, block_at(team.rank == root ? all : round.of(root), team.rank, size), size);
      });
}

[[gnu::flatten]] bool short_alltoall(comm::Comm& comm, const void* out, void* in, std::size_t size) {
  const std::size_t total = size * comm.size();
  return short_round(
      comm, {total, total, true, 0, comm.size()}, [&](std::byte* to) { copy_bytes(to, out, total); },
      [&](const Team& team, auto& round) {
        for (int rank = 0; rank < team.size; ++rank)
          copy_bytes(block_at(in, rank, size),
                     block_at(rank == team.rank ? out : round.of(rank), team.rank, size), size);
      });
}

[[gnu::flatten]] bool short_reduce(comm::Comm& comm, const Reduction& job, int root) {
  const bool reads = root == all_ranks || root == comm.rank;
  // The padding after the last pair need not be the user's memory.
  const std::size_t padding = job.reducer->type().extent - job.reducer->type().true_extent;
  return short_round(
      comm, {job.size, job.size, comm.rank != root, 0, reads ? comm.size() : 0},
      [&](std::byte* to) { copy_bytes(to, job.in, job.size - padding); },
      [&](const Team& team, auto& round) {
        if (reads) combine_published(team, round, 0, job);
      });
}

[[gnu::flatten]] bool short_scan(comm::Comm& comm, const Reduction& job, bool exclusive) {
  return short_round(
      comm, {job.size, job.size, comm.rank + 1 < comm.size(), 0, comm.rank},
      [&](std::byte* to) { copy_bytes(to, job.in, job.size); },
      [&](const Team& team, auto& round) { scan_published(team, round, job, exclusive); });
}

}  // namespace vb::coll
