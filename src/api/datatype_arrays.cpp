// The constructors that select part of a multidimensional array. The work is in dtype/array_constructors.cpp.
#include "api/checks.hpp"
#include "dtype/constructors.hpp"

namespace vb::api {
namespace {

using dtype::Datatype;

void type_create_subarray(int /*ndims*/, Integers sizes, Integers subsizes, Integers starts, int order,
                          Datatype& oldtype, MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_subarray(sizes, subsizes, starts, order, oldtype));
}

void type_create_strided_subarray(int /*ndims*/, Integers sizes, Integers subsizes, Integers starts,
                                  Integers strides, int order, Datatype& oldtype, MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_strided_subarray(sizes, subsizes, starts, strides, order, oldtype));
}

void type_create_darray(int size, int rank, int /*ndims*/, Integers gsizes, std::span<const int> distribs,
                        std::span<const int> dargs, std::span<const int> psizes, int order, Datatype& oldtype,
                        MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_darray(size, rank, gsizes, distribs, dargs, psizes, order, oldtype));
}

}  // namespace
}  // namespace vb::api

#include "entries/datatype_arrays.inc"
