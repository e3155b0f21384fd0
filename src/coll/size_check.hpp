// Ranks that pass different sizes may choose different algorithms, and would then wait for each other for
// ever. So each call notes its size. A rank that has waited for seconds sends its note to the ranks that it
// waits for, and one that has noted another size for that call ends the job.
#pragma once

#include <array>
#include <string_view>

#include "coll/calls.hpp"
#include "coll/executors.hpp"

namespace vb::coll {

// The blocking procedures whose sizes are noted, without "MPI_". A note names one by its index.
inline constexpr std::array<std::string_view, 12> noted_procedures{
    "Barrier", "Bcast",     "Gather", "Scatter", "Allgather",      "Alltoall",
    "Reduce",  "Allreduce", "Scan",   "Exscan",  "Reduce_scatter", "Reduce_scatter_block"};
struct NotedProcedure {
  consteval NotedProcedure(const char* name) {  // NOLINT(google-explicit-constructor)
    while (noted_procedures.at(index) != name) ++index;
  }
  std::uint16_t index = 0;
};
inline NotedProcedure procedure_of(const Gather& /*args*/) { return "Gather"; }
inline NotedProcedure procedure_of(const Scatter& /*args*/) { return "Scatter"; }
inline NotedProcedure procedure_of(const Allgather& /*args*/) { return "Allgather"; }
inline NotedProcedure procedure_of(const Alltoall& /*args*/) { return "Alltoall"; }
inline NotedProcedure procedure_of(const Reduce& /*args*/) { return "Reduce"; }
inline NotedProcedure procedure_of(const Allreduce& /*args*/) { return "Allreduce"; }
inline NotedProcedure procedure_of(const Scan& args) {
  if (args.exclusive) return "Exscan";
  return "Scan";
}
inline NotedProcedure procedure_of(const ReduceScatter& args) {
  if (args.starts.empty()) return "Reduce_scatter_block";
  return "Reduce_scatter";
}

void note_size(const Call& call, NotedProcedure procedure, Form form, std::size_t size);
// For a wait in shared memory, which no transfer shows.
void note_wait(const Call& call, netmod::Peer peer);

// It does nothing for a call in which the ranks' sizes may differ.
template <class Arguments>
void note_size_of(const Call& call, Form form, const Arguments& args) {
  if (call.inter() || !can_share(args)) return;
  if constexpr (std::is_same_v<Arguments, Barrier>) {
    note_size(call, "Barrier", form, 0);
  } else if constexpr (std::is_same_v<Arguments, Bcast>) {
    note_size(call, "Bcast", form, args.data.size);
  } else if constexpr (requires { procedure_of(args); }) {
    if constexpr (std::is_same_v<Arguments, Allgather>) {
      if (!args.receive.list.empty()) return;
    }
    note_size(call, procedure_of(args), form, std::max(args.send.size, args.receive.size));
  }
}

}  // namespace vb::coll
