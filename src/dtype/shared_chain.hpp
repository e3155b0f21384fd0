// Shared objects that own others of their kind, to a depth that the user chooses.
#pragma once

#include <memory>
#include <utility>

namespace vb::dtype {

// Like std::make_shared, except that freeing a chain of these takes no more stack than freeing one. An object
// that loses its last owner while another is being destroyed waits in a list for its turn.
template <class T>
std::shared_ptr<T> make_shared_chain(T value) {
  struct Link : T {
    Link* next = nullptr;
  };
  const auto destroy = [](Link* link) {
    static constinit thread_local Link* waiting = nullptr;
    static constinit thread_local bool destroying = false;
    link->next = std::exchange(waiting, link);
    if (std::exchange(destroying, true)) return;
    while (waiting != nullptr) delete std::exchange(waiting, waiting->next);
    destroying = false;
  };
  return std::shared_ptr<Link>(new Link{std::move(value)}, destroy);
}

}  // namespace vb::dtype
