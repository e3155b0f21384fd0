// The first choice for a collective call: what carries it out. select.cpp makes the second, that of the
// algorithm.
#pragma once

#include <cstddef>
#include <cstdint>

#include "coll/calls.hpp"

namespace vb::coll {

namespace offload {
class Offload;
}

enum class Form { blocking, nonblocking, persistent };

enum class Executor : std::uint8_t {
  foreground,      // An algorithm on the communicator's channel, which advances inside MPI calls.
  background,      // The same algorithm on the service channel; see async/progress.hpp.
  atomic_barrier,  // In the background too, with the nodes counted by RDMA atomics.
  multicast,       // The step between nodes goes by hardware multicast.
  ucc,             // The step between nodes is offered to UCC.
  background_ucc,  // The same, on the service channel.
};

// What the rules need to know of a call's arguments. Collectives that have no `summarize` always run in the
// foreground.
struct CallSummary {
  enum Collective : std::uint8_t { barrier, bcast, reduce, allreduce, allgather, alltoall };
  Collective collective;
  std::size_t bytes = 0;
  const Reducer* reducer = nullptr;
  bool varying = false;  // Whether it is a "v" or "w" form.
};

inline CallSummary summarize(const Barrier& /*args*/) { return {CallSummary::barrier}; }
inline CallSummary summarize(const Bcast& args) { return {CallSummary::bcast, args.data.size}; }
inline CallSummary summarize(const Reduce& args) {
  return {CallSummary::reduce, args.send.size, &args.reducer};
}
inline CallSummary summarize(const Allreduce& args) {
  return {CallSummary::allreduce, args.receive.size, &args.reducer};
}
inline CallSummary summarize(const Allgather& args) {
  return {CallSummary::allgather, args.receive.all.size, nullptr, !args.receive.list.empty()};
}
inline CallSummary summarize(const Alltoall& args) {
  return {CallSummary::alltoall, args.receive.size, nullptr, !args.receive.list.empty()};
}

// All ranks get the same answer. `offload` is the communicator's, or null if it has none. For a blocking call
// this may set up a multicast group or a UCC team, so call it exactly once for a call, and without the guard.
Executor choose_executor(Call& call, Form form, const CallSummary& summary, offload::Offload* offload);
// For a job with fault tolerance.
void warn_if_offload_is_forced();

}  // namespace vb::coll
