// From one call's arguments to its blocking, nonblocking or persistent form.
#pragma once

#include "coll/board.hpp"
#include "coll/calls.hpp"
#include "coll/fabric/fabric.hpp"
#include "coll/offload/offload.hpp"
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
    const auto tag = static_cast<int>(number * lanes & pt2pt::max_tag);
    Call call{comm.channel, comm.group.get(), comm.peers.get(), comm.context + comm::collective,
              tag,          comm.rank,        nodes.get()};
    if (form == Form::blocking) {
      if (blocking_calls++ == board_due) [[unlikely]]
        set_up_board(call);
      call.board = board.get();
    }
    return call;
  }
  void set_up_board(Call& call);

  std::array<std::uint32_t, 3> calls{};  // Of each form.
  std::int64_t blocking_calls = 0, board_due = 0;
  std::shared_ptr<const Nodes> nodes;
  std::unique_ptr<Board> board;
  std::unique_ptr<fabric::Fabric> fabric;  // Only on an intracommunicator that spans nodes.
  std::unique_ptr<Attachment> gate;        // Of offloaded barriers.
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
                  state.fabric ? state.fabric->run_blocking(call, arguments) : run(call, arguments));
  call.check();
}

// Every nonblocking and persistent collective of the application passes through here.
template <class Arguments>
pt2pt::Request& make_request(comm::Comm& comm, Form form, Arguments arguments) {
  const Call call = State::of(comm).begin(comm, form);
  if (auto* request = offload::attempt(comm, call, form == Form::persistent, arguments)) return *request;
  if constexpr (requires { State::of(comm).fabric->takes(arguments); }) {
    fabric::Fabric* fabric = State::of(comm).fabric.get();
    if (fabric != nullptr && form == Form::nonblocking && fabric->takes(arguments))
      return pt2pt::start_task(*comm.channel, &comm, fabric->perform(call, std::move(arguments)));
  }
  if (form == Form::nonblocking)
    return pt2pt::start_task(*comm.channel, &comm, perform(call, std::move(arguments)));
  return pt2pt::persistent_task(*comm.channel, &comm, [call, kept = std::move(arguments)] {
    return perform<const Arguments&>(call, kept);
  });
}

}  // namespace vb::coll
