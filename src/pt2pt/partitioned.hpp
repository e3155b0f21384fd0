// Partitioned sends and receives.
//
// At init the sender announces its partitions and a context of its own, in a message that is matched like
// any other. Each partition then travels alone in that context, tagged with its number, as soon as it is
// ready.
#pragma once

#include "comm/comm.hpp"
#include "dtype/buffer.hpp"
#include "pt2pt/request.hpp"

namespace vb::pt2pt {

// `data` is the whole buffer.
Request& partitioned_send(comm::Comm& comm, const dtype::Buffer& data, int partitions, int dest, int tag);
Request& partitioned_receive(comm::Comm& comm, const dtype::Buffer& data, int partitions, int source,
                             int tag);

// These check the request and the partition.
void mark_ready(Request& request, int partition);
bool has_arrived(Request& request, int partition);

}  // namespace vb::pt2pt
