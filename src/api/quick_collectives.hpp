// Blocking collectives of a named type with little or no data, on a communicator that has shared memory. Each
// function does the whole call and returns true, or leaves it, and every doubtful argument, to the checks.
#pragma once

#include "api/collective.hpp"
#include "coll/algorithms.hpp"
#include "coll/shm/short_calls.hpp"

namespace vb::api::quick {

// `run(state, size)` does a call whose blocks have that size.
[[gnu::always_inline]] inline bool collective(comm::Comm& comm, Form form, Count count, MPI_Datatype datatype,
                                              auto run) {
  coll::State* const state = form.blocks() ? coll::state_for_short_calls(comm) : nullptr;
  if (state == nullptr || dtype::plain(datatype).size == 0) return false;
  const std::size_t size = plain_bytes(count, datatype);
  return size <= coll::ShmCollSegment::most_short && run(*state, size);
}

// Whether these are two buffers that need no check. An empty one may be null.
[[gnu::always_inline]] inline bool are_plain(const void* send, const void* receive, std::size_t size) {
  return size == 0 ? send != MPI_IN_PLACE && receive != MPI_IN_PLACE
                   : is_memory(send) && is_memory(receive) && send != receive;
}

[[gnu::always_inline]] inline bool bcast(void* buffer, Count count, MPI_Datatype datatype, int root,
                                         comm::Comm& comm, Form form) {
  return collective(comm, form, count, datatype, [&](coll::State& state, std::size_t size) {
    return is_memory(buffer) &&
           (size == 0 ? state.skip_empty_call(comm) : coll::short_bcast(comm, buffer, size, root));
  });
}

// The arguments of a gather, a scatter or an alltoall.
struct TwoSides {
  const void* send;
  Count send_count;
  MPI_Datatype send_type;
  void* receive;
  Count receive_count;
  MPI_Datatype receive_type;

  // For a rank that uses both sides.
  [[gnu::always_inline]] bool both(comm::Comm& comm, Form form, auto run) const {
    if (send_count != receive_count || send_type != receive_type) return false;
    return collective(comm, form, send_count, send_type, [&](coll::State& state, std::size_t size) {
      // The general path refuses a rank's own block as its other buffer.
      const std::uint64_t own = size * comm.rank, apart = address_of(send) - address_of(receive);
      if (!are_plain(send, receive, size) || (size != 0 && (apart == own || -apart == own))) return false;
      return size == 0 ? state.skip_empty_call(comm) : run(size);
    });
  }
  [[gnu::always_inline]] bool gather(int root, comm::Comm& comm, Form form) const {
    const auto run = [&](std::size_t size) { return coll::short_gather(comm, send, receive, size, root); };
    if (root == coll::all_ranks || root == comm.rank) return both(comm, form, run);
    return collective(comm, form, send_count, send_type, [&](coll::State&, std::size_t size) {
      return size != 0 && is_memory(send) && run(size);
    });
  }
  [[gnu::always_inline]] bool scatter(int root, comm::Comm& comm, Form form) const {
    const auto run = [&](std::size_t size) { return coll::short_scatter(comm, send, receive, size, root); };
    if (root == comm.rank) return both(comm, form, run);
    return collective(comm, form, receive_count, receive_type, [&](coll::State&, std::size_t size) {
      return size != 0 && is_memory(receive) && run(size);
    });
  }
  [[gnu::always_inline]] bool alltoall(comm::Comm& comm, Form form) const {
    return both(comm, form,
                [&](std::size_t size) { return coll::short_alltoall(comm, send, receive, size); });
  }
};

// `run(job)` does the call, and with `takes_pairs` leaves the padding of a pair alone. A rank that gets no
// result passes false for `receives`. It throws if the operation does not fit the type.
[[gnu::always_inline]] inline bool reduction(const void* send, void* receive, Count count,
                                             const dtype::Datatype& type, const coll::Op& op, bool receives,
                                             bool takes_pairs, comm::Comm& comm, Form form, auto run) {
  coll::State* const state = form.blocks() ? coll::state_for_short_calls(comm) : nullptr;
  if (state == nullptr || !type.predefined() || (!type.contiguous && !takes_pairs) ||
      op.operation == coll::Operation::user ||
      static_cast<std::uint64_t>(count) > coll::ShmCollSegment::most_short) {
    return false;
  }
  const auto size = static_cast<std::size_t>(count * type.extent);
  const bool in_place = receives && send == MPI_IN_PLACE;
  if (!(in_place ? is_memory(receive) : receives ? are_plain(send, receive, size) : is_memory(send)))
    return false;
  if (size == 0) return op.kernel(type) != nullptr && op.commutative && state->skip_empty_call(comm);
  const coll::Reducer reducer(op, type);
  return run(coll::Reduction{&reducer, static_cast<const std::byte*>(in_place ? receive : send),
                             static_cast<std::byte*>(receive), size});
}

}  // namespace vb::api::quick
