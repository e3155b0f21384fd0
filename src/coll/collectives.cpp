#include "coll/collectives.hpp"

#include "coll/launch.hpp"

namespace vb::coll {
namespace {

template <class Arguments>
Task task_for(comm::Comm& comm, Arguments arguments) {
  return perform(State::of(comm).begin(comm, Form::nonblocking), std::move(arguments));
}

}  // namespace

Task barrier(comm::Comm& comm) { return task_for(comm, Barrier{}); }

Task bcast(comm::Comm& comm, void* data, std::size_t size, int root) {
  return task_for(comm, Bcast{Buffer::raw(data, size), root});
}

Task allgather(comm::Comm& comm, const void* mine, void* all, std::size_t size) {
  return task_for(comm,
                  Allgather{Buffer::raw(mine, size), {Buffer::raw(all, size * comm.peers->size()), size}});
}

Task allreduce(comm::Comm& comm, std::span<std::int64_t> values, Operation operation) {
  const Buffer data = Buffer::raw(values.data(), values.size_bytes());
  return task_for(comm, Allreduce{{Op::of(operation), dtype::predefined(MPI_INT64_T)}, data, data});
}

}  // namespace vb::coll
