// AddressSanitizer, if the program was built with it. It checks no store of this library's, of another
// process's or of an adapter's, so the library shows it the memory that those write.
#pragma once

#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void* __asan_region_is_poisoned(void* start, std::size_t size);
[[gnu::weak, gnu::visibility("default")]] void __asan_storeN(void* start, std::size_t size);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace vb {

#ifdef __SANITIZE_ADDRESS__
// The library's own stores are checked in this build, whose tests must take the usual paths.
inline bool has_address_sanitizer() { return false; }
#else
inline bool has_address_sanitizer() { return __asan_region_is_poisoned != nullptr; }
#endif

// Needs the sanitizer, which reports and ends the process if the program may not write these bytes.
inline void check_writable(void* start, std::size_t size) {
  // It takes the kind of the error from the first byte of a store.
  if (auto* bad = static_cast<std::byte*>(__asan_region_is_poisoned(start, size)))
    __asan_storeN(bad, static_cast<std::byte*>(start) + size - bad);
}

}  // namespace vb
