// Memory whose lifetime the library knows: the blocks of MPI_Alloc_mem and the buffers of persistent
// requests. The registration cache can keep it without userfaultfd.
#pragma once

#include <atomic>
#include <memory>

#include "memory/map.hpp"

namespace vb::memory {

struct LongLived {
  enum class Kind : std::uint8_t {
    allocation,  // The library frees it, so it stays mapped until its declaration ends.
    request,     // The program may replace its pages between two starts.
  };
  // The declaration lasts until the last owner of this handle lets go of it.
  using Declaration = std::shared_ptr<const void>;

  // `layout` is that of Netmod::register_memory. Any thread may call these two.
  static Declaration declare(Kind kind, const void* address, std::size_t length, std::uint64_t layout = 0);
  // What holds these bytes, or null. An allocation is preferred, and serves every layout. With `any_layout`,
  // so does a request.
  static std::shared_ptr<LongLived> find(Pages bytes, std::uint64_t layout, bool any_layout = false);

  const Kind kind;
  const Pages bytes;
  const std::uint64_t layout;
  std::atomic<bool> live{true};     // False once the declaration has ended.
  std::atomic<bool> cached{false};  // A cache sets it before it reads `live` to add an entry.
};

}  // namespace vb::memory
