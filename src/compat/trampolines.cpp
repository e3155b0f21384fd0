// Some callbacks have no argument for our state, so each distinct function is given one of a fixed set of
// trampolines, for good.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "compat/layer.hpp"

namespace vb::compat {
namespace {

constexpr std::size_t most_callbacks = 1024;
using Word = std::uintptr_t;

constinit std::mutex mutex;
constinit std::array<std::pair<Callback, Callback>, most_callbacks> targets{};

[[gnu::noinline]] int forward(Word a, Word b, Word c, Word d, Word e, Word f, std::size_t index) {
  const auto [adapter, function] = targets[index];
  return reinterpret_cast<int (*)(Callback, Word, Word, Word, Word, Word, Word)>(adapter)(function, a, b, c,
                                                                                          d, e, f);
}

template <std::size_t index>
int trampoline_at(Word a, Word b, Word c, Word d, Word e, Word f) {
  return forward(a, b, c, d, e, f, index);
}

constexpr auto trampolines = []<std::size_t... index>(std::index_sequence<index...>) {
  return std::array<decltype(&trampoline_at<0>), most_callbacks>{trampoline_at<index>...};
}
(std::make_index_sequence<most_callbacks>());

}  // namespace

Callback trampoline(Callback adapter, Callback function) {
  const std::lock_guard lock(mutex);
  for (std::size_t index = 0; index < most_callbacks; ++index) {
    if (targets[index].first == nullptr) targets[index] = {adapter, function};
    if (targets[index] == std::pair(adapter, function)) return reinterpret_cast<Callback>(trampolines[index]);
  }
  std::fprintf(stderr,
               "verbena: the program has given MPI %zu different callbacks, which is the limit; "
               "build it with Verbena's mpicc\n",
               most_callbacks);
  std::abort();
}

}  // namespace vb::compat
