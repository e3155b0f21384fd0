#include "coll/op.hpp"

#include <array>

#include "mpi_types.h"

namespace vb::coll {
namespace {

#define VB_OP(operation, NAME) new Op(Operation::operation, #NAME, handle_number(NAME))
// In the order of Operation. They are never destroyed, as exit handlers may still reduce.
const std::array predefined_ops{
    VB_OP(sum, MPI_SUM),         VB_OP(prod, MPI_PROD),  VB_OP(min, MPI_MIN),       VB_OP(max, MPI_MAX),
    VB_OP(band, MPI_BAND),       VB_OP(bor, MPI_BOR),    VB_OP(bxor, MPI_BXOR),     VB_OP(land, MPI_LAND),
    VB_OP(lor, MPI_LOR),         VB_OP(lxor, MPI_LXOR),  VB_OP(minloc, MPI_MINLOC), VB_OP(maxloc, MPI_MAXLOC),
    VB_OP(replace, MPI_REPLACE), VB_OP(no_op, MPI_NO_OP)};
#undef VB_OP

}  // namespace

Op& Op::of(Operation predefined) { return *predefined_ops[static_cast<std::size_t>(predefined)]; }

}  // namespace vb::coll
