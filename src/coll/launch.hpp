// Runs a call's arguments in the blocking, nonblocking or persistent form, on the executor that executors.cpp
// chooses.
#pragma once

#include <array>
#include <memory>
#include <type_traits>

#include "coll/async/progress.hpp"
#include "coll/calls.hpp"
#include "coll/executors.hpp"
#include "coll/offload/offload.hpp"
#include "coll/shm/series.hpp"
#include "coll/shm/stages.hpp"
#include "coll/size_check.hpp"
#include "pt2pt/request.hpp"

namespace vb::coll {

// What a communicator keeps for its collectives, from the first of them on.
struct State : Attachment {
  static State& of(comm::Comm& comm) {
    if (!comm.collectives) [[unlikely]]
      attach(comm);
    return static_cast<State&>(*comm.collectives);
  }
  static void attach(comm::Comm& comm);

  // Gives a call its place in the communicator's order.
  Call begin(comm::Comm& comm, Form form) {
    // Each form has its own tags. A persistent call keeps its tag for good, so the others' must not wrap
    // round onto it. And programs count on a blocking call matching no nonblocking one, whichever a rank
    // starts first.
    const auto sequence = static_cast<std::uint32_t>(form);
    const std::uint32_t number = 4 * calls[sequence]++ + sequence;
    const auto tag = static_cast<int>(number * tags_per_call & protocol::max_tag);
    Call call{comm.channel, comm.group.get(), comm.peers.get(), comm.context + comm::collective,
              tag,          comm.rank,        nodes.get()};
    call.spans_jobs = spans_jobs;
    call.placement = placement;
    if (const netmod::Status fault = comm.fault; fault != netmod::Status::ok) [[unlikely]] {
      call.status = fault;
      call.placement = Placement::own_choice;
      return call;
    }
    if (form == Form::blocking) {
      call.blocks = true;
      call.history = &history;
      if (blocking.is_due(call)) [[unlikely]]
        set_up_blocking(call);
      call.segment = blocking.segment.get();
    }
    return call;
  }
  // Stands in for `begin` and the algorithm of a blocking call with no data, and returns true. It needs
  // `is_all_shared`. Elsewhere the ranks meet, since a rank that has data after all would wait for ever.
  [[gnu::always_inline]] bool skip_empty_call(comm::Comm& comm) {
    ++calls[static_cast<std::size_t>(Form::blocking)];
    blocking.segment->skip_round();
    if (blocking.segment->has_sleepers()) [[unlikely]] {
      const Guard guard = comm.channel->guard();
      blocking.segment->wake_sleepers();
    }
    return true;
  }

  void set_up_blocking(Call& call);

