// Hands the step between nodes of a collective to the switches: by multicast, or through UCC. Each node's
// lowest rank, its leader, deals with the network. executors.cpp decides which calls come here. Every answer
// of this class is the same on all ranks.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>

#include "coll/calls.hpp"

namespace vb::coll::offload {

class MulticastGroup;
class UccTeam;

template <class Arguments>
concept Offloadable =
    std::same_as<Arguments, Barrier> || std::same_as<Arguments, Bcast> || std::same_as<Arguments, Allreduce>;

// The multicast group and the UCC team of an intracommunicator that spans nodes.
class Offload {
 public:
  explicit Offload(bool from_session);
  ~Offload();

  // Counts a blocking broadcast, and says whether a group is ready for it; if so, `run_by_multicast` must
  // follow. It joins a group after `warm_up` broadcasts, or at once if `forced`, and leaves one that loses
  // most datagrams. Both are collective, so call it without the guard.
  bool prepare_multicast(Call& call, bool forced, std::int64_t warm_up);
  Task run_by_multicast(Call& call, const Bcast& args);

  // Counts a call that could go to UCC, and returns how many there have been.
  std::int64_t count_call() { return ++calls_; }
  // A communicator tries only once to get a team. That is collective, so call it without the guard. With
  // `switch_only`, the team declines what UCC would do in software.
  bool may_set_up_ucc() const { return may_set_up_ucc_; }
  void set_up_ucc(Call& call, bool switch_only);
  bool has_ucc_team() const { return ucc_level_ != UccLevel::none; }
  // Whether the service thread may call UCC on every leader.
  bool ucc_has_threads() const { return ucc_level_ == UccLevel::threads; }
  // These fix the call's place in UCC's order of operations, so they must be called inside the user's call.
  // If UCC declines an operation, the leaders run an ordinary algorithm.
  Task run_by_ucc(Call& call, const Barrier& args);
  Task run_by_ucc(Call& call, const Bcast& args);
  Task run_by_ucc(Call& call, const Allreduce& args);

  // The same as a task that owns its call.
  template <class Arguments>
  Task perform_by_ucc(Call call, Arguments args) {
    co_await run_by_ucc(call, args);
    call.check();
  }

 private:
  enum class UccLevel : std::uint8_t { none, one_thread, threads };
  std::uint64_t take_ucc_turn();

  std::unique_ptr<MulticastGroup> group_;
  // While there is no group, the first broadcast whose count exceeds `next_join_` may try to join one.
  std::int64_t broadcasts_ = 0, next_join_ = 0;
  std::int64_t calls_ = 0;
  bool may_set_up_ucc_;
  UccLevel ucc_level_ = UccLevel::none;
  UccTeam* ucc_ = nullptr;  // Set on the leaders only, if there is a team.
};

// Whether UCC has the reduction's operation and datatype.
bool ucc_can_reduce(const Reducer& reducer);

// Destroys all UCC teams, for MPI_Finalize. It is collective over the job.
void finish();

}  // namespace vb::coll::offload
