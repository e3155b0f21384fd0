#include "coll/shm/series.hpp"

#include "base/setting.hpp"

namespace vb::coll {
namespace {

IntegerSetting shared_after{
    Category::coll,
    "coll_shared_after",
    Series::usually_due,
    {-1, 1 << 30},
    "Collectives of one form on a communicator, or starts of a persistent one, before "
    "they get shared memory; -1 for never. It does not apply to a communicator that spans jobs."};

}  // namespace

Series::Series() : due_(shared_after.get()) {}

Task Series::set_up(Call& call) {
  // A call whose sizes have differed would not send its messages as they are.
  Call own = call;
  own.mismatched = false;
  const Team team = Team::by_nodes(own);
  const Team node = team.nodes != nullptr ? team.node() : team;
  // In alltoall a rank publishes a part for every other in one round, which has a fixed capacity.
  constexpr int most_ranks = 4096;
  if (node.size == 1 || node.size > most_ranks) co_return;
  co_await ShmCollSegment::set_up(node, only_short_data, segment);
  if (own.status != netmod::Status::ok) call.status = own.status;
  // Try again later, when other communicators may have freed their segments.
  if (!segment) due_ = 4 * calls_;
}

}  // namespace vb::coll
