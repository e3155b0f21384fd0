// Redirects calls of the C library's functions, by rewriting the global offset tables of the program and its
// libraries. Unlike a definition of the same name, this works however the MPI library was loaded, and leaves
// a process alone until it is needed.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

namespace vb::memory {

struct Redirection {
  const char* name;
  void* original;  // What the dynamic linker finds for the name.
  void* replacement;
};

// Covers the objects that are loaded now, and costs little if none has come since the last call with this
// `loads_covered`. An entry that another tool has rewritten stays as it is.
void redirect_imports(std::span<const Redirection> redirections, std::atomic<std::uint64_t>& loads_covered);

}  // namespace vb::memory
