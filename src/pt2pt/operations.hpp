// Sends and receives on a communicator. Arguments are checked already; no guard is held.
#pragma once

#include "comm/comm.hpp"
#include "pt2pt/transfer.hpp"

namespace vb::pt2pt {

// A ready send is a standard one: knowing that the receive is posted saves nothing here.
enum class Mode : std::uint8_t { standard, synchronous, buffered };

Request* start_send_slowly(comm::Comm& comm, const dtype::Buffer& data, int dest, int tag, Mode mode);

// Null if the send is finished already.
[[gnu::always_inline]] inline Request* start_send(comm::Comm& comm, const dtype::Buffer& data, int dest,
                                                  int tag, Mode mode) {
  if (dest == MPI_PROC_NULL) return nullptr;
  const Guard guard = comm.channel->guard();
  if (mode == Mode::standard && comm.quick_peers.load(std::memory_order_relaxed) != 0 &&
      send_now(comm.vc(dest), {comm.context, comm.rank, tag}, data))
    return nullptr;
  return start_send_slowly(comm, data, dest, tag, mode);
}

[[gnu::always_inline]] inline Request& start_receive(comm::Comm& comm, const dtype::Buffer& data, int source,
                                                     int tag) {
  if (source == MPI_PROC_NULL) return null_peer_request();
  const Guard guard = comm.channel->guard();
  TransferRequest& transfer = TransferRequest::take(*comm.channel);
  transfer.owner = &comm;
  transfer.start_receive({comm.context, source, tag}, data);
  return transfer;
}

Request& persistent_send(comm::Comm& comm, const dtype::Buffer& data, int dest, int tag, Mode mode);
Request& persistent_receive(comm::Comm& comm, const dtype::Buffer& data, int source, int tag);

// A send and a receive as one request. With `replace` they have the same buffer.
Request& start_exchange(comm::Comm& comm, const dtype::Buffer& out, int dest, int send_tag,
                        const dtype::Buffer& in, int source, int receive_tag, bool replace);

// A message that a matched probe has taken out of matching.
class Message : public Object {
 public:
  static constexpr Kind object_kind = Kind::message;
  Message(comm::Comm& comm, UnexpectedMessage& unexpected)
      : Object(object_kind), comm(&comm), unexpected(unexpected) {}
  const Ref<comm::Comm> comm;
  UnexpectedMessage& unexpected;
};

// Whether a message waits for that receive. With `taken`, it is also taken out of matching.
bool probe(comm::Comm& comm, int source, int tag, Status& status, Ref<Message>* taken);
Request& start_receive(Message& message, const dtype::Buffer& data);

}  // namespace vb::pt2pt
