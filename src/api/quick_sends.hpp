// Short sends of a named type, on a channel whose lock is free.
#pragma once

#include "api/checks.hpp"
#include "pt2pt/transfer.hpp"

namespace vb::api::quick {

template <class Int>
[[gnu::always_inline]] inline bool standard_send(const void* address, Int count, MPI_Datatype datatype,
                                                 int dest, int tag, MPI_Comm handle) {
  const std::size_t size = plain_bytes(count, datatype);
  if (size - 1 >= INT32_MAX || !is_memory(address) || tag < 0) return false;
  const auto* comm = find<comm::Comm>(reinterpret_cast<std::uintptr_t>(handle));
  if (comm == nullptr ||
      static_cast<unsigned>(dest) >= static_cast<unsigned>(comm->quick_peers.load(std::memory_order_relaxed)))
    return false;
  const std::unique_lock guard(comm->channel->lock, std::try_to_lock);
  if (!guard) return false;
  runtime::VirtualConnection* vc = comm->channel->known_vc((*comm->peers)[dest]);
  return vc != nullptr &&
         protocol::send_now(*vc, {comm->context, comm->rank, tag}, dtype::Buffer::raw(address, size));
}

template <class Int>
[[gnu::always_inline]] inline bool isend(const void* address, Int count, MPI_Datatype datatype, int dest,
                                         int tag, MPI_Comm comm, MPI_Request* request) {
  if (request == nullptr || !standard_send(address, count, datatype, dest, tag, comm)) return false;
  *request = AnyHandle{pt2pt::finished_handle};
  return true;
}

}  // namespace vb::api::quick
