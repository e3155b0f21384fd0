// Highway compiles this file once for each instruction set. Only its headers are used: its shared library,
// which would choose among them, spends 6 ms calibrating a timer in every process that loads it.
#include "coll/vectors.hpp"

// Reductions are bound by memory, so AVX-512 would add build time and nothing else.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3 | HWY_AVX3_DL)
#if !defined(__x86_64__)
#define HWY_COMPILE_ONLY_STATIC
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "coll/vectors.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace vb::coll::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// These must round, and treat NaN and -0, just as kernels.cpp does: where vectors end is not part of a
// result.
template <Operation operation, class V>
HWY_INLINE V apply(V a, V b) {
  if constexpr (operation == Operation::sum) return hn::Add(a, b);
  if constexpr (operation == Operation::prod) return hn::Mul(a, b);
  if constexpr (operation == Operation::min) return hn::IfThenElse(hn::Lt(a, b), a, b);
  if constexpr (operation == Operation::max) return hn::IfThenElse(hn::Gt(a, b), a, b);
  if constexpr (operation == Operation::band) return hn::And(a, b);
  if constexpr (operation == Operation::bor) return hn::Or(a, b);
  if constexpr (operation == Operation::bxor) return hn::Xor(a, b);
}

template <Operation operation, class T>
std::size_t combine(const T* left, const T* right, T* out, std::size_t count) {
  const hn::ScalableTag<T> tag;
  const std::size_t lanes = hn::Lanes(tag);
  std::size_t done = 0;
  for (; done + 2 * lanes <= count; done += 2 * lanes) {
    const std::size_t next = done + lanes;
    const auto first = apply<operation>(hn::LoadU(tag, left + done), hn::LoadU(tag, right + done));
    const auto second = apply<operation>(hn::LoadU(tag, left + next), hn::LoadU(tag, right + next));
    hn::StoreU(first, tag, out + done);
    hn::StoreU(second, tag, out + next);
  }
  return done;
}

}  // namespace vb::coll::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace vb::coll {

template <Operation operation, class T>
std::size_t combine_vectors(const void* left, const void* right, void* out, std::size_t count) {
  auto* chosen = &HWY_STATIC_DISPATCH(combine)<operation, T>;
#if HWY_TARGETS & HWY_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
    chosen = &N_AVX2::combine<operation, T>;
#endif
  return chosen(static_cast<const T*>(left), static_cast<const T*>(right), static_cast<T*>(out), count);
}

#define VB_VECTORS(operation, T) \
  template std::size_t combine_vectors<Operation::operation, T>(const void*, const void*, void*, std::size_t);
#define VB_REAL(T) VB_VECTORS(sum, T) VB_VECTORS(prod, T) VB_VECTORS(min, T) VB_VECTORS(max, T)
// Only a comparison cares about the sign.
#define VB_INTEGER(S, U) \
  VB_VECTORS(min, S)     \
  VB_VECTORS(max, S)     \
  VB_VECTORS(min, U)     \
  VB_VECTORS(max, U) VB_VECTORS(sum, U) VB_VECTORS(band, U) VB_VECTORS(bor, U) VB_VECTORS(bxor, U)
VB_REAL(float)
VB_REAL(double)
VB_INTEGER(std::int8_t, std::uint8_t)
VB_INTEGER(std::int16_t, std::uint16_t)
VB_INTEGER(std::int32_t, std::uint32_t)
VB_INTEGER(std::int64_t, std::uint64_t)
VB_VECTORS(prod, std::uint16_t)
VB_VECTORS(prod, std::uint32_t)

}  // namespace vb::coll
#endif
