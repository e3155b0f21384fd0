// The table of executors, which says what carries a collective call out, and why. VERBENA_LOG=algorithm
// prints every decision. All ranks must choose alike, so a rule may rest only on what is the same on all of
// them.
#include "coll/executors.hpp"

#include <array>
#include <initializer_list>
#include <string_view>

#include "base/log.hpp"
#include "base/setting.hpp"
#include "coll/offload/multicast.hpp"
#include "coll/offload/offload.hpp"
#include "coll/select.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll {
namespace {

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
  if (call.inter() || call.group->size() == 1 || call.spans_jobs)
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

constexpr Verdict no_offload{
    false, "it needs an intracommunicator of one job that spans nodes, and no fault tolerance"};

Verdict multicast_rule(const Query& query) {
  const std::string_view choice = forced_algorithm(CallSummary::bcast);
  const bool forced = choice == "multicast";
  if (query.offload == nullptr) return no_offload;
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
  if (!forced_algorithm(summary.collective).empty()) return {false, "a setting forces another algorithm"};
  if (!is_barrier && (summary.bytes == 0 || summary.bytes > ucc_longest))
    return {false, "the data is empty or too long"};
  if (summary.reducer != nullptr && is_reproducible()) return {false, "VERBENA_COLL_REPRODUCIBLE is on"};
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

void warn_if_offload_is_forced() {
  static constinit std::atomic_flag warned;
  if ((use_ucc.index() == ucc_on || forced_algorithm(CallSummary::bcast) == "multicast") &&
      runtime::self() == 0 && !warned.test_and_set())
    warn(
        "UCC and multicast cannot survive a failure, so a job with fault tolerance does not use them; leave "
        "out the setting that forces them");
}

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

}  // namespace vb::coll
