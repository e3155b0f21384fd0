// Blocking collectives of a named type with little or no data, on a communicator that has shared memory. Each
// function does the whole call and returns true, or leaves it, and every doubtful argument, to the checks. It
// throws only what the ranks find out together, such as that their sizes differ.
#pragma once

#include "api/collective.hpp"
#include "coll/algorithms.hpp"
#include "coll/shm/short_calls.hpp"

namespace vb::api::quick {

// A call's communicator, if it may take the quick path.
class ShortCall {
 public:
  [[gnu::always_inline]] explicit ShortCall(MPI_Comm handle)
      : comm(find<comm::Comm>(address_of(handle))),
        state_(comm != nullptr ? coll::state_for_short_calls(*comm) : nullptr) {}
  [[gnu::always_inline]] ShortCall(MPI_Comm handle, int root) : ShortCall(handle) {
    this->root = root;
    if (state_ != nullptr && !is_peer(root, *comm)) state_ = nullptr;
  }
  explicit operator bool() const { return state_ != nullptr; }
  bool is_root() const { return root == coll::all_ranks || root == comm->rank; }

  // `run()` does a call whose blocks have that size, unless it is 0.
  [[gnu::always_inline]] bool with_size(std::size_t size, auto run) const {
    if (size == 0) return state_->skip_empty_call(*comm);
    if (size > coll::ShmCollSegment::most_short) return false;
    const runtime::Awaiting awaiting(*comm, root != coll::all_ranks ? "root" : nullptr, root);
    return run();
  }

  comm::Comm* const comm;
  int root = coll::all_ranks;

