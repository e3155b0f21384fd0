// What runs for a collective call, and why. The table of executors says what carries the call out, and each
// collective's table of algorithms says how. VERBENA_LOG=algorithm prints every decision.
//
// All ranks must choose alike, so a rule may rest only on what is the same on all of them: the team's shape,
// sizes in bytes, the number of calls so far, and the settings.
#include "coll/select.hpp"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.hpp"
#include "base/setting.hpp"
#include "coll/algorithm_setting.hpp"
#include "coll/algorithms.hpp"
#include "coll/offload/multicast.hpp"
#include "coll/offload/offload.hpp"
#include "coll/shm/segment.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll {
namespace {

constexpr std::size_t KiB = 1024;

// ---- Algorithms ----

// What a team must have for an algorithm to be possible. No team has `multicast`: its row only gives the
// setting that value, which `multicast_rule` reads.
enum class Needs { nothing, segment, nodes, multicast };

bool has(const Team& team, Needs needs) {
  return needs == Needs::nothing || (needs == Needs::segment && team.segment != nullptr) ||
         (needs == Needs::nodes && team.nodes != nullptr);
}

// When an algorithm is the best one, for p ranks and n bytes. Without `holds` it always is.
struct Condition {
  bool (*holds)(std::size_t p, std::size_t n) = nullptr;
  const char* text = nullptr;
};

const char* what_is_missing(Needs needs) {
  if (needs == Needs::segment) {
    return "the ranks have no shared-memory segment: it serves calls on one node, after "
           "VERBENA_COLL_SHARED_AFTER of one form, and long data only within VERBENA_COLL_SHARED_SIZE";
  }
  return needs == Needs::nodes ? "the ranks do not span nodes of which some have several ranks"
                               : "multicast has not taken this call";
}

const char* default_reason(Needs needs, const Condition& condition) {
  if (condition.text != nullptr) return condition.text;
  if (needs == Needs::segment) return "the ranks have a shared-memory segment";
  return needs == Needs::nodes ? "the ranks span nodes, and some share one" : "no earlier rule holds";
}

// The algorithms of one collective. The first row that is possible and whose condition holds is taken, and
// the last row must always qualify. The setting can force any row that is possible.
template <class Function>
class Table {
 public:
  struct Row {
    const char* name;
    Function* run;
    Needs needs;
    Condition condition{};
  };

  template <std::size_t count>
  Table(std::string_view setting, std::string_view help, const Row (&rows)[count])
      : count_(count), setting_(setting, names(rows), help) {
    static_assert(count <= most_rows);
    std::copy(rows, rows + count, rows_.begin());
  }

  Function* choose(const Team& team, std::size_t bytes) const {
    const std::size_t forced = setting_.index_for(bytes);
    const Row& row =
        forced != 0 && has(team, rows_[forced - 1].needs) ? rows_[forced - 1] : first_that_fits(team, bytes);
    // Only a call's first step runs in the order of the calls, and so may take turns.
    if (row.needs != Needs::nodes) team.call->stages = nullptr;
    if (logs(Topic::algorithm)) [[unlikely]]
      log_choice(team.size, bytes, row);
    return row.run;
  }
  // The algorithm that the setting names for all sizes. It is empty for "auto" and for a list.
  std::string_view forced() const { return setting_.index() != 0 ? rows_[setting_.index() - 1].name : ""; }

 private:
  static constexpr std::size_t most_rows = 5;

  static std::vector<std::string> names(std::span<const Row> rows) {
    std::vector<std::string> all{"auto"};
    for (const Row& row : rows) all.emplace_back(row.name);
    return all;
  }
  const Row& first_that_fits(const Team& team, std::size_t bytes) const {
    const auto fits = [&](const Row& row) {
      return has(team, row.needs) && (row.condition.holds == nullptr ||
                                      row.condition.holds(static_cast<std::size_t>(team.size), bytes));
    };
    const Row* row = rows_.data();
    while (row != &rows_[count_ - 1] && !fits(*row)) ++row;
    return *row;
  }
  [[gnu::cold, gnu::noinline]] void log_choice(int ranks, std::size_t bytes, const Row& row) const {
    std::string reason = default_reason(row.needs, row.condition);
    if (const std::size_t index = setting_.index_for(bytes); index != 0) {
      const Row& wanted = rows_[index - 1];
      reason = &wanted == &row ? setting_.variable() + " forces it"
                               : reason + "; " + setting_.variable() + " asks for " + wanted.name + ", but " +
                                     what_is_missing(wanted.needs);
    }
    VB_LOG(algorithm, "{}, {} ranks, {} bytes: {}, because {}",
           setting_.name.substr(setting_.name.find('_') + 1), ranks, bytes, row.name, reason);
  }

