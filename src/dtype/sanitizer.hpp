// base/sanitizer.hpp for data that has a datatype.
#pragma once

#include "base/sanitizer.hpp"
#include "dtype/buffer.hpp"

namespace vb::dtype {

// The holes of the datatype need not be writable.
inline void check_writable(const Buffer& data) {
  if (data.kind != nullptr) return;
  for_each_run(data,
               [](std::size_t /*position*/, iovec run) { vb::check_writable(run.iov_base, run.iov_len); });
}

}  // namespace vb::dtype