  // Whether it is an intracommunicator, and `blocking` has a segment for all its ranks.
  bool is_all_shared = false;
  bool spans_jobs = false;
  Placement placement = Placement::own_choice;
  // These counts are the same on all ranks, which is what makes tags match and set-up collective.
  std::array<std::uint32_t, 3> calls{};  // How many calls of each form have begun.
  std::uint32_t short_nonblocking_calls = 0;
  SparseHistory history;
  std::shared_ptr<const Nodes> nodes;
  Series blocking, nonblocking;
  // Barriers and short allreduces always wait for other ranks, and programs keep several under way. So they
  // take these in turn.
  std::array<Series, 4> short_nonblocking;
  StageSeries foreground_stages, background_stages;  // Each channel has its own lock, and so its own series.
  std::unique_ptr<offload::Offload> offload;         // Only on an intracommunicator that spans nodes.
  std::unique_ptr<Attachment> atomic_barrier;        // An async::AtomicBarrier, from its first use on.
};

// A task that owns its call.
template <class Arguments>
Task perform(Call call, Arguments arguments) {
  co_await run(call, arguments);
  call.check();
}

// The same for a call of a series, which must outlive the task.
template <class Arguments>
Task perform_in(Series& series, Call call, Arguments arguments) {
  Series::Turn turn(series, *call.channel);
  co_await turn;
  if (series.is_due(call)) co_await series.set_up(call);
  call.segment = series.segment.get();
  co_await run(call, arguments);
  call.check();
}

inline bool is_short_exchange(const auto& /*args*/) { return false; }
inline bool is_short_exchange(const Barrier& /*args*/) { return true; }
inline bool is_short_exchange(const Allreduce& args) { return args.receive.size <= 1024; }

// The task of a blocking call. Call it without the guard.
template <class Arguments>
Task blocking_task(State& state, Call& call, const Arguments& arguments) {
  if constexpr (offload::Offloadable<Arguments>) {
    // A blocking call can leave the foreground only through `offload`, so on one node there is nothing to
    // ask.
    if (state.offload) {
      const Executor executor =
          choose_executor(call, Form::blocking, summarize(arguments), state.offload.get());
      if constexpr (std::is_same_v<Arguments, Bcast>) {
        if (executor == Executor::multicast) return state.offload->run_by_multicast(call, arguments);
      }
      if (executor == Executor::ucc) return state.offload->run_by_ucc(call, arguments);
    }
  }
  return run(call, arguments);
}

template <class Arguments>
void block(comm::Comm& comm, const Arguments& arguments) {
  if (const netmod::Status fault = comm.fault; fault != netmod::Status::ok) [[unlikely]]
    runtime::Channel::throw_for(fault);
  State& state = State::of(comm);
  if (state.is_all_shared && is_empty(arguments) && state.skip_empty_call(comm)) return;
  Call call = state.begin(comm, Form::blocking);
  if (!state.is_all_shared) note_size_of(call, Form::blocking, arguments);
  pt2pt::run_task(*comm.channel, blocking_task(state, call, arguments));
  // Other ranks may have succeeded and gone on, so this one's next call must not meet theirs.
  if (call.status != netmod::Status::ok) [[unlikely]]
    comm.note_fault(call.status);
  call.check();
}

// A request that ends with that status, at once or at each start.
pt2pt::Request& failed_request(comm::Comm& comm, Form form, netmod::Status status);

// Every nonblocking and persistent collective of the application passes through here.
template <class Arguments>
pt2pt::Request& make_request(comm::Comm& comm, Form form, Arguments arguments) {
  State& state = State::of(comm);
  Call call = state.begin(comm, form);
  if (call.status != netmod::Status::ok) [[unlikely]]
    return failed_request(comm, form, call.status);
  const bool shares = can_share(arguments) && !comm.inter();
  if (!state.nonblocking.segment && !state.short_nonblocking[0].segment) note_size_of(call, form, arguments);
  if (shares && state.nodes && form == Form::nonblocking) call.stages = &state.foreground_stages;
  if constexpr (requires { summarize(arguments); }) {
    const Executor executor = choose_executor(call, form, summarize(arguments), state.offload.get());
    if (executor == Executor::atomic_barrier) return async::start_atomic_barrier(comm, call);
    if (executor == Executor::background)
      return async::make_request(comm, call, form == Form::persistent, std::move(arguments));
    if constexpr (offload::Offloadable<Arguments>) {
      if (executor == Executor::background_ucc) return async::start_by_ucc(comm, call, std::move(arguments));
      if (executor == Executor::ucc)
        return pt2pt::start_task(*comm.channel, &comm,
                                 state.offload->perform_by_ucc(call, std::move(arguments)));
    }
  }
  const bool is_short = is_short_exchange(arguments);
  if (form == Form::persistent) {
    const auto series = shares ? std::make_shared<Series>() : nullptr;
    if (shares) series->only_short_data = is_short;
    return pt2pt::persistent_task(*comm.channel, &comm, [series, call, kept = std::move(arguments)] {
      return series ? perform_in<const Arguments&>(*series, call, kept)
                    : perform<const Arguments&>(call, kept);
    });
  }
  if (!shares || state.nodes)
    return pt2pt::start_task(*comm.channel, &comm, perform(call, std::move(arguments)));
  Series& series =
      is_short ? state.short_nonblocking[state.short_nonblocking_calls++ % state.short_nonblocking.size()]
               : state.nonblocking;
  return pt2pt::start_task(*comm.channel, &comm, perform_in(series, call, std::move(arguments)));
}

}  // namespace vb::coll
