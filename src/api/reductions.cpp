// The collectives that reduce, and the calls on operations. Each collective's function serves all its forms.
#include "api/quick_collectives.hpp"

namespace vb::api {
namespace {

using coll::Op;
using comm::Comm;
using dtype::Buffer;
using dtype::Datatype;

// `checked_data` is always inlined. This wrapper lets the calls in this file share one copy of it.
Buffer checked(const void* address, Count count, const Datatype& type, const char* name) {
  return checked_data(address, count, type, name);
}

// The operand of a rank whose result goes to `result`, at `recvbuf`.
Buffer operand(const void* sendbuf, const void* recvbuf, const Buffer& result, Count count,
               const Datatype& type, const Comm& comm) {
  if (in_place(sendbuf, comm)) return checked(recvbuf, count, type, "recvbuf");
  const Buffer send = checked(sendbuf, count, type, "sendbuf");
  check_apart(send, result);
  return send;
}

void reduce(const void* sendbuf, void* recvbuf, Count count, MPI_Datatype datatype, MPI_Op op, int root,
            Comm& comm, Form form) {
  // Such a rank has no part to play and none of its arguments count, just as in a broadcast.
  if (root == MPI_PROC_NULL) return form.launch(comm, coll::Bcast{{}, root});
  const auto& type = object<Datatype>(datatype, "datatype");
  const Buffer receive = is_root(root, comm) ? checked(recvbuf, count, type, "recvbuf") : Buffer{};
  Buffer send;
  if (faces_root(root)) {
    send = is_root(root, comm) ? operand(sendbuf, recvbuf, receive, count, type, comm)
                               : checked(sendbuf, count, type, "sendbuf");
  }
  form.launch(comm, coll::Reduce{{object<Op>(op, "op"), type}, send, receive, root});
}

void allreduce(const void* sendbuf, void* recvbuf, Count count, const Datatype& type, const Op& op,
               Comm& comm, Form form) {
  const Buffer receive = checked(recvbuf, count, type, "recvbuf");
  form.launch(comm,
              coll::Allreduce{{op, type}, operand(sendbuf, recvbuf, receive, count, type, comm), receive});
}

void reduce_scatter(const void* sendbuf, void* recvbuf, Integers recvcounts, const Datatype& type,
                    const Op& op, Comm& comm, Form form) {
  check_pointer(recvcounts.data(), "recvcounts");
  Count total = 0;
  for (int rank = 0; rank < comm.size(); ++rank) {
    check_not_negative(recvcounts[rank], "an item of recvcounts", MPI_ERR_COUNT);
    if (__builtin_add_overflow(total, recvcounts[rank], &total))
      throw_mpi_error(MPI_ERR_COUNT, "the sum of recvcounts is over 2^63; check the counts");
  }
  const Buffer receive = checked(recvbuf, recvcounts[comm.rank], type, "recvbuf");
  coll::ReduceScatter call{{op, type}, operand(sendbuf, recvbuf, receive, total, type, comm), receive};
  call.starts = {comm.size(),
                 [&](int rank) { return call.reducer.working_size(recvcounts[rank] * type.size); }};
  form.launch(comm, std::move(call));
}

void reduce_scatter_block(const void* sendbuf, void* recvbuf, Count recvcount, const Datatype& type,
                          const Op& op, Comm& comm, Form form) {
  const Buffer receive = checked(recvbuf, recvcount, type, "recvbuf");
  const Buffer send = operand(sendbuf, recvbuf, receive, total_count(recvcount, comm.size()), type, comm);
  form.launch(comm, coll::ReduceScatter{{op, type}, send, receive});
}

void scan(const void* sendbuf, void* recvbuf, Count count, const Datatype& type, const Op& op, Comm& comm,
          Form form, bool exclusive = false) {
  if (comm.inter())
    throw_mpi_error(MPI_ERR_COMM,
                    "a scan is not defined on an intercommunicator; use MPI_Intercomm_merge first");
  const Buffer receive = exclusive && comm.rank == 0 ? Buffer{} : checked(recvbuf, count, type, "recvbuf");
  // Rank 0 of an exscan receives nothing, but must refuse this as the others do, or it would go on alone.
  if (sendbuf == recvbuf) {
    const Buffer both = checked(sendbuf, count, type, "sendbuf");
    check_apart(both, both);
  }
  form.launch(
      comm,
      coll::Scan{{op, type}, operand(sendbuf, recvbuf, receive, count, type, comm), receive, exclusive});
}

void exscan(const void* sendbuf, void* recvbuf, Count count, const Datatype& type, const Op& op, Comm& comm,
            Form form) {
  scan(sendbuf, recvbuf, count, type, op, comm, form, true);
}

void reduce_local(const void* inbuf, void* inoutbuf, Count count, const Datatype& type, const Op& op) {
  const coll::Reducer reducer(op, type);
  const Buffer in = checked(inbuf, count, type, "inbuf"), inout = checked(inoutbuf, count, type, "inoutbuf");
  if (in.size == 0) return;
  if (inbuf == inoutbuf)
    throw_mpi_error(MPI_ERR_BUFFER, "inbuf and inoutbuf are the same memory; pass two buffers");
  if (is_memory(inbuf) && is_memory(inoutbuf)) {
    if (reducer.calls_user()) return reducer.call_user(inbuf, inoutbuf, count);
    if (type.predefined()) return op.kernel(type)(inbuf, inoutbuf, static_cast<std::size_t>(count));
  }
  reducer.reduce_local(in, inout);
}

template <class Length>
void op_create(void (*user_fn)(void*, void*, Length*, MPI_Datatype*), int commute, MPI_Op& op) {
  if (user_fn == nullptr) reject_null("user_fn");
  const auto call = [](coll::UserFunction::Address address, const void* in, void* inout, Count count,
                       Handle type) {
    auto length = static_cast<Length>(count);
    MPI_Datatype datatype = AnyHandle{type};
    reinterpret_cast<decltype(user_fn)>(address)(const_cast<void*>(in), inout, &length, &datatype);
  };
  const coll::UserFunction function{reinterpret_cast<coll::UserFunction::Address>(user_fn), call,
                                    std::numeric_limits<Length>::max()};
  op = grant(*make<Op>(function, commute != 0));
}

void op_commutative(const Op& op, int& commute) { commute = op.commutative ? 1 : 0; }

void op_free(MPI_Op& op) {
  if (const Op& found = object<Op>(op, "op"); found.predefined())
    throw_mpi_error(MPI_ERR_OP, "{} is predefined; free only what MPI_Op_create made", found.name);
  revoke<Op>(op, "op");
}

}  // namespace
}  // namespace vb::api

#include "entries/reductions.inc"
