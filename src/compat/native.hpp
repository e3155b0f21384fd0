// Verbena's own procedures. A layer cannot call them by their names, since it has the same.
#pragma once

#include <dlfcn.h>

#include "mpi_types.h"

struct MPIX_Iov;
#include "entries/extension_callbacks.inc"

namespace vb::compat {

inline void* const standard_library = dlopen("libmpi_abi.so.1", RTLD_NOW | RTLD_NOLOAD);

struct Symbol {
  const char* name;
  template <class Function>
  operator Function*() const {  // NOLINT(google-explicit-constructor)
    return reinterpret_cast<Function*>(dlsym(standard_library, name));
  }
};

inline const struct Native {
#include "native.inc"
} native{};

}  // namespace vb::compat
