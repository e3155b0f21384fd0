// Hands a communicator's collectives to the switches: by multicast, or through UCC. One rank for each node,
// its lowest, deals with the network. Every choice here comes out the same on all ranks.
#pragma once

#include "coll/calls.hpp"

namespace vb::coll::offload {

class MulticastGroup;
class UccTeam;

class Offload {
 public:
  // For an intracommunicator that spans nodes. It acquires nothing until it has seen enough calls.
  explicit Offload(bool from_session);
  ~Offload();

  // These replace `coll::run` in a blocking call. They may set things up, so call them without the guard.
  Task run_blocking(Call& call, const Barrier& args);
  Task run_blocking(Call& call, const Bcast& args);
  Task run_blocking(Call& call, const Allreduce& args);
  static Task run_blocking(Call& call, const auto& args) { return coll::run(call, args); }

  // Whether UCC is offered the call. If so, `run` must follow before the communicator's next collective.
  bool takes(const Barrier& args) const;
  bool takes(const Bcast& args) const;
  bool takes(const Allreduce& args) const;
  Task run(Call& call, const Barrier& args);
  Task run(Call& call, const Bcast& args);
  Task run(Call& call, const Allreduce& args);

  template <class Arguments>
  Task perform(Call call, Arguments args) {
    co_await run(call, args);
    call.check();
  }

 private:
  Task through_ucc(Call& call, const auto& args);
  bool multicast_ready(Call& call, std::size_t size);

  std::unique_ptr<MulticastGroup> group_;
  std::int64_t broadcasts_ = 0, next_join_ = 0, blocking_calls_ = 0;
  bool ucc_tried_, ucc_ready_ = false;
  UccTeam* ucc_ = nullptr;  // On leaders only.
};

// MPI_Finalize's part. Collective over the job.
void finish();

}  // namespace vb::coll::offload
