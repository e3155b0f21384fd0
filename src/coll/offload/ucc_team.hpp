// A UCC context and team among a communicator's node leaders.
//
// Destroying a context makes its members wait for each other, which MPI_Comm_free should not. So a team
// outlives its communicator, serves the next that has the same leaders, and ends in MPI_Finalize.
#pragma once

#include <map>

#include "coll/offload/ucc_library.hpp"
#include "coll/team.hpp"

namespace vb::coll::offload {

class UccTeam {
 public:
  // Collective over the leaders; call it without the guard. It returns null on all of them if any fails. A
  // rank that fails prints why, unless `switch_only`.
  static UccTeam* acquire(const Team& leaders, bool switch_only);
  void release() { in_use_ = false; }
  // Collective over the job.
  static void destroy_all();

  // UCC needs its operations in one order on all members, so each takes a turn when the user calls it.
  std::uint64_t take_turn() { return turns_given_++; }
  // `done` is left false, on all members, if the caller has to do the operation itself.
  Task run(Team leaders, std::uint64_t turn, ucc::Arguments arguments, bool& done);

 private:
  UccTeam(const ucc::Library& library, const Team& leaders);
  static UccTeam* claim_idle(const Team& leaders);
  bool create();
  void destroy();
  Task keep_progressing();
  void stop_progress();
  ucc::OutOfBand out_of_band();
  Task agree_on_step(std::int64_t step);
  Task allgather(void* mine, void* all, std::size_t size);
  bool all_succeeded(bool succeeded);

  const ucc::Library& ucc_;
  // The call that made the team. Its context id is never reused, so its messages stay apart for good.
  Call call_;
  Ref<const comm::Group> group_;
  std::vector<int> members_;
  Team leaders_;

  SpinLock lock_;  // Guards calls into UCC: `keep_progressing` and a later communicator may be on different
                   // channels.
  ucc::Handle context_ = nullptr, team_ = nullptr;
  std::atomic<bool> in_use_{true};
  bool in_step_ = true;  // Whether all members have made the same out-of-band calls.
  bool alive_ = false;   // Whether the context exists and must be polled.
  // Cleared once members disagree about an operation, because that leaves UCC's own tags out of step.
  bool usable_ = true;
  // Operations are posted in the order of their turns. `turn_` is the next to post, and turn_ <=
  // turns_given_.
  std::uint64_t turns_given_ = 0, turn_ = 0;
  using Shape = std::tuple<ucc::Collective, ucc::Operator, std::uint64_t, std::uint64_t>;
  std::map<Shape, bool> accepted_;  // Whether UCC accepted each shape on all members.
};

}  // namespace vb::coll::offload
