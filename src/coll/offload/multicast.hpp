// A broadcast among node leaders in two network hops, whatever their number.
//
// The root multicasts the data. The leaders also form a binary tree, over reliable messages: each tells its
// children once it has the data, and a child answers whether it needs a copy. A child asks for one only after
// that notice, when its datagrams should have come, so nothing depends on a timer. Without loss all edges of
// the tree work at once and carry no data; if every datagram is lost, the tree delivers it all.
#pragma once

#include <chrono>

#include "coll/team.hpp"
#include "netmod/multicast.hpp"

namespace vb::coll::offload {

// Every rank of the communicator has one. It serves one broadcast at a time.
class MulticastGroup {
 public:
  static constexpr std::size_t longest_message = 64 << 10;
  // A subnet manager answers a join before it programs the switches, and may finish a sweep first.
  static constexpr std::chrono::seconds settling_time{10};

  // Leaves `group` null on all ranks unless all leaders could join. With `explain`, one that cannot says why.
  static Task set_up(Team team, bool explain, std::unique_ptr<MulticastGroup>& group);
  ~MulticastGroup();

  Task bcast(Team leaders, Buffer data, int root);
  // All ranks count each broadcast. When this says so they call `review`, which clears `useful` if the
  // datagrams do not reach some leader. While the group is settling, it only pauses the group instead.
  bool count_broadcast();
  Task review(Team team);
  bool useful() const { return useful_; }
  bool paused() const { return number_ < period_start_; }

 private:
  static constexpr std::uint64_t first_period = 64;
  class Reassembly;
  Task join(runtime::Channel& channel, bool explain);
  Task send(runtime::Channel& channel, Buffer data);

  std::unique_ptr<netmod::Multicast> network_;  // On leaders only.
  std::uint64_t key_ = 0;                       // Random. It tells our datagrams from all others.
  std::size_t piece_ = 0;                       // The bytes of data in one datagram.
  // `number_` counts broadcasts, alike on all ranks. A review judges those from `period_start_` up to
  // `next_review_`, and `repairs_` counts those of them for which this leader needed a reliable copy.
  std::uint64_t number_ = 0, period_start_ = 0, next_review_ = first_period, repairs_ = 0;
  std::chrono::steady_clock::time_point settled_at_;
  bool period_is_early_ = true;  // Whether the period began before `settled_at_`. Ranks may differ in this.
  bool useful_ = true;
};

}  // namespace vb::coll::offload
