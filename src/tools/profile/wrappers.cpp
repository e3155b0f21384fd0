// Every MPI procedure, timed.
#include "mpi-ext.h"
#include "tools/profile/abi.hpp"
#include "tools/profile/profile.hpp"

namespace vb::profile {
namespace {

MPI_Count bytes(MPI_Count count, MPI_Datatype datatype, int times = 1) {
  MPI_Count size = 0;
  if (count > 0 && times > 0) PMPI_Type_size_c(datatype, &size);
  return count * size * times;
}

template <class Count, class Types>
MPI_Count bytes(const Count* counts, Types types, int peers) {
  MPI_Count sum = 0;
  for (int i = 0; i < peers; ++i) {
    if constexpr (std::is_same_v<Types, MPI_Datatype>) {
      sum += bytes(counts[i], types);
    } else {
      sum += bytes(counts[i], datatype_at(types, i));
    }
  }
  return sum;
}

int size_of(MPI_Comm comm) {
  int size = 0;
  PMPI_Comm_size(comm, &size);
  return size;
}

int neighbour_sources(MPI_Comm comm) {
  int topology = MPI_UNDEFINED;
  PMPI_Topo_test(comm, &topology);
  for (const auto& [theirs, standard] :
       {std::pair{abi().cart, MPI_CART}, {abi().graph, MPI_GRAPH}, {abi().dist_graph, MPI_DIST_GRAPH}}) {
    if (topology == theirs) return api::neighbours(comm, standard).sources;
  }
  return 0;
}

bool is_proc_null(int rank) { return rank == abi().proc_null; }
bool in_place(const void* buffer) { return buffer == abi().in_place; }

// The arguments of a call that failed may mean nothing.
int timed(int index, auto call, auto moved) {
  const std::uint64_t started = now();
  const int code = call();
  const std::uint64_t time = now() - started;
  record(index, time, code == MPI_SUCCESS ? moved() : 0);
  return code;
}

}  // namespace
}  // namespace vb::profile

#include "entries/profile.inc"
