// The standard's collectives as values: each struct is one call's checked arguments, and keeps alive what
// they refer to. `run` carries a call out, on an intracommunicator or an intercommunicator; it is called
// afresh at every start, and both of its arguments must outlive the task.
//
// Data that a rank does not use is empty. MPI_IN_PLACE shows as send and receive data in the same place.
#pragma once

#include <span>

#include "coll/reducer.hpp"
#include "coll/team.hpp"

namespace vb::coll {

// A block for each rank: equal ones that follow each other in `all`, or else a list.
struct Blocks {
  Data all;
  std::size_t size = 0;
  Array<Data> list;

  Parts parts() const { return {all, size, nullptr, list.empty() ? nullptr : list.data()}; }
};

struct Barrier {};
struct Bcast {
  Data data;
  int root;
};
struct Gather {
  Data send;
  Blocks receive;
  int root;
  bool varying;  // The "v" form, in which only the root knows the sizes.
};
struct Scatter {
  Blocks send;
  Data receive;
  int root;
  bool varying;
};
struct Allgather {
  Data send;
  Blocks receive;
};
struct Alltoall {
  Blocks send, receive;
  bool in_place;  // If set, `send` is empty.
};
struct Reduce {
  Reducer reducer;
  Data send, receive;
  int root;
};
struct Allreduce {
  Reducer reducer;
  Data send, receive;
};
struct ReduceScatter {
  Reducer reducer;
  Data send, receive;
  Starts starts;  // In working form. Empty if the blocks are equal.
};
struct Scan {
  Reducer reducer;
  Data send, receive;
  bool exclusive;
};
class NeighbourRoutes;
// The lists belong to the communicator, and may hold MPI_PROC_NULL.
struct NeighbourExchange {
  std::span<const int> sources, destinations;
  bool cartesian;
  Blocks send, receive;
  bool same_to_all;               // If set, `send.all` goes to every destination.
  const NeighbourRoutes* routes;  // Null unless blocks for one node are combined.
};
// The receive block for the i-th message. Messages from one rank match in order. In a grid one rank can be
// both neighbours in a dimension, and what it sends first, downwards, arrives from above.
inline int block_matched_at(int i, bool cartesian) { return cartesian ? i ^ 1 : i; }

// Whether a call has an algorithm in shared memory. All ranks get the same answer.
template <class Arguments>
bool can_share(const Arguments& /*args*/) {
  return std::is_same_v<Arguments, Barrier> || std::is_same_v<Arguments, Bcast> ||
         std::is_same_v<Arguments, Allgather> || requires {
    &Arguments::reducer;
  };
}
inline bool can_share(const Gather& args) { return !args.varying; }
inline bool can_share(const Scatter& args) { return !args.varying; }
inline bool can_share(const Alltoall& args) { return args.receive.list.empty(); }

// Whether a call moves no data on any rank, as far as that follows from this rank's arguments.
template <class Arguments>
bool is_empty(const Arguments& args) {
  if constexpr (requires { args.send.size + args.receive.size; })
    return args.send.size + args.receive.size == 0 && can_share(args);
  return false;
}
inline bool is_empty(const Bcast& args) { return args.data.size == 0; }
inline bool is_empty(const Allgather& args) {
  return args.send.size + args.receive.size == 0 && args.receive.list.empty();
}

Task run(Call& call, const Barrier& barrier);
Task run(Call& call, const Bcast& bcast);
Task run(Call& call, const Gather& gather);
Task run(Call& call, const Scatter& scatter);
Task run(Call& call, const Allgather& allgather);
Task run(Call& call, const Alltoall& alltoall);
Task run(Call& call, const Reduce& reduce);
Task run(Call& call, const Allreduce& allreduce);
Task run(Call& call, const ReduceScatter& reduce_scatter);
Task run(Call& call, const Scan& scan);
Task run(Call& call, const NeighbourExchange& exchange);

}  // namespace vb::coll
