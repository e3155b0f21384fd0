// The arithmetic of the predefined operations.
#pragma once

#include <cstddef>
#include <cstdint>

#include "dtype/datatype.hpp"

namespace vb::coll {

enum class Operation : std::uint8_t {
  sum,
  prod,
  min,
  max,
  band,
  bor,
  bxor,
  land,
  lor,
  lxor,
  minloc,
  maxloc,
  replace,
  no_op,
  user
};

// Both take items of one predefined type, at any alignment and one extent apart, and leave a pair's padding
// alone. The first does inout = in op inout; the second out = left op right, where `out` may be either.
using Kernel = void (*)(const void* in, void* inout, std::size_t count);
using Combiner = void (*)(const void* left, const void* right, void* out, std::size_t count);

struct Kernels {
  Kernel in_place = nullptr;
  Combiner combine = nullptr;
};

// Null if the operation does not fit the type.
Kernels find_kernels(Operation operation, const dtype::Datatype& predefined);

}  // namespace vb::coll
