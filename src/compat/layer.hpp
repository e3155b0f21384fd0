// What the two halves of a layer share. One half is compiled with the standard ABI's types and the other
// with the foreign library's, so this header uses neither.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

namespace vb::compat {

// These take the foreign library's values.
bool is_root(int root, std::intptr_t comm);
// How many ranks a collective receives from and sends to.
std::pair<int, int> peers(std::intptr_t comm, bool neighbours);

// Fails the call of an extension that Verbena lacks. Programs may bind symbols at load time, so each must
// exist.
int lacking(const char* name);

using Callback = void (*)();

// A function that calls `adapter` with `function` and then its own arguments, of which none may be a floating
// point number and no more than six are passed on.
Callback trampoline(Callback adapter, Callback function);

template <class Function, auto adapter>
std::remove_pointer_t<Function>* adapted(Callback function) {
  return reinterpret_cast<std::remove_pointer_t<Function>*>(
      function != nullptr ? trampoline(reinterpret_cast<Callback>(adapter), function) : nullptr);
}

}  // namespace vb::compat
