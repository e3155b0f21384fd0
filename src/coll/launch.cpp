#include "coll/launch.hpp"

#include "base/setting.hpp"

namespace vb::coll {
namespace {

IntegerSetting shared_after{
    Category::coll,
    "coll_shared_after",
    32,
    {-1, 1 << 30},
    "Blocking collectives on a communicator before it gets shared memory for them; -1 for never."};

}  // namespace

void State::attach(comm::Comm& comm) {
  auto state = std::make_unique<State>();
  state->nodes = Nodes::of(comm.group);
  if (state->nodes && !comm.inter() && !comm.group->has_remote_job_peers())
    state->offload = std::make_unique<offload::Offload>(comm.session.get() != nullptr);
  state->segment_due = shared_after.get();
  comm.collectives = std::move(state);
}

void State::set_up_segment(Call& call) {
  const Team team = Team::by_nodes(call);
  const Team node = team.nodes != nullptr ? team.node() : team;
  // In alltoall a rank publishes a part for every other in one round, which has a fixed capacity.
  constexpr int most_ranks = 4096;
  if (node.size == 1 || node.size > most_ranks) return;
  pt2pt::run_task(*call.channel, ShmCollSegment::set_up(node, only_short_data, segment));
  // Try again later, when other communicators may have freed their segments.
  if (!segment) segment_due = 4 * blocking_calls;
}

}  // namespace vb::coll
