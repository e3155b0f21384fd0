#include "coll/launch.hpp"

#include "runtime/fault/faults.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll {

void State::attach(comm::Comm& comm) {
  auto state = std::make_unique<State>();
  state->nodes = Nodes::of(comm.group);
  state->spans_jobs = comm.group->has_remote_job_peers();
  if (runtime::job_has_gpus() && !comm.inter() && !state->spans_jobs) state->placement = Placement::by_vote;
  // A wait in UCC or for a multicast cannot be given up.
  if (state->nodes && !comm.inter() && !state->spans_jobs && !runtime::tolerates_faults())
    state->offload = std::make_unique<offload::Offload>(comm.session.get() != nullptr);
  if (runtime::tolerates_faults()) warn_if_offload_is_forced();
  for (Series& series : state->short_nonblocking) series.only_short_data = true;
  comm.collectives = std::move(state);
}

void State::set_up_blocking(Call& call) {
  pt2pt::run_task(*call.channel, blocking.set_up(call));
  is_all_shared = blocking.segment && !nodes && !call.inter();
}

pt2pt::Request& failed_request(comm::Comm& comm, Form form, netmod::Status status) {
  const auto fail = [status] {
    return [](netmod::Status cause) -> Task { co_return runtime::Channel::throw_for(cause); }(status);
  };
  return form == Form::persistent ? pt2pt::persistent_task(*comm.channel, &comm, fail)
                                  : pt2pt::start_task(*comm.channel, &comm, fail());
}

}  // namespace vb::coll
