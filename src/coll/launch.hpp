// Runs a call's arguments in the blocking, nonblocking or persistent form, on the executor that select.cpp
// chooses.
#pragma once

#include <array>
#include <memory>
#include <type_traits>

#include "coll/async/progress.hpp"
#include "coll/calls.hpp"
#include "coll/offload/offload.hpp"
#include "coll/select.hpp"
#include "coll/shm/segment.hpp"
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
    if (form == Form::blocking) {
      if (blocking_calls++ == segment_due) [[unlikely]]
        set_up_segment(call);
      call.segment = segment.get();
    }
    return call;
  }
  void set_up_segment(Call& call);

  // These counts are the same on all ranks, which is what makes tags match and set-up collective.
  std::array<std::uint32_t, 3> calls{};  // How many calls of each form have begun.
  std::int64_t blocking_calls = 0;
  std::int64_t segment_due = 0;  // The blocking call that tries to set up `segment`; negative for none.
  bool only_short_data = false;
  std::shared_ptr<const Nodes> nodes;
  std::unique_ptr<ShmCollSegment> segment;
  std::unique_ptr<offload::Offload> offload;   // Only on an intracommunicator that spans nodes.
  std::unique_ptr<Attachment> atomic_barrier;  // An async::AtomicBarrier, from its first use on.
};

// A task that owns its call.
template <class Arguments>
Task perform(Call call, Arguments arguments) {
  co_await run(call, arguments);
  call.check();
}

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
  State& state = State::of(comm);
  Call call = state.begin(comm, Form::blocking);
  pt2pt::run_task(*comm.channel, blocking_task(state, call, arguments));
  call.check();
}

// Every nonblocking and persistent collective of the application passes through here.
template <class Arguments>
pt2pt::Request& make_request(comm::Comm& comm, Form form, Arguments arguments) {
  State& state = State::of(comm);
  Call call = state.begin(comm, form);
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
  if (form == Form::nonblocking)
    return pt2pt::start_task(*comm.channel, &comm, perform(call, std::move(arguments)));
  return pt2pt::persistent_task(*comm.channel, &comm, [call, kept = std::move(arguments)] {
    return perform<const Arguments&>(call, kept);
  });
}

}  // namespace vb::coll
