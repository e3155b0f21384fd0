// The standard's datatype constructors. Each throws if its arguments describe no type.
//
// The new type is not committed, and remembers its arguments for MPI_Type_get_contents. Where those go
// depends on whether the call was the large-count form, which `large` says, or else the width of the array of
// sizes.
#pragma once

#include <span>

#include "base/integers.hpp"
#include "dtype/buffer.hpp"
#include "dtype/datatype.hpp"

namespace vb::dtype {

Ref<Datatype> make_contiguous(Count count, Datatype& oldtype, bool large);
Ref<Datatype> make_vector(Count count, Count blocklength, Count stride, Datatype& oldtype, bool large);
Ref<Datatype> make_hvector(Count count, Count blocklength, Count stride, Datatype& oldtype, bool large);

// There is one block for each displacement.
Ref<Datatype> make_indexed(Integers blocklengths, Integers displacements, Datatype& oldtype, bool large);
Ref<Datatype> make_hindexed(Integers blocklengths, Integers displacements, Datatype& oldtype, bool large);
Ref<Datatype> make_indexed_block(Count blocklength, Integers displacements, Datatype& oldtype, bool large);
Ref<Datatype> make_hindexed_block(Count blocklength, Integers displacements, Datatype& oldtype, bool large);
Ref<Datatype> make_struct(Integers blocklengths, Integers displacements, std::span<Datatype* const> types,
                          bool large);

Ref<Datatype> make_resized(Datatype& oldtype, Count lb, Count extent, bool large);
// A duplicate is committed if the original is. The caller copies the attributes.
Ref<Datatype> make_dup(Datatype& oldtype);

// The arrays have one item for each dimension.
Ref<Datatype> make_subarray(Integers sizes, Integers subsizes, Integers starts, int order, Datatype& oldtype);
Ref<Datatype> make_strided_subarray(Integers sizes, Integers subsizes, Integers starts, Integers strides,
                                    int order, Datatype& oldtype);
Ref<Datatype> make_darray(int size, int rank, Integers gsizes, std::span<const int> distribs,
                          std::span<const int> dargs, std::span<const int> psizes, int order,
                          Datatype& oldtype);

// A struct with the signature of `count` items of `type`, whose bytes lie where those of `data` do, relative
// to its base. It describes a Fortran array section to C.
Ref<Datatype> make_struct_at(const Buffer& data, Count count, const Datatype& type);

// Calls the constructor that `contents` records again, with `types` in place of its members.
Ref<Datatype> remake_with(const Contents& contents, std::span<Datatype* const> types);

}  // namespace vb::dtype
