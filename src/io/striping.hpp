// How a parallel file system spreads a file over its servers. The numbers and layouts for Lustre are those of
// its lustre_user.h, which few build machines have.
#pragma once

#include <string>

#include "base/object.hpp"

namespace vb::io {

// 0 stands for what is unknown, or is left to the file system.
struct Striping {
  Count unit = 0;    // The bytes of a stripe.
  Count factor = 0;  // How many servers take the stripes in turn. -1 asks for all.
  bool operator==(const Striping&) const = default;
};

inline constexpr std::uint32_t lustre_magic = 0x0bd00bd0, gpfs_magic = 0x47504653;
inline constexpr Count lustre_least_unit = 64 << 10, lustre_most_factor = 2000;

// For a layout that changes along the file, it is that of the last part, which holds most of a large file.
Striping lustre_striping(int file);
// Creates an empty file with that layout, and returns false if it could not create it. If Lustre refuses the
// layout, the file gets the default one when it is next opened.
bool create_on_lustre(const std::string& path, unsigned permissions, Striping striping);

}  // namespace vb::io
