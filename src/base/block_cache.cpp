#include "base/block_cache.hpp"

#include <array>
#include <new>
#include <utility>

namespace vb {
namespace {

constexpr std::size_t step = 128;
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t classes = 0;  // Reuse would hide faults from the sanitizer.
#else
constexpr std::size_t classes = 32;
#endif
constexpr unsigned depth = 128;

struct Stack {
  void* top = nullptr;  // A free block starts with the address of the next.
  unsigned room = 0;

  void* pop() {
    ++room;
    return std::exchange(top, *static_cast<void**>(top));
  }
};
constinit thread_local std::array<Stack, classes> stacks{};

// Opens the thread's lists, and empties and closes them when it ends.
struct Keeper {
  Keeper() {
    for (Stack& stack : stacks) stack.room = depth;
  }
  ~Keeper() {
    for (Stack& stack : stacks) {
      while (stack.top != nullptr) ::operator delete(stack.pop());
      stack.room = 0;
    }
  }
};

}  // namespace

void* allocate_block(std::size_t size) {
  const std::size_t index = size / step;
  if (index >= stacks.size()) return ::operator new(size);
  if (stacks[index].top != nullptr) return stacks[index].pop();
  thread_local const Keeper keeper;
  return ::operator new((index + 1) * step);
}

void free_block(void* block, std::size_t size) {
  const std::size_t index = size / step;
  if (index >= stacks.size() || stacks[index].room == 0) return ::operator delete(block);
  --stacks[index].room;
  *static_cast<void**>(block) = std::exchange(stacks[index].top, block);
}

}  // namespace vb
