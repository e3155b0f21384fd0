// The constants that the profiler uses. It sits between a program and any layer, so it needs them as the
// program's ABI has them. A layer exports its own under the name MPIX_Layer_constants.
#pragma once

#include <cstddef>

#include "mpi_types.h"

namespace vb::compat {

struct Constants {
  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Datatype uint64 = MPI_UINT64_T;
  MPI_Op sum = MPI_SUM, min = MPI_MIN, max = MPI_MAX;
  const void* in_place = MPI_IN_PLACE;
  MPI_T_pvar_handle all_handles = MPI_T_PVAR_ALL_HANDLES;
  int proc_null = MPI_PROC_NULL, thread_multiple = MPI_THREAD_MULTIPLE;
  int level = MPI_T_PVAR_CLASS_LEVEL, high_water_mark = MPI_T_PVAR_CLASS_HIGHWATERMARK;
  int cart = MPI_CART, graph = MPI_GRAPH, dist_graph = MPI_DIST_GRAPH;
  std::size_t handle_size = sizeof(MPI_Datatype);
};

}  // namespace vb::compat
