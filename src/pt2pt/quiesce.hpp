// What must finish before a communicator ends: transfers whose requests were freed or never completed,
// buffered sends, and freed collectives.
//
// In a correct program each of these has a partner, so waiting is enough. But programs also leave a receive
// that nothing will match, or a send that nobody receives. So a process that has waited for a while sends the
// possible partners an end_query. Each sends an end_reply, behind all its messages, once the communicator has
// ended there too. What is unmatched after that is cancelled.
#pragma once

#include "comm/comm.hpp"
#include "pt2pt/request.hpp"

namespace vb::pt2pt {

// Marks the selected communicators as ended, and waits for their operations. It sends nothing if they have
// none. Call without a guard.
void quiesce(const comm::Comm::Selection& selected);
// The same for one communicator, in constant time if it has no operations.
void quiesce(comm::Comm& comm);

// Takes over the freed request of an unfinished collective, whose owner is its communicator, and deletes it
// in a later call. So its buffers and datatypes are released on an application's thread.
void keep_until_done(Request& request);

}  // namespace vb::pt2pt
