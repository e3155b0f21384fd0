// What MPICH's ABI has beside the procedures that are passed on: conversions, variables, and the parts of
// MPI-1 that the standard has removed. This file sees MPICH's types.
#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#pragma GCC visibility push(default)
#include "mpi.h"
#pragma GCC visibility pop

#include "api/peers.hpp"
#include "mpich_abi/layer.hpp"

namespace vb::mpich {
namespace {

constexpr MPI_Datatype lower_bound = 0x4c000010, upper_bound = 0x4c000011;

int copy_status(const void* from, void* to) {
  if (reinterpret_cast<std::uintptr_t>(from) <= 1 || reinterpret_cast<std::uintptr_t>(to) <= 1)
    return MPI_ERR_ARG;
  std::memcpy(to, from, sizeof(MPI_Status));
  return MPI_SUCCESS;
}

}  // namespace

bool is_root(int root, int comm) {
  int rank = MPI_UNDEFINED;
  if (comm != MPI_COMM_NULL) PMPI_Comm_rank(comm, &rank);
  return rank == root;
}

std::pair<int, int> peers(int comm, bool neighbours) {
  const api::Peers found = neighbours ? api::neighbours(comm) : api::all_peers(comm);
  return {found.sources, found.destinations};
}

bool has_bounds(int count, const int* types) {
  return types != nullptr && std::any_of(types, types + std::max(count, 0), [](MPI_Datatype type) {
           return type == lower_bound || type == upper_bound;
         });
}

int struct_with_bounds(int count, const int* lengths, const MPI_Aint* displacements, const int* types,
                       int* made) {
  std::vector<int> kept(lengths, lengths + count), plain(types, types + count);
  std::optional<MPI_Aint> lower, upper;
  for (int i = 0; i < count; ++i) {
    if (!has_bounds(1, &types[i])) continue;
    const MPI_Aint at = displacements[i];
    if (lengths[i] > 0 && types[i] == lower_bound) lower = std::min(lower.value_or(at), at);
    if (lengths[i] > 0 && types[i] == upper_bound) upper = std::max(upper.value_or(at), at);
    kept[i] = 0;
    plain[i] = MPI_BYTE;
  }
  MPI_Datatype data = MPI_DATATYPE_NULL;
  if (const int code = PMPI_Type_create_struct(count, kept.data(), displacements, plain.data(), &data))
    return code;
  MPI_Aint first = 0, extent = 0;
  PMPI_Type_get_extent(data, &first, &extent);
  const int code = PMPI_Type_create_resized(data, lower.value_or(first),
                                            upper.value_or(first + extent) - lower.value_or(first), made);
  PMPI_Type_free(&data);
  return code;
}

#pragma GCC visibility push(default)
#include "entries/mpich_conversions.inc"

// Programs pass on what they read here, so these hold the standard ABI's values.
int* unweighted asm("MPI_UNWEIGHTED") = MPI_UNWEIGHTED;
int* weights_empty asm("MPI_WEIGHTS_EMPTY") = MPI_WEIGHTS_EMPTY;
MPI_T_pvar_handle all_handles asm("MPI_T_PVAR_ALL_HANDLES") = MPI_T_PVAR_ALL_HANDLES;

// MPI_COMM_DUP_FN and its like.
extern "C" int MPIR_Dup_fn(int /*object*/, int /*key*/, void* /*state*/, void* in, void** out, int* flag) {
  *out = in;
  *flag = 1;
  return MPI_SUCCESS;
}

#define REMOVED(name, parameters, ...)                   \
  extern "C" int PMPI_##name parameters { __VA_ARGS__; } \
  extern "C" [[gnu::weak, gnu::alias("PMPI_" #name)]] int MPI_##name parameters;

REMOVED(Address, (void* location, MPI_Aint* address), return PMPI_Get_address(location, address))
REMOVED(Errhandler_create, (MPI_Comm_errhandler_function * function, MPI_Errhandler* made),
        return PMPI_Comm_create_errhandler(function, made))
REMOVED(Errhandler_get, (MPI_Comm comm, MPI_Errhandler* handler),
        return PMPI_Comm_get_errhandler(comm, handler))
REMOVED(Errhandler_set, (MPI_Comm comm, MPI_Errhandler handler),
        return PMPI_Comm_set_errhandler(comm, handler))
REMOVED(Type_extent, (MPI_Datatype type, MPI_Aint* extent), MPI_Aint lb = 0;
        return PMPI_Type_get_extent(type, &lb, extent))
REMOVED(Type_lb, (MPI_Datatype type, MPI_Aint* lb), MPI_Aint extent = 0;
        return PMPI_Type_get_extent(type, lb, &extent))
REMOVED(Type_ub, (MPI_Datatype type, MPI_Aint* ub), MPI_Aint lb = 0;
        const int code = PMPI_Type_get_extent(type, &lb, ub); if (code == MPI_SUCCESS) * ub += lb;
        return code)
REMOVED(Type_hvector, (int count, int length, MPI_Aint stride, MPI_Datatype type, MPI_Datatype* made),
        return PMPI_Type_create_hvector(count, length, stride, type, made))
REMOVED(Type_hindexed, (int count, int* lengths, MPI_Aint* places, MPI_Datatype type, MPI_Datatype* made),
        return PMPI_Type_create_hindexed(count, lengths, places, type, made))
REMOVED(Type_struct, (int count, int* lengths, MPI_Aint* places, MPI_Datatype* types, MPI_Datatype* made),
        return PMPI_Type_create_struct(count, lengths, places, types, made))
#pragma GCC visibility pop

}  // namespace vb::mpich
