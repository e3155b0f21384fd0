// What is particular to the C binding of Open MPI's ABI, which versions 4 and 5 share.
#pragma once

#include <atomic>

#include "compat/native.hpp"
#include "compat/openmpi/objects.hpp"

namespace vb::compat {

#include "families.inc"

constexpr const char *command = "verbena-openmpi", *other_command = "verbena-mpich";
constexpr std::array other_libraries{"libmpi.so.12", "libmpich.so.12", "libmpi.so.0"};

using TheirHandle = Count;

// The family `Fortran` has the numbers of Fortran's handles, which C does not use.
template <class H, class Fortran>
struct Handles {
  using Ours = H;
  using Theirs = TheirHandle;
  static Count ours(Count value) { return predefined_objects.ours(value); }
  static Count theirs(Count value) { return predefined_objects.theirs(value); }
};
using Files = Handles<MPI_File, File>;

// Open MPI's calls return an error's class as its code, and programs compare the two. So a code that carries
// a message becomes its class, and MPI_Error_string gives the class's latest message.
struct Code {
  static constexpr Count their_last = 92;  // Users' codes follow each ABI's MPI_ERR_LASTCODE.
  static inline std::array<std::atomic<int>, their_last> latest{};

  static Count ours(Count value) {
    return value >= their_last ? value - their_last + MPI_ERR_LASTCODE : ErrorClass::ours(value);
  }
  static Count theirs(Count value) { return value == 0 ? 0 : failure(static_cast<int>(value)); }

  [[gnu::noinline]] static Count failure(int code) {
    if (code >= MPI_ERR_LASTCODE) return code - MPI_ERR_LASTCODE + their_last;
    if (code <= MPI_T_ERR_PVAR_NO_ATOMIC) return ErrorClass::theirs(code);
    int error_class = MPI_ERR_UNKNOWN;
    native.MPI_Error_class(code, &error_class);
    if (error_class == MPI_ERR_ERRHANDLER) error_class = MPI_ERR_ARG;  // Open MPI lacks that class.
    latest.at(ErrorClass::theirs(error_class)) = code;
    return ErrorClass::theirs(error_class);
  }
};
struct CodeWithText {
  static Count ours(Count value) {
    const int latest = value > 0 && value < Code::their_last ? Code::latest.at(value).load() : 0;
    return latest != 0 ? latest : Code::ours(value);
  }
};

using Keys = Key;

// Fortran's statuses have the same bytes, and are aligned to 4.
struct Status {
  int source, tag, error;
  std::uint32_t cancelled, bytes_low, bytes_high;
};

// The split types from OMPI_COMM_TYPE_HWTHREAD, which is 1, to OMPI_COMM_TYPE_CLUSTER. The last two take in
// all ranks.
constexpr std::array split_levels{"pu",       "core",    "l1cache", "l2cache", "l3cache", "package",
                                  "numanode", "machine", "machine", "",        ""};

inline int split_by_level(MPI_Comm comm, int split_type, int key, MPI_Comm* newcomm) {
  const char* level = split_levels.at(split_type - 1);
  if (*level == '\0') return native.MPI_Comm_split(comm, 0, key, newcomm);
  MPI_Info info = MPI_INFO_NULL;
  native.MPI_Info_create(&info);
  native.MPI_Info_set(info, "mpi_hw_resource_type", level);
  const int code = native.MPI_Comm_split_type(comm, MPI_COMM_TYPE_HW_GUIDED, key, info, newcomm);
  native.MPI_Info_free(&info);
  // A rank that is not bound within one such resource shares it with no other.
  return code == MPI_SUCCESS && *newcomm == MPI_COMM_NULL ? native.MPI_Comm_dup(MPI_COMM_SELF, newcomm)
                                                          : code;
}

}  // namespace vb::compat
