#include "dtype/typemap.hpp"

#include "base/error.hpp"
#include "mpi_types.h"

namespace vb::dtype {
namespace {

[[noreturn]] void too_large() {
  throw_mpi_error(
      MPI_ERR_VALUE_TOO_LARGE,
      "the datatype's size, extent or bounds would not fit in 64 bits; check its counts, strides and "
      "displacements");
}

Count difference(Count a, Count b) {
  Count result = 0;
  if (__builtin_sub_overflow(a, b, &result)) too_large();
  return result;
}

// Widens bounds to those of a second copy `distance` away.
void stretch(Count& lb, Count& extent, Count distance) {
  lb = sum(lb, std::min<Count>(distance, 0));
  extent = distance < 0 ? difference(extent, distance) : sum(extent, distance);
}

// Widens bounds to cover others too, or replaces them if they are not `set` yet.
void cover(Count& lb, Count& extent, bool set, Count other_lb, Count other_extent) {
  const Count other_ub = sum(other_lb, other_extent);
  const Count ub = set ? std::max(lb + extent, other_ub) : other_ub;
  lb = set ? std::min(lb, other_lb) : other_lb;
  extent = difference(ub, lb);
}

// Without its marker, a bound is the data's, and the extent is padded to the data's strictest alignment. The
// other bound's marker counts as data of no size.
Typemap with_derived_fields(Typemap map) {
  if (!map.lb_marked || !map.ub_marked) {
    Count lb = map.true_lb, extent = map.true_extent;
    const Count marker = map.lb_marked ? map.lb : sum(map.lb, map.extent);
    if (map.lb_marked || map.ub_marked) cover(lb, extent, map.size > 0, marker, 0);
    const Count ub = map.ub_marked ? marker : sum(lb, extent);
    if (!map.lb_marked) map.lb = lb;
    map.extent = difference(ub, map.lb);
    if (!map.ub_marked) map.extent = sum(map.extent, -map.extent & (map.alignment - 1));
  }
  sum(map.lb, map.extent);
  sum(map.true_lb, map.true_extent);
  map.dense = map.layout.runs <= 1;
  map.contiguous = map.dense && map.size == map.extent;
  return map;
}

}  // namespace

Count sum(Count a, Count b) {
  Count result = 0;
  if (__builtin_add_overflow(a, b, &result)) too_large();
  return result;
}

Count product(Count a, Count b) {
  Count result = 0;
  if (__builtin_mul_overflow(a, b, &result)) too_large();
  return result;
}

Typemap repeat(const Typemap& item, Count count, Count stride) {
  if (count == 0) return {.basic = item.basic};
  Typemap map = item;
  const Count distance = product(count - 1, stride);
  map.size = product(count, item.size);
  map.elements *= count;
  map.external_size *= count;
  if (map.lb_marked || map.ub_marked) stretch(map.lb, map.extent, distance);
  if (map.size > 0) stretch(map.true_lb, map.true_extent, distance);
  map.layout = repeat(item.layout, count, stride);
  return with_derived_fields(std::move(map));
}

Typemap resize(Typemap map, Count lb, Count extent) {
  map.lb_marked = map.ub_marked = true;
  map.lb = lb;
  map.extent = extent;
  return with_derived_fields(std::move(map));
}

void Concatenation::add(const Typemap& part, Count displacement) {
  if (part.lb_marked || part.ub_marked) {
    const Count lb = sum(part.lb, displacement), ub = sum(lb, part.extent);
    Count whole_ub = whole_.lb + whole_.extent;
    if (part.lb_marked) whole_.lb = whole_.lb_marked ? std::min(whole_.lb, lb) : lb;
    if (part.ub_marked) whole_ub = whole_.ub_marked ? std::max(whole_ub, ub) : ub;
    whole_.extent = difference(whole_ub, whole_.lb);
    whole_.lb_marked |= part.lb_marked;
    whole_.ub_marked |= part.ub_marked;
  }
  if (whole_.size == 0) whole_.basic = part.basic;
  if (part.size == 0) return;
  if (whole_.basic != part.basic) whole_.basic = nullptr;
  cover(whole_.true_lb, whole_.true_extent, whole_.size > 0, sum(part.true_lb, displacement),
        part.true_extent);
  whole_.size = sum(whole_.size, part.size);
  whole_.elements += part.elements;
  whole_.external_size += part.external_size;
  whole_.alignment = std::max(whole_.alignment, part.alignment);
  parts_.push_back({part.origin + displacement, part.layout});
}

Typemap Concatenation::finish() {
  if (!parts_.empty()) whole_.origin = parts_[0].offset;
  whole_.layout = concatenate(std::move(parts_));
  return with_derived_fields(std::move(whole_));
}

}  // namespace vb::dtype
