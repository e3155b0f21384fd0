// A broadcast among node leaders in two network hops, whatever their number.
//
// The root multicasts the data. The leaders also form a binary tree, over reliable messages: each tells its
// children once it has the data, and a child answers whether it needs a copy. A child asks for one only after
// that notice, when its datagrams should have come, so nothing depends on a timer. Without loss all edges of
// the tree work at once and carry no data; if every datagram is lost, the tree delivers it all.
#pragma once

#include "coll/team.hpp"
#include "netmod/multicast.hpp"

namespace vb::coll::offload {

// Every rank of the communicator has one. It serves one broadcast at a time.
class MulticastGroup {
 public:
  static constexpr std::size_t longest_message = 64 << 10;

  // Leaves `group` null on all ranks unless all leaders could join. With `explain`, one that cannot says why.
  static Task set_up(Team team, bool explain, std::unique_ptr<MulticastGroup>& group);
  ~MulticastGroup();

  Task bcast(Team leaders, Buffer data, int root);
  // All ranks count each broadcast. When this says so they call `review`, which clears `useful` if the
  // datagrams do not reach some leader.
  bool count_broadcast() { return ++number_ == next_review_; }
  Task review(Team team);
  bool useful() const { return useful_; }

 private:
  class Reassembly;
  Task join(runtime::Channel& channel, bool explain);
  Task send(runtime::Channel& channel, Buffer data);

  std::unique_ptr<netmod::Multicast> network_;  // On leaders only.
  std::uint64_t key_ = 0;                       // Random. It tells our datagrams from all others.
  std::size_t piece_ = 0;                       // The bytes of data in one datagram.
  // `number_` counts broadcasts, alike on all ranks, and reviewed_ <= number_ <= next_review_. `repairs_`
  // counts those since `reviewed_` for which this leader needed a reliable copy.
  std::uint64_t number_ = 0, reviewed_ = 0, next_review_ = 64, repairs_ = 0;
  bool useful_ = true;
};

}  // namespace vb::coll::offload
