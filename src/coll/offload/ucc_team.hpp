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

  // Whether the service thread may call UCC on every member.
  bool has_threads() const { return has_threads_; }

  // UCC needs its operations in one order on all members, so each takes a turn when the user calls it.
  std::uint64_t take_turn() { return turns_given_++; }
  // The operation works in place on `size` bytes. `done` is left false, on all members, if the caller has to
  // do the operation itself; the data is then unchanged.
  Task run(Team leaders, std::uint64_t turn, ucc::Arguments arguments, std::size_t size, bool& done);

 private:
  using Shape = std::tuple<ucc::Collective, ucc::Operator, std::uint64_t, std::uint64_t>;
  struct Attempt {
    ucc::Arguments arguments;
    ucc::Request* request = nullptr;    // Null unless all members have posted it.
    std::unique_ptr<std::byte[]> copy;  // If this is set, UCC works on it instead of the caller's data.
  };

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
  Task post_first(Team leaders, Attempt& attempt, std::size_t size);
  Task post_again(Team leaders, Attempt& attempt);
  Task agree_on_post(Team leaders, Attempt& attempt, ucc::Status status);
  [[noreturn]] void abort_for(ucc::Status status) const;
  Guard guard() { return Guard(lock_, ucc_.threads); }
  auto locked(auto* function, auto... values) {
    const Guard held = guard();
    return function(values...);
  }

  const ucc::Library& ucc_;
  // The call that made the team. Its context id is never reused, so its messages stay apart for good.
  Call call_;
  Ref<const comm::Group> group_;
  std::vector<int> members_;
  Team leaders_;

  SpinLock lock_;  // Guards calls into UCC, which come from the tasks of several channels.
  ucc::Handle context_ = nullptr, team_ = nullptr;
  std::atomic<bool> in_use_{true};
  bool in_step_ = true;  // Whether all members have made the same out-of-band calls.
  bool alive_ = false;   // Whether the context exists and must be polled.
  bool has_threads_ = false;
  // Operations are posted in the order of their turns. `turn_` is the next to post, and turn_ <=
  // turns_given_. Only the task whose turn it is touches the members below.
  std::uint64_t turns_given_ = 0;
  std::atomic<std::uint64_t> turn_{0};
  // Cleared once members disagree about an operation, because that leaves UCC's own tags out of step.
  bool usable_ = true;
  bool abandoned_ = false;  // Whether some member has an operation in UCC that can never finish.
  std::unique_ptr<std::byte[]> abandoned_copy_;  // The data of that operation, which UCC may still touch.
  std::map<Shape, bool> accepted_;               // Whether UCC accepted each shape on all members.
  std::map<ucc::Collective, int> declined_posts_;
};

}  // namespace vb::coll::offload
