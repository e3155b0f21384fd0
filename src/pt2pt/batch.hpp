// Matched messages for the library's own tasks:
//
//   Batch batch(*comm.channel);
//   batch.receive({context, source, tag}, in);
//   batch.send(comm.vc(to), {context, comm.rank, tag}, out);
//   co_await batch;
#pragma once

#include <optional>

#include "dtype/buffer.hpp"
#include "protocol/envelope.hpp"
#include "runtime/task.hpp"

namespace vb::comm {
class Comm;
}

namespace vb::pt2pt {

using protocol::Envelope;
struct Status;

// A set of sends and receives that a task awaits together. It is used with the channel's guard held. It must
// be awaited before it is destroyed, and can be reused after that.
class Batch : public runtime::Event {
 public:
  using Event::Event;
  // For transfers on behalf of the application, which must finish before `comm` ends. The caller keeps `comm`
  // alive.
  explicit Batch(comm::Comm& comm);
  // Transfers point at the batch and at its task's buffers, so an exception cannot unwind past them.
  ~Batch() {
    if (pending != 0) [[unlikely]]
      abort_unfinished();
  }
  void send(runtime::VirtualConnection& vc, Envelope envelope, const dtype::Buffer& data);
  // Finishes only once a receive has matched it.
  void send_synchronous(runtime::VirtualConnection& vc, Envelope envelope, const dtype::Buffer& data);
  // For data that may have come from a receive of this batch. After a failure it may be missing, so the
  // receiver fails too, instead of getting whatever the buffer holds.
  void forward(runtime::VirtualConnection& vc, Envelope envelope, const dtype::Buffer& data);
  // If it names the process that it is `from`, it fails with that. Otherwise the context id has to be
  // cancelled, unless the batch has a communicator.
  void receive(Envelope envelope, const dtype::Buffer& data, netmod::Peer from = netmod::Failure::all_peers);

  // Throws if a message was longer than its receive, if a peer has failed, or if the context was cancelled.
  // Awaiting does not, so that a collective can play its part to the end before it reports.
  void check() const;
  bool truncated = false;
  std::size_t received_bytes = 0;
  std::size_t rdma_bytes = 0;  // The part of those that was read by RDMA.
  Status* received = nullptr;  // If set, each receive leaves its status there.
  comm::Comm* const communicator = nullptr;

 private:
  bool refuses(Envelope envelope);
  [[noreturn]] static void abort_unfinished();
};

// The earliest message that waits for a receive of `envelope`, wildcards allowed. Needs the guard.
struct Probed {
  Envelope envelope;
  std::size_t size;
};
std::optional<Probed> peek(runtime::Channel& channel, Envelope envelope);

}  // namespace vb::pt2pt
