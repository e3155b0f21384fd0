#include "base/block_cache.hpp"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <atomic>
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
// Blocks and bytes. So a thread keeps 1.4 MiB at most.
constexpr std::size_t most_in_a_class = 128, most_bytes_in_a_class = 48 << 10;

struct Stack {
  void* top = nullptr;  // A free block starts with the address of the next.
  unsigned room = 0;

  void* pop() {
    ++room;
    return std::exchange(top, *static_cast<void**>(top));
  }
};
constinit thread_local std::array<Stack, classes> stacks{};

// A burst of requests takes many small blocks from malloc, and glibc keeps them once they are freed, unless
// they lie at the top of its heap. So the heap is trimmed whenever seven eighths of a burst have been freed.
constexpr std::size_t least_burst = 16 << 20;
constinit std::atomic<std::size_t> heap_bytes{0}, trim_below{0};

void* take_from_heap(std::size_t index) {
  void* block = ::operator new((index + 1) * step);
  const std::size_t held = heap_bytes += (index + 1) * step;
  if (held > least_burst && held / 8 > trim_below) trim_below = held / 8;
  return block;
}

void return_to_heap(void* block, std::size_t index) {
  ::operator delete(block);
  const std::size_t held = heap_bytes -= (index + 1) * step;
  if (held >= trim_below) return;
  trim_below = held > least_burst / 16 ? held / 8 : 0;
  malloc_trim(0);
}

// Enables a thread's free lists, and returns their blocks to the heap when the thread ends.
struct FreeListOwner {
  FreeListOwner() {
    for (std::size_t i = 0; i < stacks.size(); ++i)
      stacks[i].room = std::min(most_in_a_class, most_bytes_in_a_class / ((i + 1) * step));
  }
  ~FreeListOwner() {
    for (Stack& stack : stacks) {
      while (stack.top != nullptr) return_to_heap(stack.pop(), &stack - stacks.data());
      stack.room = 0;
    }
  }
};

}  // namespace

void* allocate_block(std::size_t size) {
  const std::size_t index = size / step;
  if (index >= stacks.size()) return ::operator new(size);
  if (stacks[index].top != nullptr) return stacks[index].pop();
  thread_local const FreeListOwner owner;
  return take_from_heap(index);
}

void free_block(void* block, std::size_t size) {
  const std::size_t index = size / step;
  if (index >= stacks.size()) return ::operator delete(block);
  if (stacks[index].room == 0) return return_to_heap(block, index);
  --stacks[index].room;
  *static_cast<void**>(block) = std::exchange(stacks[index].top, block);
}

}  // namespace vb
