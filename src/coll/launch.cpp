#include "coll/launch.hpp"

namespace vb::coll {

void State::attach(comm::Comm& comm) {
  auto state = std::make_unique<State>();
  state->nodes = Nodes::of(comm.group);
  if (state->nodes && !comm.inter() && !comm.group->has_remote_job_peers())
    state->offload = std::make_unique<offload::Offload>(comm.session.get() != nullptr);
  for (Series& series : state->short_nonblocking) series.only_short_data = true;
  comm.collectives = std::move(state);
}

}  // namespace vb::coll
