// Buffered sends.
//
// An attached buffer is a budget: messages are copied to the heap, and the bytes in flight may not exceed
// its size. So fragmentation never refuses a message that the standard's model would take.
#pragma once

#include <memory>

#include "comm/comm.hpp"
#include "dtype/buffer.hpp"
#include "pt2pt/request.hpp"

namespace vb::pt2pt {

// Where a communicator, a session or the process keeps its buffer.
using BufferSlot = std::unique_ptr<Attachment>;
BufferSlot& process_buffer();

struct AttachedBuffer {
  void* address;  // May be MPI_BUFFER_AUTOMATIC.
  Count size;
};
void attach_buffer(BufferSlot& slot, AttachedBuffer buffer);
// Waits for the messages in it.
AttachedBuffer detach_buffer(BufferSlot& slot);
// A request that finishes when the messages now in the buffer have been sent.
Request& flush_buffer(BufferSlot& slot);

// Needs the channel's guard.
void send_buffered(comm::Comm& comm, const dtype::Buffer& data, int dest, int tag);

}  // namespace vb::pt2pt
