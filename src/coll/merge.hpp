// A reduction whose operands differ in size, and change it. It goes up the binomial tree of tree.hpp, with
// lower ranks on the left. It blocks, and calls the merge function outside the library's locks.
#pragma once

#include <cstdlib>
#include <functional>
#include <memory>

#include "base/bytes.hpp"
#include "comm/comm.hpp"

namespace vb::coll {

// Bytes from malloc, so that they can pass to and from a user's function.
struct Merged {
  struct Free {
    void operator()(std::byte* block) const { std::free(block); }
  };
  Bytes bytes() const { return {data.get(), size}; }

  std::unique_ptr<std::byte, Free> data;
  std::size_t size = 0;
};

// `merge` may throw an Error. The ranks still finish their messages, and then that rank and those that wanted
// the result throw. The root may be `all_ranks`. Any other rank gets nothing.
Merged reduce_by_merging(comm::Comm& comm, Bytes own, int root,
                         const std::function<Merged(Bytes left, Bytes right)>& merge);

}  // namespace vb::coll
