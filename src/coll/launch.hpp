// From one call's arguments to its blocking, nonblocking or persistent form.
#pragma once

#include "coll/async/progress.hpp"
#include "coll/calls.hpp"
#include "coll/offload/offload.hpp"
#include "coll/shm/segment.hpp"
#include "pt2pt/request.hpp"

namespace vb::coll {

enum class Form { blocking, nonblocking, persistent };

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

  std::array<std::uint32_t, 3> calls{};  // Of each form.
  std::int64_t blocking_calls = 0, segment_due = 0;
  std::shared_ptr<const Nodes> nodes;
  std::unique_ptr<ShmCollSegment> segment;
  std::unique_ptr<offload::Offload> offload;   // Only on an intracommunicator that spans nodes.
  std::unique_ptr<Attachment> atomic_barrier;  // Of offloaded barriers.
};

// A task that owns its call.
template <class Arguments>
Task perform(Call call, Arguments arguments) {
  co_await run(call, arguments);
  call.check();
}

template <class Arguments>
void block(comm::Comm& comm, const Arguments& arguments) {
  State& state = State::of(comm);
  Call call = state.begin(comm, Form::blocking);
  pt2pt::run_task(*comm.channel,
                  state.offload ? state.offload->run_blocking(call, arguments) : run(call, arguments));
  call.check();
}

// Every nonblocking and persistent collective of the application passes through here.
template <class Arguments>
pt2pt::Request& make_request(comm::Comm& comm, Form form, Arguments arguments) {
  const Call call = State::of(comm).begin(comm, form);
  if (auto* request = async::attempt(comm, call, form == Form::persistent, arguments)) return *request;
  if constexpr (requires { State::of(comm).offload->takes(arguments); }) {
    offload::Offload* offload = State::of(comm).offload.get();
    if (offload != nullptr && form == Form::nonblocking && offload->takes(arguments))
      return pt2pt::start_task(*comm.channel, &comm, offload->perform(call, std::move(arguments)));
  }
  if (form == Form::nonblocking)
    return pt2pt::start_task(*comm.channel, &comm, perform(call, std::move(arguments)));
  return pt2pt::persistent_task(*comm.channel, &comm, [call, kept = std::move(arguments)] {
    return perform<const Arguments&>(call, kept);
  });
}

}  // namespace vb::coll