  std::array<Row, most_rows> rows_{};
  std::size_t count_;
  AlgorithmSetting setting_;
};

// clang-format off
#define WHEN(condition) \
  {[]([[maybe_unused]] std::size_t p, [[maybe_unused]] std::size_t n) { return condition; }, #condition}

Table<decltype(barrier_shm)> barriers{"coll_barrier", "The algorithm of MPI_Barrier.", {
    {"shm",           barrier_shm,           Needs::segment},
    {"hierarchical",  barrier_hierarchical,  Needs::nodes},
    {"dissemination", barrier_dissemination, Needs::nothing}}};

Table<decltype(bcast_shm)> bcasts{"coll_bcast", "The algorithm of MPI_Bcast.", {
    {"multicast",         nullptr,                 Needs::multicast},
    {"shm",               bcast_shm,               Needs::segment},
    {"hierarchical",      bcast_hierarchical,      Needs::nodes},
    {"binomial",          bcast_binomial,          Needs::nothing, WHEN(p <= 4 || n <= 64 * KiB)},
    {"scatter_allgather", bcast_scatter_allgather, Needs::nothing}}};

// For gather, scatter and alltoall, n is the size of one rank's part.
Table<decltype(gather_shm)> gathers{"coll_gather", "The algorithm of MPI_Gather.", {
    {"shm",      gather_shm,      Needs::segment},
    {"binomial", gather_binomial, Needs::nothing, WHEN(p > 8 && n <= 8 * KiB)},
    {"linear",   gather_linear,   Needs::nothing}}};

Table<decltype(scatter_shm)> scatters{"coll_scatter", "The algorithm of MPI_Scatter.", {
    {"shm",      scatter_shm,      Needs::segment},
    {"binomial", scatter_binomial, Needs::nothing, WHEN(p > 8 && n <= 8 * KiB)},
    {"linear",   scatter_linear,   Needs::nothing}}};

Table<decltype(allgather_shm)> allgathers{"coll_allgather", "The algorithm of MPI_Allgather and MPI_Allgatherv.", {
    {"shm",          allgather_shm,          Needs::segment},
    {"hierarchical", allgather_hierarchical, Needs::nodes},
    {"bruck",        allgather_bruck,        Needs::nothing, WHEN(p > 2 && n < p * 64 * KiB)},
    {"ring",         allgather_ring,         Needs::nothing}}};

Table<decltype(alltoall_shm)> alltoalls{"coll_alltoall", "The algorithm of MPI_Alltoall.", {
    {"shm",      alltoall_shm,      Needs::segment},
    {"bruck",    alltoall_bruck,    Needs::nothing, WHEN(p > 16 && n <= 256)},
    {"pairwise", alltoall_pairwise, Needs::nothing}}};

Table<decltype(reduce_shm)> reduces{"coll_reduce", "The algorithm of MPI_Reduce.", {
    {"shm",          reduce_shm,          Needs::segment, WHEN(p <= 4 || p > 8 || n * p <= 64 * KiB)},
    {"hierarchical", reduce_hierarchical, Needs::nodes},
    {"binomial",     reduce_binomial,     Needs::nothing, WHEN(n <= 4 * KiB || (p <= 8 && n <= 64 * KiB))},
    {"rabenseifner", reduce_rabenseifner, Needs::nothing}}};

Table<decltype(allreduce_shm)> allreduces{"coll_allreduce", "The algorithm of MPI_Allreduce.", {
    {"shm",                allreduce_shm,                Needs::segment},
    {"hierarchical",       allreduce_hierarchical,       Needs::nodes},
    {"linear",             allreduce_linear,             Needs::nothing, WHEN(p > 2 && p <= 8 && n <= 256)},
    {"recursive_doubling", allreduce_recursive_doubling, Needs::nothing, WHEN(n <= 4 * KiB || (p == 2 && n <= 32 * KiB))},
    {"rabenseifner",       allreduce_rabenseifner,       Needs::nothing}}};

Table<decltype(reduce_scatter_shm)> reduce_scatters{"coll_reduce_scatter",
    "The algorithm of MPI_Reduce_scatter and MPI_Reduce_scatter_block.", {
    {"shm",               reduce_scatter_shm,               Needs::segment},
    {"recursive_halving", reduce_scatter_recursive_halving, Needs::nothing, WHEN(p > 8 && n < p * 16 * KiB)},
    {"pairwise",          reduce_scatter_pairwise,          Needs::nothing}}};

Table<decltype(scan_shm)> scans{"coll_scan", "The algorithm of MPI_Scan and MPI_Exscan.", {
    {"shm",                scan_shm,                Needs::segment, WHEN(p <= 2 || (p <= 32 && n * p <= 64 * KiB))},
    {"recursive_doubling", scan_recursive_doubling, Needs::nothing}}};
// clang-format on
#undef WHEN

FlagSetting reproducible{Category::coll, "coll_reproducible", false,
                         "Make the bits of a reduction independent of how ranks are placed on nodes.",
                         Change::together};

// Hides from the tables a segment that is too small for a call in which a rank would publish so many bytes.
Team for_publishing(Team team, std::size_t bytes, int readers = 1) {
  if (team.segment != nullptr && !team.segment->suits(bytes, readers)) team.segment = nullptr;
  return team;
}

// Hides from the tables what a reduction must not use. Reducing node by node reorders the operands unless
// each node's ranks are consecutive, and a round in shared memory must hold one item for each rank.
Team for_reduction(Team team, const Reduction& job) {
  if (team.nodes != nullptr &&
      (reproducible.get() || !(job.reducer->commutative() || team.nodes->consecutive)))
    team.nodes = nullptr;
  if (team.segment != nullptr &&
      job.reducer->unit() * static_cast<std::size_t>(team.size) > team.segment->round_capacity())
    team.segment = nullptr;
  return for_publishing(team, job.size);
}

// On a team of one rank, a collective is a copy.
Task local_copy(const Team& team, const Buffer& from, const Buffer& to) {
  team.copy(from, to);
  return nothing();
}

Task alltoall_from_copy(Team team, Parts both) {
  const Scratch saved(both.all.size, team.call->scratch);
  both.all.pack(0, saved.size, saved.data);
  const Parts out{saved.buffer(), both.block};
  co_await alltoall(team, out, both);
}

// ---- Executors ----

enum BackgroundUse : std::size_t { background_on, background_off, background_always };
ChoiceSetting use_background{Category::coll,
                             "coll_offload",
                             {"on", "off", "always"},
                             "Whether nonblocking and persistent collectives advance in the background: on "
                             "communicators that span nodes over verbs or UCX, on none, or on all.",
                             Change::together};

enum UccUse : std::size_t { ucc_auto, ucc_on, ucc_off };
ChoiceSetting use_ucc{Category::coll,
                      "ucc",
                      {"auto", "on", "off"},
                      "Whether barriers, broadcasts and allreduces between nodes go to UCC. With auto, only "
                      "those that a SHARP switch carries out."};

// Two nodes need only one message each. Among many, the last to arrive would have too many to notify.
constexpr int atomic_least_nodes = 3, atomic_most_nodes = 64;
// Multicast takes two hops and a tree log2(nodes); the margin is for the slower datagram path.
constexpr int multicast_least_nodes = 16;
constexpr int ucc_least_nodes = 4;
// Setting up takes milliseconds for a multicast group and far longer for UCC, which a short-lived
// communicator would never win back. So each waits for this many calls.
constexpr std::int64_t multicast_after = 256, ucc_after = 1024;
constexpr std::size_t ucc_longest = 1 << 30;

struct Query {
  Call& call;
  Form form;
  const CallSummary& summary;
  offload::Offload* offload;
};

struct Verdict {
  bool taken;
  const char* reason;
};

// Sizes play no part: a short collective is as worth overlapping as a long one, and ranks that disagree about
// a size still choose alike, so they can report it.
Verdict background_rule(const Query& query) {
  const Call& call = query.call;
  if (use_background.index() == background_off) return {false, "VERBENA_COLL_OFFLOAD is off"};
  const bool forced = use_background.index() == background_always;
  if (!forced && (call.nodes == nullptr || runtime::rdma_netmod() == nullptr))
    return {false, "the ranks do not span nodes over RDMA"};
  if (call.inter() || call.group->size() == 1 || call.group->has_remote_job_peers())
    return {false, "it needs an intracommunicator of several ranks of one job"};
  if (query.summary.varying) return {false, "the blocks vary in size"};
  if (query.summary.reducer != nullptr && query.summary.reducer->calls_user())
    return {false, "a user's operation must run on the application's thread"};
  return {true, forced ? "VERBENA_COLL_OFFLOAD forces it" : "the ranks span nodes over RDMA"};
}

Verdict atomic_barrier_rule(const Query& query) {
  const Nodes* nodes = query.call.nodes;
  if (nodes == nullptr || runtime::rdma_netmod() == nullptr)
    return {false, "the ranks do not span nodes over RDMA"};
  if (nodes->count() < atomic_least_nodes) return {false, "there are too few nodes"};
  if (nodes->count() > atomic_most_nodes) return {false, "there are too many nodes"};
  return background_rule(query);
}

constexpr Verdict no_offload{false, "it needs an intracommunicator of one job that spans nodes"};

Verdict multicast_rule(const Query& query) {
  if (query.offload == nullptr) return no_offload;
  const std::string_view choice = bcasts.forced();
  const bool forced = choice == "multicast";
  if (!forced && !choice.empty()) return {false, "a setting forces another algorithm"};
  if (!forced && query.call.nodes->count() < multicast_least_nodes) return {false, "there are too few nodes"};
  if (query.summary.bytes > offload::MulticastGroup::longest_message) return {false, "the data is too long"};
  if (!query.offload->prepare_multicast(query.call, forced, multicast_after))
    return {false, "the communicator has no working multicast group at present"};
  return {true, forced ? "VERBENA_COLL_BCAST forces it" : "there are many nodes, and the data is short"};
}

// Only a blocking call may set UCC up, since that waits for the other ranks. Such a call counts towards
// `ucc_after` even if UCC could not take it.
Verdict ucc_rule(const Query& query) {
  if (query.offload == nullptr) return no_offload;
  if (use_ucc.index() == ucc_off) return {false, "VERBENA_UCC is off"};
  offload::Offload& offload = *query.offload;
  const bool forced = use_ucc.index() == ucc_on;
  if (query.form == Form::blocking && offload.may_set_up_ucc() &&
      (forced || (offload.count_call() > ucc_after && query.call.nodes->count() >= ucc_least_nodes)))
    offload.set_up_ucc(query.call, /*switch_only=*/!forced);
  if (!offload.has_ucc_team()) return {false, "the communicator has no UCC team at present"};

  const CallSummary& summary = query.summary;
  const bool is_barrier = summary.collective == CallSummary::barrier;
  const bool is_bcast = summary.collective == CallSummary::bcast;
  if (!(is_barrier ? barriers.forced() : is_bcast ? bcasts.forced() : allreduces.forced()).empty())
    return {false, "a setting forces another algorithm"};
  if (!is_barrier && (summary.bytes == 0 || summary.bytes > ucc_longest))
    return {false, "the data is empty or too long"};
  if (summary.reducer != nullptr && reproducible.get()) return {false, "VERBENA_COLL_REPRODUCIBLE is on"};
  if (summary.reducer != nullptr && !offload::ucc_can_reduce(*summary.reducer))
    return {false, "UCC lacks the operation or the datatype"};
  return {true, forced ? "VERBENA_UCC forces it" : "the communicator has a UCC team"};
}

// A nonblocking call counts towards `ucc_after` too, so that the next blocking call sets UCC up.
Verdict background_ucc_rule(const Query& query) {
  if (query.offload != nullptr) query.offload->count_call();
  if (const Verdict verdict = ucc_rule(query); !verdict.taken) return verdict;
  if (!query.offload->ucc_has_threads()) return {false, "UCC's UCX was built without support for threads"};
  return background_rule(query);
}

template <class Enum>
constexpr unsigned set_of(std::initializer_list<Enum> members) {
  unsigned bits = 0;
  for (const Enum member : members) bits |= 1U << static_cast<unsigned>(member);
  return bits;
}

struct ExecutorRow {
  const char* name;
  Executor executor;
  Verdict (*rule)(const Query&);
  unsigned forms, collectives;
};

// The first row that covers the call and whose rule takes it wins. If none does, it runs in the foreground.
// Ranks may start persistent calls in different orders, so those cannot use the atomic barrier or UCC, which
// both need one order.
// clang-format off
constexpr std::array<ExecutorRow, 5> executors{{
    {"background_ucc", Executor::background_ucc, background_ucc_rule,
     set_of({Form::nonblocking}),
     set_of({CallSummary::barrier, CallSummary::bcast, CallSummary::allreduce})},
    {"atomic_barrier", Executor::atomic_barrier, atomic_barrier_rule,
     set_of({Form::nonblocking}),
     set_of({CallSummary::barrier})},
    {"background", Executor::background, background_rule,
     set_of({Form::nonblocking, Form::persistent}),
     set_of({CallSummary::barrier, CallSummary::bcast, CallSummary::reduce, CallSummary::allreduce,
             CallSummary::allgather, CallSummary::alltoall})},
    {"multicast", Executor::multicast, multicast_rule,
     set_of({Form::blocking}),
     set_of({CallSummary::bcast})},
    {"ucc", Executor::ucc, ucc_rule,
     set_of({Form::blocking, Form::nonblocking}),
     set_of({CallSummary::barrier, CallSummary::bcast, CallSummary::allreduce})}}};
// clang-format on

// In the order of their enumerations.
constexpr std::array form_names{"blocking", "nonblocking", "persistent"};
constexpr std::array collective_names{"barrier", "bcast", "reduce", "allreduce", "allgather", "alltoall"};

}  // namespace

Executor choose_executor(Call& call, Form form, const CallSummary& summary, offload::Offload* offload) {
  const Query query{call, form, summary, offload};
  // Unrolled, the rows' sets become constants and their rules direct calls.
#pragma GCC unroll 5
  for (const ExecutorRow& row : executors) {
    if ((row.forms & set_of({form})) == 0 || (row.collectives & set_of({summary.collective})) == 0) continue;
    const Verdict verdict = row.rule(query);
    VB_LOG(algorithm, "{} {}, {} ranks, {} bytes: {}{}, because {}",
           form_names[static_cast<std::size_t>(form)], collective_names[summary.collective],
           call.group->size(), summary.bytes, verdict.taken ? "" : "not ", row.name, verdict.reason);
    if (verdict.taken) return row.executor;
  }
  return Executor::foreground;
}

Task nothing() { co_return; }

Task barrier(Team team) { return barriers.choose(team, 0)(team); }

Task bcast(Team team, Buffer data, int root) {
  return team.size == 1 ? nothing()
                        : bcasts.choose(for_publishing(team, data.size), data.size)(team, data, root);
}

Task gather(Team team, Buffer mine, Parts all, int root) {
  return gathers.choose(for_publishing(team, all.block), all.block)(team, mine, all, root);
}

Task gatherv(Team team, Buffer mine, Parts all, int root) {
  VB_LOG(algorithm, "gatherv, {} ranks, {} bytes: linear, because only the root knows all sizes", team.size,
         mine.size);
  return gather_linear(team, mine, all, root);
}

Task scatter(Team team, Parts all, Buffer mine, int root) {
  return scatters.choose(for_publishing(team, all.block * team.size, team.size), all.block)(team, all, mine,
                                                                                            root);
}

Task scatterv(Team team, Parts all, Buffer mine, int root) {
  VB_LOG(algorithm, "scatterv, {} ranks, {} bytes: linear, because only the root knows all sizes", team.size,
         mine.size);
  return scatter_linear(team, all, mine, root);
}

Task allgather(Team team, Buffer mine, Parts all) {
  if (team.size == 1) return local_copy(team, mine, all[0]);
  return allgathers.choose(for_publishing(team, all.block), all.all.size)(team, mine, all);
}

Task alltoall(Team team, Parts out, Parts in) {
  return alltoalls.choose(for_publishing(team, out.block * team.size, team.size), out.block)(team, out, in);
}

Task alltoallv(Team team, Parts out, Parts in) {
  VB_LOG(algorithm, "alltoallv, {} ranks: pairwise, because no rank knows all sizes", team.size);
  return alltoall_pairwise(team, out, in);
}

// A copy of the data lets any algorithm run. But a program that exchanges much in place is short of memory.
Task alltoall_in_place(Team team, Parts both) {
  constexpr std::size_t most_to_copy = 1024 * KiB;
  if (both.list == nullptr && both.all.size <= most_to_copy) return alltoall_from_copy(team, both);
  VB_LOG(algorithm, "alltoall in place, {} ranks: pairwise, because {}", team.size,
         both.list != nullptr ? "no rank knows all sizes" : "the data is too long to copy");
  return alltoall_pairwise_in_place(team, both);
}

Task reduce(Team team, Reduction job, int root) {
  if (team.size == 1) return local_copy(team, job.at(job.in), job.at(job.out));
  team = for_reduction(team, job);
  return reduces.choose(team, job.size)(team, job, root);
}

Task allreduce(Team team, Reduction job) {
  if (team.size == 1) return local_copy(team, job.at(job.in), job.at(job.out));
  team = for_reduction(team, job);
  return allreduces.choose(team, job.size)(team, job);
}

Task reduce_scatter(Team team, Reduction job, Parts in) {
  if (team.size == 1) return local_copy(team, job.at(job.in), job.at(job.out));
  team = for_publishing(for_reduction(team, job), job.size, team.size);
  return reduce_scatters.choose(team, job.size)(team, job, in);
}

Task scan(Team team, Reduction job, bool exclusive) {
  team = for_reduction(team, job);
  return scans.choose(team, job.size)(team, job, exclusive);
}

}  // namespace vb::coll
