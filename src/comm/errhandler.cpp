#include "comm/errhandler.hpp"

#include "mpi_types.h"

namespace vb::comm {
namespace {

// They exist before MPI_Init and through exit.
[[maybe_unused]] const Errhandler* const predefined_handlers[] = {
    new Errhandler(handle_number(MPI_ERRORS_ARE_FATAL)), new Errhandler(handle_number(MPI_ERRORS_ABORT)),
    new Errhandler(handle_number(MPI_ERRORS_RETURN))};

}  // namespace

void Errhandler::check_serves(Kind kind) const {
  if (predefined() || serves == kind) return;
  throw_mpi_error(MPI_ERR_ERRHANDLER,
                  "the error handler was made for another kind of object; create one with the matching call");
}

}  // namespace vb::comm
