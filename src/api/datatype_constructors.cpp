#include "api/datatype_recipe.hpp"
#include "comm/attributes.hpp"

namespace vb::api {
namespace {

using dtype::Datatype;
using dtype::Typemap;

Typemap block_of(const Datatype& type, Count blocklength) {
  check_not_negative(blocklength, "a block length", MPI_ERR_ARG);
  return consecutive(type, blocklength);
}

// Displacements and strides are in units of `unit` bytes.
Typemap strided(Count count, Count blocklength, Count stride, Count unit, const Datatype& oldtype) {
  return repeat(block_of(oldtype, blocklength), count, count > 1 ? dtype::product(stride, unit) : 0);
}

Typemap indexed(Count blocklength, Integers displacements, Count unit, const Datatype& oldtype) {
  const Typemap block = block_of(oldtype, blocklength);
  dtype::Concatenation blocks;
  for (std::size_t i = 0; i < displacements.size(); ++i)
    blocks.add(block, blocklength > 0 ? dtype::product(displacements[i], unit) : 0);
  return blocks.finish();
}

template <class TypeOf>
Typemap indexed(Integers blocklengths, Integers displacements, Count unit, TypeOf type_of) {
  dtype::Concatenation blocks;
  Typemap block;
  for (std::size_t i = 0; i < displacements.size(); ++i) {
    // Equal blocks share a layout, by which evenly spaced ones are recognised as a stride.
    if (i == 0 || blocklengths[i] != blocklengths[i - 1] || type_of(i) != type_of(i - 1))
      block = block_of(*type_of(i), blocklengths[i]);
    blocks.add(block, blocklengths[i] > 0 ? dtype::product(displacements[i], unit) : 0);
  }
  return blocks.finish();
}

// An indexed type with no blocks is still made of its old type.
MPI_Datatype derive(Recipe& recipe, Typemap map, Datatype& oldtype) {
  map.basic = oldtype.basic;
  return grant(*recipe.make(std::move(map), oldtype));
}

void type_contiguous(GivenCount count, Datatype& oldtype, MPI_Datatype& newtype) {
  newtype = derive(Recipe(MPI_COMBINER_CONTIGUOUS, count.large).counts(count.value),
                   consecutive(oldtype, count.value), oldtype);
}

void type_vector(GivenCount count, Count blocklength, Count stride, Datatype& oldtype,
                 MPI_Datatype& newtype) {
  newtype = derive(Recipe(MPI_COMBINER_VECTOR, count.large).counts(count.value, blocklength, stride),
                   strided(count.value, blocklength, stride, oldtype.extent, oldtype), oldtype);
}

void type_create_hvector(GivenCount count, Count blocklength, Count stride, Datatype& oldtype,
                         MPI_Datatype& newtype) {
  newtype =
      derive(Recipe(MPI_COMBINER_HVECTOR, count.large).counts(count.value, blocklength).addresses(stride),
             strided(count.value, blocklength, stride, 1, oldtype), oldtype);
}

void type_indexed(GivenCount count, Integers blocklengths, Integers displacements, Datatype& oldtype,
                  MPI_Datatype& newtype) {
  newtype = derive(
      Recipe(MPI_COMBINER_INDEXED, count.large).counts(count.value, blocklengths, displacements),
      indexed(blocklengths, displacements, oldtype.extent, [&](std::size_t) { return &oldtype; }), oldtype);
}

void type_create_hindexed(GivenCount count, Integers blocklengths, Integers displacements, Datatype& oldtype,
                          MPI_Datatype& newtype) {
  newtype = derive(
      Recipe(MPI_COMBINER_HINDEXED, count.large).counts(count.value, blocklengths).addresses(displacements),
      indexed(blocklengths, displacements, 1, [&](std::size_t) { return &oldtype; }), oldtype);
}

void type_create_indexed_block(GivenCount count, Count blocklength, Integers displacements, Datatype& oldtype,
                               MPI_Datatype& newtype) {
  newtype =
      derive(Recipe(MPI_COMBINER_INDEXED_BLOCK, count.large).counts(count.value, blocklength, displacements),
             indexed(blocklength, displacements, oldtype.extent, oldtype), oldtype);
}

void type_create_hindexed_block(GivenCount count, Count blocklength, Integers displacements,
                                Datatype& oldtype, MPI_Datatype& newtype) {
  newtype = derive(Recipe(MPI_COMBINER_HINDEXED_BLOCK, count.large)
                       .counts(count.value, blocklength)
                       .addresses(displacements),
                   indexed(blocklength, displacements, 1, oldtype), oldtype);
}

void type_create_struct(GivenCount count, Integers blocklengths, Integers displacements,
                        std::span<const MPI_Datatype> types, MPI_Datatype& newtype) {
  const auto type_of = [&](std::size_t i) {
    return &object<Datatype>(types[i], "an item of array_of_types");
  };
  Recipe recipe(MPI_COMBINER_STRUCT, count.large);
  recipe.counts(count.value, blocklengths).addresses(displacements);
  for (std::size_t i = 0; i < types.size(); ++i) recipe.member(*type_of(i), blocklengths[i]);
  newtype = grant(*recipe.make(indexed(blocklengths, displacements, 1, type_of)));
}

void type_create_resized(Datatype& oldtype, Count lb, Count extent, MPI_Datatype& newtype,
                         bool large = false) {
  newtype =
      derive(Recipe(MPI_COMBINER_RESIZED, large).addresses(lb, extent), resize(oldtype, lb, extent), oldtype);
}

void type_create_resized_c(Datatype& oldtype, Count lb, Count extent, MPI_Datatype& newtype) {
  type_create_resized(oldtype, lb, extent, newtype, true);
}

void type_dup(Datatype& oldtype, MPI_Datatype& newtype) {
  const Ref<Datatype> type = Recipe(MPI_COMBINER_DUP, false).make(oldtype, oldtype);
  type->committed = oldtype.committed;
  newtype = MPI_DATATYPE_NULL;  // What a failing callback leaves.
  comm::copy_attributes(oldtype, *type);
  newtype = grant(*type);
}

}  // namespace
}  // namespace vb::api

#include "entries/datatype_constructors.inc"
