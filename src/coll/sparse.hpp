// An exchange in which receivers know neither their senders nor the sizes. It takes time and memory for the
// messages and one barrier, and nothing for each rank of the communicator.
#pragma once

#include <functional>

#include "coll/team.hpp"

namespace vb::coll {

struct SparseExchange {
  struct Message {
    int destination;
    Data data;
  };
  Array<Message> messages;
  // Says where a message goes, which must have room for it. It runs inside a poll. If it throws, that message
  // is dropped and the exchange ends with the first such error.
  std::function<Buffer(int source, std::size_t size)> place;
};

Task run(Call& call, const SparseExchange& exchange);

}  // namespace vb::coll