 private:
  coll::State* state_;
};

[[gnu::always_inline]] inline bool needs_no_check(const void* buffer, Count count) {
  return is_memory(buffer) || (buffer == nullptr && count == 0);
}

// The buffers that a rank uses. `run(size)` does the call.
[[gnu::always_inline]] inline bool one_side(const ShortCall& call, const void* data, auto count,
                                            MPI_Datatype type, auto run) {
  const std::size_t size = plain_bytes(count, type);
  return dtype::plain(type).size != 0 && needs_no_check(data, count) &&
         call.with_size(size, [&] { return run(size); });
}
[[gnu::always_inline]] inline bool two_sides(const ShortCall& call, const void* send, auto send_count,
                                             MPI_Datatype send_type, void* receive, auto receive_count,
                                             MPI_Datatype receive_type, auto run) {
  return send_count == receive_count && send_type == receive_type && needs_no_check(receive, receive_count) &&
         one_side(call, send, send_count, send_type, [&](std::size_t size) {
           // The checks refuse one buffer for both, and a rank's own block as its other buffer.
           const std::uint64_t own = size * call.comm->rank, apart = address_of(send) - address_of(receive);
           return apart != 0 && apart != own && -apart != own && run(size);
         });
}

[[gnu::always_inline]] inline bool barrier(MPI_Comm comm) {
  const ShortCall call(comm);
  return call && call.with_size(1, [&] { return coll::short_barrier(*call.comm); });
}

[[gnu::always_inline]] inline bool bcast(void* buffer, auto count, MPI_Datatype type, int root,
                                         MPI_Comm comm) {
  const ShortCall call(comm, root);
  return call && one_side(call, buffer, count, type, [&](std::size_t size) {
           return coll::short_bcast(*call.comm, buffer, size, root);
         });
}

[[gnu::always_inline]] inline bool gather_to(const ShortCall& call, const void* send, auto send_count,
                                             MPI_Datatype send_type, void* receive, auto receive_count,
                                             MPI_Datatype receive_type) {
  const auto run = [&](std::size_t size) {
    return coll::short_gather(*call.comm, send, receive, size, call.root);
  };
  return call && (call.is_root() ? two_sides(call, send, send_count, send_type, receive, receive_count,
                                             receive_type, run)
                                 : one_side(call, send, send_count, send_type, run));
}

[[gnu::always_inline]] inline bool gather(const void* send, auto send_count, MPI_Datatype send_type,
                                          void* receive, auto receive_count, MPI_Datatype receive_type,
                                          int root, MPI_Comm comm) {
  return gather_to({comm, root}, send, send_count, send_type, receive, receive_count, receive_type);
}

[[gnu::always_inline]] inline bool allgather(const void* send, auto send_count, MPI_Datatype send_type,
                                             void* receive, auto receive_count, MPI_Datatype receive_type,
                                             MPI_Comm comm) {
  return gather_to(ShortCall(comm), send, send_count, send_type, receive, receive_count, receive_type);
}

[[gnu::always_inline]] inline bool scatter(const void* send, auto send_count, MPI_Datatype send_type,
                                           void* receive, auto receive_count, MPI_Datatype receive_type,
                                           int root, MPI_Comm comm) {
  const ShortCall call(comm, root);
  const auto run = [&](std::size_t size) {
    return coll::short_scatter(*call.comm, send, receive, size, root);
  };
  return call && (call.is_root() ? two_sides(call, send, send_count, send_type, receive, receive_count,
                                             receive_type, run)
                                 : one_side(call, receive, receive_count, receive_type, run));
}

[[gnu::always_inline]] inline bool alltoall(const void* send, auto send_count, MPI_Datatype send_type,
                                            void* receive, auto receive_count, MPI_Datatype receive_type,
                                            MPI_Comm comm) {
  const ShortCall call(comm);
  return call &&
         two_sides(call, send, send_count, send_type, receive, receive_count, receive_type,
                   [&](std::size_t size) { return coll::short_alltoall(*call.comm, send, receive, size); });
}

// `run(job)` does the call. It must leave the padding of a pair alone, or refuse pairs.
[[gnu::always_inline]] inline bool reduction(const ShortCall& call, const void* send, void* receive,
                                             Count count, MPI_Datatype datatype, MPI_Op handle, auto run) {
  const auto* type = find<dtype::Datatype>(address_of(datatype));
  const auto* op = find<coll::Op>(address_of(handle));
  if (!call || type == nullptr || op == nullptr || !op->fits_named(*type) ||
      static_cast<std::uint64_t>(count) > coll::ShmCollSegment::most_short) {
    return false;
  }
  const void* const in = call.is_root() && send == MPI_IN_PLACE ? receive : send;
  if (!needs_no_check(in, count) || (call.is_root() && !needs_no_check(receive, count))) return false;
  const auto size = static_cast<std::size_t>(count * type->extent);
  return call.with_size(size, [&] {
    if (call.is_root() && send == receive) return false;
    const coll::Reducer reducer(*op, *type);
    return run(
        coll::Reduction{&reducer, static_cast<const std::byte*>(in), static_cast<std::byte*>(receive), size});
  });
}

[[gnu::always_inline]] inline bool reduce_to(const ShortCall& call, const void* send, void* receive,
                                             Count count, MPI_Datatype type, MPI_Op op) {
  return reduction(call, send, receive, count, type, op, [&](const coll::Reduction& job) {
    return coll::short_reduce(*call.comm, job, call.root);
  });
}

[[gnu::always_inline]] inline bool reduce(const void* send, void* receive, Count count, MPI_Datatype type,
                                          MPI_Op op, int root, MPI_Comm comm) {
  return reduce_to({comm, root}, send, receive, count, type, op);
}

[[gnu::always_inline]] inline bool allreduce(const void* send, void* receive, Count count, MPI_Datatype type,
                                             MPI_Op op, MPI_Comm comm) {
  return reduce_to(ShortCall(comm), send, receive, count, type, op);
}

[[gnu::always_inline]] inline bool scan(const void* send, void* receive, Count count, MPI_Datatype type,
                                        MPI_Op op, MPI_Comm comm, bool exclusive = false) {
  const ShortCall call(comm);
  return reduction(call, send, receive, count, type, op, [&](const coll::Reduction& job) {
    return job.reducer->type().contiguous && coll::short_scan(*call.comm, job, exclusive);
  });
}

[[gnu::always_inline]] inline bool exscan(const void* send, void* receive, Count count, MPI_Datatype type,
                                          MPI_Op op, MPI_Comm comm) {
  return scan(send, receive, count, type, op, comm, /*exclusive=*/true);
}

}  // namespace vb::api::quick
