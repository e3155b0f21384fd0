// Which algorithm runs. A choice rests only on what is the same on every rank: the team's shape, sizes in
// bytes, and the settings.
#include "base/setting.hpp"
#include "coll/algorithms.hpp"
#include "coll/shm/segment.hpp"
#include "coll/sized_choice.hpp"

namespace vb::coll {
namespace {

constexpr std::size_t KiB = 1024;

enum class Needs { nothing, segment, nodes, offload };  // The last is for fabric/ to run.

// The first row that is possible and suits the case is taken. A setting can name any row that is possible.
template <class Function>
class Table {
 public:
  struct Row {
    const char* name;
    Function* run;
    Needs needs;
    bool (*suits)(std::size_t ranks, std::size_t bytes) = nullptr;  // Null: always.
  };

  template <std::size_t count>
  Table(std::string_view setting, std::string_view help, const Row (&rows)[count])
      : count_(count), forced_(setting, names(rows), help) {
    std::copy(rows, rows + count, rows_.begin());
  }

  Function* choose(const Team& team, std::size_t bytes) const {
    const auto possible = [&](const Row& row) {
      return row.needs == Needs::nothing || (row.needs == Needs::segment && team.segment != nullptr) ||
             (row.needs == Needs::nodes && team.nodes != nullptr);
    };
    if (const std::size_t index = forced_.index_for(bytes); index != 0 && possible(rows_[index - 1]))
      return rows_[index - 1].run;
    const auto taken = [&](const Row& row) {
      return possible(row) && (row.suits == nullptr || row.suits(static_cast<std::size_t>(team.size), bytes));
    };
    const Row* row = rows_.data();
    while (row != &rows_[count_ - 1] && !taken(*row)) ++row;
    return row->run;
  }
  std::string_view forced() const { return forced_.index() != 0 ? rows_[forced_.index() - 1].name : ""; }

 private:
  static std::vector<std::string> names(std::span<const Row> rows) {
    std::vector<std::string> all{"auto"};
    for (const Row& row : rows) all.emplace_back(row.name);
    return all;
  }

