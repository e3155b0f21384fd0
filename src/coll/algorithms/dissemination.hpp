// Dissemination: in round k each rank sends all that it has learnt to the rank 2^k further round the ring.
// It takes log p rounds, for any p. Unless p is a power of two some contributions arrive twice, so it suits
// only barriers and idempotent operations.
#pragma once

#include <cstddef>
#include <type_traits>

#include "coll/team.hpp"

namespace vb::coll {

// Leaves in `value` the combination of all ranks' values. `T::combine` must give the same result in any order
// and with any repeats. If T is an empty class, the messages are empty.
template <class T>
Task allreduce_dissemination(Team team, T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  const auto bytes_in = [](const T& item) {
    return std::is_empty_v<T> ? Buffer{} : Buffer::raw(&item, sizeof item);
  };
  Exchange exchange(team);
  for (int distance = 1; distance < team.size; distance = team.doubled(distance)) {
    std::remove_const_t<T> other{};
    exchange.send(team.neighbour(distance), bytes_in(value));
    exchange.receive(team.neighbour(-distance), bytes_in(other));
    co_await exchange;
    value.combine(other);
  }
}

}  // namespace vb::coll
