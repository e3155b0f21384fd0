// Handles and statuses as Fortran's and the ABI's integers. Both are the same in every language.
#include <cstring>

#include "api/checks.hpp"

namespace vb::api {
namespace {

int to_integer(const void* handle) { return static_cast<int>(handle_number(handle)); }
AnyHandle from_integer(int number) { return {static_cast<Handle>(number)}; }

static_assert(sizeof(MPI_Status) == MPI_F_STATUS_SIZE * sizeof(MPI_Fint));
void copy_status(const MPI_Status& from, MPI_Status& to) { to = from; }
void status_c2f(const MPI_Status& status, MPI_Fint& integers) {
  std::memcpy(&integers, &status, sizeof status);
}
void status_f2c(const MPI_Fint* integers, MPI_Status& status) {
  check_pointer(integers, "f_status");
  std::memcpy(&status, integers, sizeof status);
}

}  // namespace
}  // namespace vb::api

#include "entries/conversions.inc"
