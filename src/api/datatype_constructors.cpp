// The datatype constructors, except those of arrays. The work is in dtype/constructors.cpp.
#include <vector>

#include "api/checks.hpp"
#include "comm/attributes.hpp"
#include "dtype/constructors.hpp"

namespace vb::api {
namespace {

using dtype::Datatype;

// A constructor's count, which tells by its C type whether the call is the large-count form.
struct CountArgument {
  CountArgument(int value) : value(value), large(false) {}   // NOLINT(google-explicit-constructor)
  CountArgument(Count value) : value(value), large(true) {}  // NOLINT(google-explicit-constructor)
  Count value;
  bool large;
};

void type_contiguous(CountArgument count, Datatype& oldtype, MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_contiguous(count.value, oldtype, count.large));
}

void type_vector(CountArgument count, Count blocklength, Count stride, Datatype& oldtype,
                 MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_vector(count.value, blocklength, stride, oldtype, count.large));
}

void type_create_hvector(CountArgument count, Count blocklength, Count stride, Datatype& oldtype,
                         MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_hvector(count.value, blocklength, stride, oldtype, count.large));
}

void type_indexed(CountArgument count, Integers blocklengths, Integers displacements, Datatype& oldtype,
                  MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_indexed(blocklengths, displacements, oldtype, count.large));
}

void type_create_hindexed(CountArgument count, Integers blocklengths, Integers displacements,
                          Datatype& oldtype, MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_hindexed(blocklengths, displacements, oldtype, count.large));
}

void type_create_indexed_block(CountArgument count, Count blocklength, Integers displacements,
                               Datatype& oldtype, MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_indexed_block(blocklength, displacements, oldtype, count.large));
}

void type_create_hindexed_block(CountArgument count, Count blocklength, Integers displacements,
                                Datatype& oldtype, MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_hindexed_block(blocklength, displacements, oldtype, count.large));
}

void type_create_struct(CountArgument count, Integers blocklengths, Integers displacements,
                        std::span<const MPI_Datatype> handles, MPI_Datatype& newtype) {
  std::vector<Datatype*> types;
  types.reserve(handles.size());
  for (MPI_Datatype handle : handles) types.push_back(&object<Datatype>(handle, "an item of array_of_types"));
  newtype = grant(*dtype::make_struct(blocklengths, displacements, types, count.large));
}

void type_create_resized(Datatype& oldtype, Count lb, Count extent, MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_resized(oldtype, lb, extent, /*large=*/false));
}

void type_create_resized_c(Datatype& oldtype, Count lb, Count extent, MPI_Datatype& newtype) {
  newtype = grant(*dtype::make_resized(oldtype, lb, extent, /*large=*/true));
}

void type_dup(Datatype& oldtype, MPI_Datatype& newtype) {
  const Ref<Datatype> type = dtype::make_dup(oldtype);
  newtype = MPI_DATATYPE_NULL;  // It stays so if a copy callback fails.
  comm::copy_attributes(oldtype, *type);
  newtype = grant(*type);
}

}  // namespace
}  // namespace vb::api

#include "entries/datatype_constructors.inc"