  std::array<Row, 5> rows_{};
  std::size_t count_;
  SizedChoice forced_;
};

#define WHEN(condition) \
  []([[maybe_unused]] std::size_t p, [[maybe_unused]] std::size_t n) { return condition; }

// clang-format off
Table<decltype(barrier_shm)> barriers{"coll_barrier", "The algorithm of MPI_Barrier.", {
    {"shared",        barrier_shm,        Needs::segment},
    {"nodes",         barrier_hierarchical,         Needs::nodes},
    {"dissemination", barrier_dissemination, Needs::nothing}}};

Table<decltype(bcast_shm)> bcasts{"coll_bcast", "The algorithm of MPI_Bcast.", {
    {"multicast", nullptr,   Needs::offload},
    {"shared", bcast_shm, Needs::segment},
    {"nodes",  bcast_hierarchical,  Needs::nodes},
    {"tree",   bcast_binomial,   Needs::nothing, WHEN(p <= 4 || n <= 64 * KiB)},
    {"split",  bcast_scatter_allgather,  Needs::nothing}}};

// For these two and alltoall, n is the size of one part.
Table<decltype(gather_shm)> gathers{"coll_gather", "The algorithm of MPI_Gather.", {
    {"shared", gather_shm, Needs::segment},
    {"tree",   gather_binomial,   Needs::nothing, WHEN(p > 8 && n <= 8 * KiB)},
    {"direct", gather_linear, Needs::nothing}}};

Table<decltype(scatter_shm)> scatters{"coll_scatter", "The algorithm of MPI_Scatter.", {
    {"shared", scatter_shm, Needs::segment},
    {"tree",   scatter_binomial,   Needs::nothing, WHEN(p > 8 && n <= 8 * KiB)},
    {"direct", scatter_linear, Needs::nothing}}};

Table<decltype(allgather_shm)> allgathers{"coll_allgather", "The algorithm of MPI_Allgather and MPI_Allgatherv.", {
    {"shared", allgather_shm, Needs::segment},
    {"nodes",  allgather_hierarchical,  Needs::nodes},
    {"bruck",  allgather_bruck,  Needs::nothing, WHEN(p > 2 && n < p * 64 * KiB)},
    {"ring",   allgather_ring,   Needs::nothing}}};

Table<decltype(alltoall_shm)> alltoalls{"coll_alltoall", "The algorithm of MPI_Alltoall.", {
    {"shared",   alltoall_shm,   Needs::segment},
    {"bruck",    alltoall_bruck,    Needs::nothing, WHEN(p > 16 && n <= 256)},
    {"pairwise", alltoall_pairwise, Needs::nothing}}};

Table<decltype(reduce_shm)> reduces{"coll_reduce", "The algorithm of MPI_Reduce.", {
    {"shared", reduce_shm, Needs::segment,   WHEN(p <= 4 || n * p <= 64 * KiB)},
    {"nodes",  reduce_hierarchical,  Needs::nodes},
    {"tree",   reduce_binomial,   Needs::nothing, WHEN(n <= 4 * KiB || (p <= 8 && n <= 64 * KiB))},
    {"split",  reduce_rabenseifner,  Needs::nothing}}};

Table<decltype(allreduce_shm)> allreduces{"coll_allreduce", "The algorithm of MPI_Allreduce.", {
    {"shared",   allreduce_shm,   Needs::segment},
    {"nodes",    allreduce_hierarchical,    Needs::nodes},
    {"direct",   allreduce_linear,   Needs::nothing, WHEN(p > 2 && p <= 8 && n <= 256)},
    {"doubling", allreduce_recursive_doubling, Needs::nothing, WHEN(n <= 4 * KiB || (p == 2 && n <= 32 * KiB))},
    {"split",    allreduce_rabenseifner,    Needs::nothing}}};

Table<decltype(reduce_scatter_shm)> reduce_scatters{"coll_reduce_scatter",
    "The algorithm of MPI_Reduce_scatter and MPI_Reduce_scatter_block.", {
    {"shared",   reduce_scatter_shm,   Needs::segment},
    {"halving",  reduce_scatter_recursive_halving,  Needs::nothing, WHEN(p > 8 && n < p * 16 * KiB)},
    {"pairwise", reduce_scatter_pairwise, Needs::nothing}}};

Table<decltype(scan_shm)> scans{"coll_scan", "The algorithm of MPI_Scan and MPI_Exscan.", {
    {"shared",   scan_shm,   Needs::segment, WHEN(p <= 2 || n * p <= 64 * KiB)},
    {"doubling", scan_recursive_doubling, Needs::nothing}}};
// clang-format on
#undef WHEN

FlagSetting reproducible{Category::coll, "coll_reproducible", false,
                         "Make the bits of a reduction independent of how ranks are placed on nodes.",
                         Change::together};

// The team as a reduction may see it.
Team for_reduction(Team team, const Reduction& job) {
  if (team.nodes != nullptr &&
      (reproducible.get() || !(job.reducer->commutative() || team.nodes->consecutive)))
    team.nodes = nullptr;
  if (job.reducer->unit() * static_cast<std::size_t>(team.size) > ShmCollSegment::round_capacity)
    team.segment = nullptr;
  return team;
}

Task alone(const Team& team, const Buffer& from, const Buffer& to) {
  team.copy(from, to);
  return nothing();
}

}  // namespace

std::string_view forced_barrier() { return barriers.forced(); }
std::string_view forced_bcast() { return bcasts.forced(); }
std::string_view forced_allreduce() { return allreduces.forced(); }
bool reductions_reproducible() { return reproducible.get(); }

Task nothing() { co_return; }

Task barrier(Team team) { return barriers.choose(team, 0)(team); }

Task bcast(Team team, Buffer data, int root) {
  return team.size == 1 ? nothing() : bcasts.choose(team, data.size)(team, data, root);
}

Task gather(Team team, Buffer mine, Parts all, int root) {
  return gathers.choose(team, all.block)(team, mine, all, root);
}

Task scatter(Team team, Parts all, Buffer mine, int root) {
  return scatters.choose(team, all.block)(team, all, mine, root);
}

Task allgather(Team team, Buffer mine, Parts all) {
  return team.size == 1 ? alone(team, mine, all[0]) : allgathers.choose(team, all.all.size)(team, mine, all);
}

Task alltoall(Team team, Parts out, Parts in) { return alltoalls.choose(team, out.block)(team, out, in); }

Task reduce(Team team, Reduction job, int root) {
  if (team.size == 1) return alone(team, job.at(job.in), job.at(job.out));
  team = for_reduction(team, job);
  return reduces.choose(team, job.size)(team, job, root);
}

Task allreduce(Team team, Reduction job) {
  if (team.size == 1) return alone(team, job.at(job.in), job.at(job.out));
  team = for_reduction(team, job);
  return allreduces.choose(team, job.size)(team, job);
}

Task reduce_scatter(Team team, Reduction job, Parts in) {
  if (team.size == 1) return alone(team, job.at(job.in), job.at(job.out));
  team = for_reduction(team, job);
  return reduce_scatters.choose(team, job.size)(team, job, in);
}

Task scan(Team team, Reduction job, bool exclusive) {
  team = for_reduction(team, job);
  return scans.choose(team, job.size)(team, job, exclusive);
}

}  // namespace vb::coll
