// Dissemination: in round k each rank sends all that it has learnt to the rank 2^k further round the ring.
// It takes log p rounds, for any p. Unless p is a power of two some contributions arrive twice, so it suits
// only idempotent operations.
#pragma once

#include <cstddef>
#include <type_traits>

#include "coll/team.hpp"

namespace vb::coll {

// Leaves in `value` the combination of all ranks' values. `T::combine` must give the same result in any order
// and with any repeats.
template <class T>
Task allreduce_dissemination(Team team, T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  Exchange exchange(team);
  for (int distance = 1; distance < team.size; distance = team.doubled(distance)) {
    T other{};
    exchange.send(team.neighbour(distance), Buffer::raw(&value, sizeof value));
    exchange.receive(team.neighbour(-distance), Buffer::raw(&other, sizeof other));
    co_await exchange;
    value.combine(other);
  }
}

}  // namespace vb::coll
