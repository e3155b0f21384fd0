// What the standard derives from a type map, and the three operations that every constructor is made of.
#pragma once

#include <vector>

#include "dtype/layout.hpp"

namespace vb::dtype {

class Datatype;

struct Typemap {
  Count size = 0;
  Count lb = 0, extent = 0;
  Count true_lb = 0, true_extent = 0;
  bool dense = true;       // One item is a single run of bytes, in order, at true_lb.
  bool contiguous = true;  // So is any number of items.
  // Whether a marker sets the bound, and not the data. Resizing places both, and MPI_LB or MPI_UB one.
  bool lb_marked = false, ub_marked = false;
  // The one predefined type that this is made of, or null if there are several. A predefined type is made of
  // itself, except that one from MPI_Type_create_f90_* is made of its named equivalent.
  const Datatype* basic = nullptr;

  Count alignment = 1;
  Count elements = 0;
  Count external_size = 0;  // In external32, where no element is larger than in memory.
  Count origin = 0;         // The displacement of the stream's first byte.
  Layout layout;
};

// These, and everything below, throw if a result does not fit a Count.
Count sum(Count a, Count b);
Count product(Count a, Count b);

Typemap repeat(const Typemap& item, Count count, Count stride);
inline Typemap consecutive(const Typemap& item, Count count) { return repeat(item, count, item.extent); }
Typemap resize(Typemap map, Count lb, Count extent);

class Concatenation {
 public:
  void add(const Typemap& part, Count displacement);
  Typemap finish();

 private:
  Typemap whole_;
  std::vector<PlacedLayout> parts_;
};

}  // namespace vb::dtype
