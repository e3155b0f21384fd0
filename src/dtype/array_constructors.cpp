// Datatypes that select part of a multidimensional array.
#include <span>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "dtype/constructors.hpp"
#include "dtype/type_builder.hpp"
#include "mpi_types.h"

namespace vb::dtype {
namespace {

// Calls `visit(dimension, bytes from one index to the next)`, fastest dimension first. Returns the extent.
template <class Visit>
Count each_dimension(Integers sizes, int order, const Datatype& oldtype, Visit visit) {
  const std::size_t ndims = sizes.size();
  if (ndims == 0) throw_mpi_error(MPI_ERR_ARG, "ndims is 0; an array needs at least one dimension");
  if (order != MPI_ORDER_C && order != MPI_ORDER_FORTRAN)
    throw_mpi_error(MPI_ERR_ARG, "order is {}; use MPI_ORDER_C or MPI_ORDER_FORTRAN", order);
  Count pitch = oldtype.extent;
  for (std::size_t i = 0; i < ndims; ++i) {
    const std::size_t d = order == MPI_ORDER_C ? ndims - 1 - i : i;
    if (sizes[d] < 1)
      throw_mpi_error(MPI_ERR_ARG, "the size of dimension {} is {}; it must be 1 or more", d, sizes[d]);
    // The product is checked first, so no offset inside this dimension overflows.
    visit(d, std::exchange(pitch, product(pitch, sizes[d])));
  }
  return pitch;
}

void check_subarray(std::size_t d, Count size, Count subsize, Count start, Count stride) {
  const __int128_t last = start + __int128_t{subsize} * stride - stride;
  const bool inside = subsize == 0 ? start <= size : start < size && last >= 0 && last < size;
  if (subsize < 0 || start < 0 || !inside) {
    throw_mpi_error(
        MPI_ERR_ARG,
        "dimension {} has size {}, and cannot hold {} items from index {} in steps of {}; keep the subarray "
        "inside the array",
        d, size, subsize, start, stride);
  }
}

Typemap shift(const Typemap& map, Count displacement) {
  Concatenation shifted;
  shifted.add(map, displacement);
  return shifted.finish();
}

// Every distribution is a cyclic one with some block length, which this returns.
Count cyclic_block(std::size_t d, Count gsize, int distrib, int darg, int psize) {
  if (distrib == MPI_DISTRIBUTE_NONE) return gsize;
  if (distrib != MPI_DISTRIBUTE_BLOCK && distrib != MPI_DISTRIBUTE_CYCLIC)
    throw_mpi_error(MPI_ERR_ARG,
                    "the distribution of dimension {} is {}; use MPI_DISTRIBUTE_BLOCK, _CYCLIC or _NONE", d,
                    distrib);
  const Count least = distrib == MPI_DISTRIBUTE_CYCLIC ? 1 : (gsize - 1) / psize + 1;
  if (darg == MPI_DISTRIBUTE_DFLT_DARG) return least;
  if (darg < least) {
    throw_mpi_error(
        MPI_ERR_ARG,
        "blocks of {} cannot distribute dimension {}; use {} or more, or MPI_DISTRIBUTE_DFLT_DARG", darg, d,
        least);
  }
  return darg;
}

Typemap cyclic_blocks_of_process(const Typemap& item, Count pitch, Count gsize, Count block, int psize,
                                 int coordinate) {
  const Count whole_blocks = gsize / block;
  const Count mine = whole_blocks / psize + (coordinate < whole_blocks % psize ? 1 : 0);
  Concatenation blocks;
  if (mine > 0) {
    blocks.add(repeat(repeat(item, block, pitch), mine, mine > 1 ? psize * block * pitch : 0),
               coordinate * block * pitch);
  }
  const Count rest = whole_blocks % psize == coordinate ? gsize % block : 0;
  blocks.add(repeat(item, rest, pitch), whole_blocks * block * pitch);
  return blocks.finish();
}

// The grid of processes is in row-major order, whatever the array's.
std::vector<int> grid_coordinates(int size, int rank, std::span<const int> psizes) {
  if (size < 1) throw_mpi_error(MPI_ERR_ARG, "size is {}; it must be 1 or more", size);
  if (rank < 0 || rank >= size)
    throw_mpi_error(MPI_ERR_RANK, "rank is {}, but size is {}; use 0 to {}", rank, size, size - 1);
  std::vector<int> coordinates;
  int left = size;
  for (const int psize : psizes) {
    if (psize < 1 || left % psize != 0) break;
    left /= psize;
    coordinates.push_back(rank / left % psize);
  }
  if (left != 1 || coordinates.size() != psizes.size())
    throw_mpi_error(MPI_ERR_ARG,
                    "array_of_psizes is no grid of {} processes; use positive numbers with that product",
                    size);
  return coordinates;
}

}  // namespace

Ref<Datatype> make_subarray(Integers sizes, Integers subsizes, Integers starts, int order,
                            Datatype& oldtype) {
  Typemap map = oldtype;
  const Count extent = each_dimension(sizes, order, oldtype, [&](std::size_t d, Count pitch) {
    check_subarray(d, sizes[d], subsizes[d], starts[d], 1);
    map = shift(repeat(map, subsizes[d], pitch), starts[d] * pitch);
  });
  TypeBuilder builder(MPI_COMBINER_SUBARRAY, sizes.wide());
  builder.integers(sizes.size()).counts(sizes, subsizes, starts).integers(order);
  return builder.make(resize(map, 0, extent), oldtype);
}

// This extension is built from standard constructors, so that any tool can decode it.
Ref<Datatype> make_strided_subarray(Integers sizes, Integers subsizes, Integers starts, Integers strides,
                                    int order, Datatype& oldtype) {
  const bool large = sizes.wide();
  Ref<Datatype> type = &oldtype;
  Count first = 0;
  const Count extent = each_dimension(sizes, order, oldtype, [&](std::size_t d, Count pitch) {
    if (strides[d] == 0)
      throw_mpi_error(MPI_ERR_ARG, "the stride of dimension {} is 0; use 1 to take every item", d);
    check_subarray(d, sizes[d], subsizes[d], starts[d], strides[d]);
    first = sum(first, starts[d] * pitch);
    const Count step = subsizes[d] > 1 ? strides[d] * pitch : pitch;
    type = TypeBuilder(MPI_COMBINER_HVECTOR, large)
               .counts(subsizes[d], 1)
               .addresses(step)
               .make(repeat(*type, subsizes[d], step), *type);
  });
  type = TypeBuilder(MPI_COMBINER_HINDEXED_BLOCK, large)
             .counts(1, 1)
             .addresses(first)
             .make(shift(*type, first), *type);
  return make_resized(*type, 0, extent, large);
}

Ref<Datatype> make_darray(int size, int rank, Integers gsizes, std::span<const int> distribs,
                          std::span<const int> dargs, std::span<const int> psizes, int order,
                          Datatype& oldtype) {
  const std::vector<int> coordinates = grid_coordinates(size, rank, psizes);
  Typemap map = oldtype;
  const Count extent = each_dimension(gsizes, order, oldtype, [&](std::size_t d, Count pitch) {
    const Count block = cyclic_block(d, gsizes[d], distribs[d], dargs[d], psizes[d]);
    map = cyclic_blocks_of_process(map, pitch, gsizes[d], block, psizes[d], coordinates[d]);
  });
  TypeBuilder builder(MPI_COMBINER_DARRAY, gsizes.wide());
  builder.integers(size, rank, gsizes.size()).counts(gsizes).integers(distribs, dargs, psizes, order);
  return builder.make(resize(map, 0, extent), oldtype);
}

}  // namespace vb::dtype
