// The communication of one collective call on a file. The call is written as blocking steps. For a
// nonblocking call a worker thread takes them, and their messages go by the service channel, so that they
// advance while the application computes.
#pragma once

#include <array>
#include <exception>

#include "coll/op.hpp"
#include "coll/team.hpp"
#include "comm/comm.hpp"

namespace vb::io {

class Collective {
 public:
  // Takes the call's place in the communicator's order, so it runs on the application's thread.
  Collective(comm::Comm& comm, bool in_background);

  void run(runtime::Task task) const;
  // The results replace `values`.
  void reduce(std::span<Count> values, coll::Operation operation);
  // Each rank passes its own failure or null. If any has one, all throw.
  void agree(const std::exception_ptr& failure);

  // Successive steps reuse these tags. A sparse exchange takes messages from anyone, so two that follow
  // each other with no reduction in between need different ones.
  coll::Call control, within_nodes, between_nodes;

 private:
  bool in_background_;
};

}  // namespace vb::io
