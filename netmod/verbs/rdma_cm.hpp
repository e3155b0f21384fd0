// What the users of librdmacm share.
#pragma once

#include <rdma/rdma_cma.h>

#include "netmod/verbs/connection_manager.hpp"

namespace vb::netmod::verbs {

struct Release {
  void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const { rdma_destroy_id(id); }
};
template <class T>
using RdmaCmOwned = std::unique_ptr<T, Release>;

inline void check_call(bool succeeded, const char* action) {
  if (!succeeded) check(errno != 0 ? errno : EIO, action);
}

// Reading it does not block.
RdmaCmOwned<rdma_event_channel> make_event_channel();
// librdmacm knows a port only by an IP address on it. Throws if there is none.
RdmaCmOwned<rdma_cm_id> bind_to_port(const Device& device, rdma_event_channel* events, rdma_port_space space);

std::unique_ptr<ConnectionManager> make_rdma_cm(const Device& device);

}  // namespace vb::netmod::verbs
