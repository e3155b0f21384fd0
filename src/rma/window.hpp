// A window as the user sees it: memory, attributes and hints.
#pragma once

#include <optional>

#include "comm/comm.hpp"

namespace vb::rma {

class Window : public comm::ErrorScope {
 public:
  static constexpr Kind object_kind = Kind::win;
  Window() : ErrorScope(object_kind) {}

  // What MPI_Win_get_attr gives C for MPI_WIN_BASE and its kin; nothing for any other key.
  std::optional<void*> predefined_attribute(int keyval);
};

}  // namespace vb::rma
