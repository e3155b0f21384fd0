#include "coll/launch.hpp"

#include "base/error.hpp"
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
  Team team = Team::of(call);
  team.nodes = call.nodes;
  const Team node = team.nodes != nullptr ? team.node() : team;
  // Every rank must have room in a round for every other.
  constexpr int most_ranks = 4096;
  if (node.size == 1 || node.size > most_ranks) return;
  pt2pt::run_task(*call.channel, ShmCollSegment::set_up(node, segment));
  // Other communicators may give theirs up.
  if (!segment) segment_due = 4 * blocking_calls;
}

void Call::report_mismatch() {
  throw_mpi_error(
      MPI_ERR_TRUNCATE,
      "the ranks disagree about the amount of data; pass counts and datatypes that give the same size on "
      "each");
}

}  // namespace vb::coll
