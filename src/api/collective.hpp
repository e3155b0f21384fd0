// What the entry points of all collectives share.
#pragma once

#include "api/checks.hpp"
#include "coll/launch.hpp"
#include "dtype/sanitizer.hpp"

namespace vb::api {

// Shows the program's AddressSanitizer the buffers that a call will fill, since those that go through shared
// memory meet no other check. A neighbourhood collective may have blocks that nobody fills, and is left out.
template <class Arguments>
[[gnu::cold, gnu::noinline]] void check_results(const comm::Comm& comm, const Arguments& args) {
  if constexpr (std::is_same_v<Arguments, coll::Bcast>) {
    if (args.root >= 0 && (comm.inter() || args.root != comm.rank)) dtype::check_writable(args.data);
  } else if constexpr (requires { args.receive.list; } &&
                       !std::is_same_v<Arguments, coll::NeighbourExchange>) {
    dtype::check_writable(args.receive.all);
    for (const dtype::Buffer& block : args.receive.list) dtype::check_writable(block);
  } else if constexpr (requires { args.receive.base; }) {
    dtype::check_writable(args.receive);
  }
}

// The last argument of a collective's implementation: which of its three procedures was called.
class Form {
 public:
  Form() = default;
  explicit Form(MPI_Request& request) : form_(coll::Form::nonblocking), request_(&request) {}
  Form(const comm::Info* /*info*/, MPI_Request& request)
      : form_(coll::Form::persistent), request_(&request) {}

  template <class Arguments>
  void launch(comm::Comm& comm, Arguments arguments) const {
    if (has_address_sanitizer()) [[unlikely]]
      check_results(comm, arguments);
    if (form_ == coll::Form::blocking) return coll::block(comm, arguments);
    *request_ = AnyHandle{coll::make_request(comm, form_, std::move(arguments)).handle()};
  }

 private:
  coll::Form form_ = coll::Form::blocking;
  MPI_Request* request_ = nullptr;
};

// On an intercommunicator MPI_IN_PLACE is left for the check of the buffer to refuse.
inline bool in_place(const void* buffer, const comm::Comm& comm) {
  return buffer == MPI_IN_PLACE && !comm.inter();
}

inline bool is_root(int root, const comm::Comm& comm) {
  return root == (comm.inter() ? MPI_ROOT : comm.rank);
}
// Whether this rank is one of those that a root gathers from or scatters to.
inline bool faces_root(int root) { return root != MPI_ROOT && root != MPI_PROC_NULL; }

inline void check_apart(const dtype::Buffer& send, const dtype::Buffer& receive) {
  if (coll::same_place(send, receive) && send.size != 0 && receive.size != 0) [[unlikely]]
    throw_mpi_error(MPI_ERR_BUFFER,
                    "the data to send and to receive are the same memory; use MPI_IN_PLACE or two buffers");
}

// `count` items for each of `blocks` ranks.
inline Count total_count(Count count, Count blocks) {
  Count total = 0;
  if (__builtin_mul_overflow(count, blocks, &total)) [[unlikely]]
    throw_mpi_error(MPI_ERR_COUNT, "{} blocks of {} items are over 2^63; check the count", blocks, count);
  return total;
}

// `count` items that lie `displacement` units of `unit` bytes from `address`. An empty block may lie
// anywhere.
inline dtype::Buffer checked_block(const void* address, Count displacement, Count unit, Count count,
                                   const dtype::Datatype& type, const char* name) {
  if (count == 0 && type.committed) return {};
  return checked_data(address, count, type, name, total_count(displacement, unit));
}

}  // namespace vb::api
