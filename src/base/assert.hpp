// Checks of the library's own invariants, never of a user's input. The test builds evaluate them
// (-DASSERTIONS=ON); a release only compiles them, and emits no code.
#pragma once

namespace vb {

#ifdef VERBENA_ASSERTIONS
inline constexpr bool assertions_enabled = true;
#else
inline constexpr bool assertions_enabled = false;
#endif

[[noreturn, gnu::cold]] void assertion_failed(const char* condition, const char* file, int line);

}  // namespace vb

#define VB_ASSERT(...)                                 \
  (!::vb::assertions_enabled || (__VA_ARGS__) ? void() \
                                              : ::vb::assertion_failed(#__VA_ARGS__, __FILE__, __LINE__))
