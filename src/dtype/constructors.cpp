#include "dtype/constructors.hpp"

#include <sys/uio.h>

#include <utility>
#include <vector>

#include "base/assert.hpp"
#include "base/error.hpp"
#include "dtype/signature.hpp"
#include "dtype/type_builder.hpp"
#include "mpi_types.h"

namespace vb::dtype {
namespace {

Typemap block_of(const Datatype& type, Count blocklength) {
  if (blocklength < 0)
    throw_mpi_error(MPI_ERR_ARG, "a block length is {}; it must be 0 or more", blocklength);
  return consecutive(type, blocklength);
}

// In these three, displacements and strides are in units of `unit` bytes.
Typemap strided(Count count, Count blocklength, Count stride, Count unit, const Datatype& oldtype) {
  return repeat(block_of(oldtype, blocklength), count, count > 1 ? product(stride, unit) : 0);
}

Typemap indexed(Count blocklength, Integers displacements, Count unit, const Datatype& oldtype) {
  const Typemap block = block_of(oldtype, blocklength);
  Concatenation blocks;
  for (std::size_t i = 0; i < displacements.size(); ++i)
    blocks.add(block, blocklength > 0 ? product(displacements[i], unit) : 0);
  return blocks.finish();
}

template <class TypeOf>
Typemap indexed(Integers blocklengths, Integers displacements, Count unit, TypeOf type_of) {
  Concatenation blocks;
  Typemap block;
  for (std::size_t i = 0; i < displacements.size(); ++i) {
    // Equal blocks share one layout, which lets evenly spaced ones be recognised as a stride.
    if (i == 0 || blocklengths[i] != blocklengths[i - 1] || type_of(i) != type_of(i - 1))
      block = block_of(*type_of(i), blocklengths[i]);
    blocks.add(block, blocklengths[i] > 0 ? product(displacements[i], unit) : 0);
  }
  return blocks.finish();
}

// An indexed type with no blocks is still made of its old type, so `basic` cannot come from the blocks.
Ref<Datatype> derive(TypeBuilder& builder, Typemap map, Datatype& oldtype) {
  map.basic = oldtype.basic;
  return builder.make(std::move(map), oldtype);
}

// The constructor's numbers in the order of its parameters, whichever of the three arrays they are kept in.
std::vector<Count> arguments_of(const Contents& contents) {
  std::vector<Count> all(contents.integers.begin(), contents.integers.end());
  // An array's sizes follow its first integers. In the other constructors, addresses come last.
  const int before = contents.combiner == MPI_COMBINER_SUBARRAY ? 1
                     : contents.combiner == MPI_COMBINER_DARRAY ? 3
                                                                : 0;
  all.insert(all.begin() + before, contents.large_counts.begin(), contents.large_counts.end());
  all.insert(all.end(), contents.addresses.begin(), contents.addresses.end());
  return all;
}

}  // namespace

Ref<Datatype> make_contiguous(Count count, Datatype& oldtype, bool large) {
  return derive(TypeBuilder(MPI_COMBINER_CONTIGUOUS, large).counts(count), consecutive(oldtype, count),
                oldtype);
}

Ref<Datatype> make_vector(Count count, Count blocklength, Count stride, Datatype& oldtype, bool large) {
  return derive(TypeBuilder(MPI_COMBINER_VECTOR, large).counts(count, blocklength, stride),
                strided(count, blocklength, stride, oldtype.extent, oldtype), oldtype);
}

Ref<Datatype> make_hvector(Count count, Count blocklength, Count stride, Datatype& oldtype, bool large) {
  return derive(TypeBuilder(MPI_COMBINER_HVECTOR, large).counts(count, blocklength).addresses(stride),
                strided(count, blocklength, stride, 1, oldtype), oldtype);
}

Ref<Datatype> make_indexed(Integers blocklengths, Integers displacements, Datatype& oldtype, bool large) {
  return derive(
      TypeBuilder(MPI_COMBINER_INDEXED, large).counts(displacements.size(), blocklengths, displacements),
      indexed(blocklengths, displacements, oldtype.extent, [&](std::size_t) { return &oldtype; }), oldtype);
}

Ref<Datatype> make_hindexed(Integers blocklengths, Integers displacements, Datatype& oldtype, bool large) {
  TypeBuilder builder(MPI_COMBINER_HINDEXED, large);
  builder.counts(displacements.size(), blocklengths).addresses(displacements);
  return derive(builder, indexed(blocklengths, displacements, 1, [&](std::size_t) { return &oldtype; }),
                oldtype);
}

Ref<Datatype> make_indexed_block(Count blocklength, Integers displacements, Datatype& oldtype, bool large) {
  TypeBuilder builder(MPI_COMBINER_INDEXED_BLOCK, large);
  builder.counts(displacements.size(), blocklength, displacements);
  return derive(builder, indexed(blocklength, displacements, oldtype.extent, oldtype), oldtype);
}

Ref<Datatype> make_hindexed_block(Count blocklength, Integers displacements, Datatype& oldtype, bool large) {
  TypeBuilder builder(MPI_COMBINER_HINDEXED_BLOCK, large);
  builder.counts(displacements.size(), blocklength).addresses(displacements);
  return derive(builder, indexed(blocklength, displacements, 1, oldtype), oldtype);
}

Ref<Datatype> make_struct(Integers blocklengths, Integers displacements, std::span<Datatype* const> types,
                          bool large) {
  TypeBuilder builder(MPI_COMBINER_STRUCT, large);
  builder.counts(displacements.size(), blocklengths).addresses(displacements);
  for (std::size_t i = 0; i < types.size(); ++i) builder.member(*types[i], blocklengths[i]);
  return builder.make(indexed(blocklengths, displacements, 1, [&](std::size_t i) { return types[i]; }));
}

Ref<Datatype> make_resized(Datatype& oldtype, Count lb, Count extent, bool large) {
  return derive(TypeBuilder(MPI_COMBINER_RESIZED, large).addresses(lb, extent), resize(oldtype, lb, extent),
                oldtype);
}

Ref<Datatype> make_dup(Datatype& oldtype) {
  Ref<Datatype> type = TypeBuilder(MPI_COMBINER_DUP, false).make(oldtype, oldtype);
  type->committed = oldtype.committed;
  return type;
}

Ref<Datatype> make_struct_at(const Buffer& data, Count count, const Datatype& type) {
  TypeBuilder builder(MPI_COMBINER_STRUCT, true);
  Concatenation blocks;
  std::vector<Count> lengths, displacements;
  std::size_t at = 0;
  each_element(type, count, [&](const Datatype& element, Count elements) {
    const std::size_t end = at + static_cast<std::size_t>(elements * element.size);
    for (iovec run{}; at < end; at += run.iov_len) {
      data.slice(at, end - at).iov(0, {&run, 1});
      if (run.iov_len % element.size != 0)
        throw_mpi_error(MPI_ERR_TYPE,
                        "an element lies across a gap of the section; use a datatype that fits the array");
      lengths.push_back(static_cast<Count>(run.iov_len) / element.size);
      displacements.push_back(static_cast<std::byte*>(run.iov_base) - data.base);
      builder.member(const_cast<Datatype&>(element), lengths.back());
      blocks.add(consecutive(element, lengths.back()), displacements.back());
    }
  });
  return builder.counts(std::ssize(lengths), lengths).addresses(displacements).make(blocks.finish());
}

Ref<Datatype> remake_with(const Contents& contents, std::span<Datatype* const> types) {
  VB_ASSERT(!types.empty() && types.size() == contents.members.size());
  const std::vector<Count> all = arguments_of(contents);
  // The `index`th of several arrays of `length` numbers, which follow the first `skipped` arguments.
  const auto array = [&](Count skipped, Count length, Count index) {
    return Integers(all.data() + skipped + index * length, static_cast<std::size_t>(length));
  };
  Datatype& oldtype = *types[0];
  constexpr bool large = true;
  switch (contents.combiner) {
    case MPI_COMBINER_CONTIGUOUS:
      return make_contiguous(all[0], oldtype, large);
    case MPI_COMBINER_VECTOR:
      return make_vector(all[0], all[1], all[2], oldtype, large);
    case MPI_COMBINER_HVECTOR:
      return make_hvector(all[0], all[1], all[2], oldtype, large);
    case MPI_COMBINER_INDEXED:
      return make_indexed(array(1, all[0], 0), array(1, all[0], 1), oldtype, large);
    case MPI_COMBINER_HINDEXED:
      return make_hindexed(array(1, all[0], 0), array(1, all[0], 1), oldtype, large);
    case MPI_COMBINER_INDEXED_BLOCK:
      return make_indexed_block(all[1], array(2, all[0], 0), oldtype, large);
    case MPI_COMBINER_HINDEXED_BLOCK:
      return make_hindexed_block(all[1], array(2, all[0], 0), oldtype, large);
    case MPI_COMBINER_STRUCT:
      return make_struct(array(1, all[0], 0), array(1, all[0], 1), types, large);
    case MPI_COMBINER_RESIZED:
      return make_resized(oldtype, all[0], all[1], large);
    case MPI_COMBINER_SUBARRAY:
      return make_subarray(array(1, all[0], 0), array(1, all[0], 1), array(1, all[0], 2),
                           contents.integers.back(), oldtype);
    case MPI_COMBINER_DARRAY: {
      // In both forms the integers end with distribs, dargs, psizes and order.
      const auto ndims = static_cast<std::size_t>(all[2]);
      const std::span<const int> last = std::span(contents.integers).last(3 * ndims + 1);
      return make_darray(contents.integers[0], contents.integers[1], array(3, all[2], 0), last.first(ndims),
                         last.subspan(ndims, ndims), last.subspan(2 * ndims, ndims), last.back(), oldtype);
    }
    default:
      VB_ASSERT(contents.combiner == MPI_COMBINER_DUP);
      return make_dup(oldtype);
  }
}

Ref<Datatype> equivalent(Datatype& type) {
  if (type.predefined()) return &type;
  auto copy = make<Datatype>(static_cast<const Typemap&>(type));
  copy->contents = type.contents;
  copy->committed = type.committed;
  return copy;
}

}  // namespace vb::dtype
