// The arguments of the call that a thread is in, for the report of a stuck job.
#pragma once

#include "base/object.hpp"
#include "mpi_types.h"

namespace vb::runtime {

class Awaiting {
 public:
  explicit Awaiting(Object& scope, const char* role = nullptr, int peer = 0, int tag = MPI_UNDEFINED)
      : scope(scope), role(role), peer(peer), tag(tag), outer_(std::exchange(current, this)) {}
  Awaiting(const Awaiting&) = delete;
  Awaiting& operator=(const Awaiting&) = delete;
  ~Awaiting() { current = outer_; }

  static inline constinit thread_local const Awaiting* current = nullptr;

  Object& scope;
  const char* const role;  // The name of the argument `peer`; null if the call has none.
  const int peer, tag;

 private:
  const Awaiting* outer_;
};

}  // namespace vb::runtime
