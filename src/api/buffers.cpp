#include "api/requests.hpp"
#include "pt2pt/buffered.hpp"

namespace vb::api {
namespace {

// A buffer is attached to a communicator, a session or the process. This gives the process the same member as
// the other two, so that one function serves all three.
struct ProcessBuffer {
  pt2pt::BufferSlot& send_buffer = pt2pt::process_buffer();
};

void attach_to(auto&& holder, void* address, Count size) {
  pt2pt::attach_buffer(holder.send_buffer, {address, size});
}
void detach_from(auto&& holder, void*& address, Count& size) {
  const pt2pt::AttachedBuffer buffer = pt2pt::detach_buffer(holder.send_buffer);
  address = buffer.address;
  size = buffer.size;
}
void iflush(auto&& holder, MPI_Request& request) { request = issue(pt2pt::flush_buffer(holder.send_buffer)); }
void flush(auto&& holder) { wait_for(pt2pt::flush_buffer(holder.send_buffer)); }

void buffer_attach(void* address, Count size) { attach_to(ProcessBuffer(), address, size); }
void buffer_detach(void*& address, Count& size) { detach_from(ProcessBuffer(), address, size); }
void buffer_iflush(MPI_Request& request) { iflush(ProcessBuffer(), request); }
void buffer_flush() { flush(ProcessBuffer()); }

}  // namespace
}  // namespace vb::api

#include "entries/buffers.inc"
