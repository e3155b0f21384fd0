// The process's one UCP worker, and what it knows of its peers.
//
// UCX connects, and often emulates RDMA, only while the target's worker is polled. So all channels share one
// worker under one lock, and whichever thread polls it serves them all: it puts messages into their channel's
// receive queue, and answers everything else itself.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/counter.hpp"
#include "base/descriptor.hpp"
#include "netmod/ucx/library.hpp"
#include "netmod/ucx/wire.hpp"

namespace vb::netmod::ucx {

class Connection;
class Worker;
struct Operation;

struct RemoteRegion {
  ucp_rkey_h rkey = nullptr;  // Null until the peer has answered.
  Range range{};
};

// A peer that this process has talked to.
struct PeerState {
  Worker& worker;
  const Peer peer;
  ucp_ep_h ep = nullptr;
  // Once `failure` is set, nothing more is posted to UCX. `fault` is the reason that every channel has been
  // given, and while it is set the peer's frames are dropped. It stays empty if the peer has merely exited in
  // good order.
  ucs_status_t failure = UCS_OK;
  std::string fault;
  unsigned open_connections = 0;                          // Of all channels.
  std::unordered_set<Operation*> atomics;                 // Those that wait for their reply.
  std::uint32_t sent = 0, received = 0;                   // Frames.
  std::map<std::uint32_t, std::vector<std::byte>> early;  // Frames that arrived out of order.
  // Counts of messages: sent, covered by a request for a receipt, and covered by a receipt.
  std::uint64_t messages = 0, asked = 0, confirmed = 0;
  // By channel, the bytes sent for which no credit has come back.
  std::array<std::uint32_t, max_channels> unhandled_bytes{};
  std::unordered_map<Key, RemoteRegion> regions;
};

// UCP requests that end together, and the bytes that they need until then.
struct Operation {
  enum class Kind : std::uint8_t { control, message, write, read, flush };
  struct Free {
    void operator()(Operation* operation) const { ::operator delete(operation); }
  };
  using Owned = std::unique_ptr<Operation, Free>;
  static Owned make(Kind kind, PeerState& remote, std::size_t size);
  std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }

  Kind kind;
  PeerState& remote;
  std::size_t size;
  std::uint32_t holds = 1;  // References: the creator's, and one for each UCP request.
  Connection* connection = nullptr;
  Completion* completion = nullptr;
  void* result = nullptr;  // Of an atomic.
  Status status = Status::ok;
};

// What waits for one channel's next poll.
struct ReceiveQueue {
  void wake();

  std::vector<std::byte> frames;
  std::vector<std::pair<Completion*, Status>> completions;
  std::vector<Failure> failures;
  Descriptor wake_fd;
  bool armed = false;  // A thread may be asleep on `wake_fd`.
};

class Worker {
 public:
  explicit Worker(Job job);

  Guard guard() { return Guard(lock, true); }
  // These take the lock.
  PeerState& connect(Peer peer);
  std::shared_ptr<const MemoryRegion> register_memory(const void* address, std::size_t length, bool writable);
  void close();

  // The rest needs it.

  bool progress();
  // Returns false if there is work, in which case the caller must not sleep on `descriptor`.
  bool arm() { return control_frames_.empty() && ucp.worker_arm(handle_) == UCS_OK; }
  // Notes that an application thread is polling, so that the service thread need not wake for every packet.
  void attend() {
    attended = true;
    wake_service_thread();
  }

  // Calls `start(parameters)` to post one UCP request of `operation`. After the last, the creator calls
  // `release`.
  template <class Start>
  void post(Operation& operation, Start start);
  void release(Operation* operation);
  // The operation's bytes are room for the frame, and then its payload.
  void send(Operation::Owned operation, Frame frame);
  // Returns null until the peer has sent the rkey.
  ucp_rkey_h rkey(PeerState& remote, Remote place, std::size_t length);
  // Whether the peer has every message that was sent to it, or has left. Asks it if need be.
  bool delivered(PeerState& remote);
  void send_control(PeerState& remote, Frame frame, Bytes payload = {});
  // These fail the peer's connection on every channel, in that channel's next poll.
  void fail(PeerState& remote, ucs_status_t status);
  void fail(PeerState& remote, std::string fault);
  // The last connection to that peer has been released.
  void disconnect(PeerState& remote);

  const Library& ucp;
  const Job job;
  SpinLock lock;
  ucp_context_h context = nullptr;
  std::string address;
  int descriptor = -1;
  bool needs_polling = false;                // Some messages do not make `descriptor` readable.
  std::vector<ReceiveQueue> receive_queues;  // By channel.
  bool attended = false;  // `attend` was called since the service thread last went to sleep.
  bool watched = false;   // That thread sleeps on `descriptor`.
  bool closing = false;   // Peers may end at any time.

 private:
  struct LocalRegion {
    ucp_mem_h memory;
    Range writable;
    std::vector<std::byte> key;  // As in Frame::Kind::key.
    std::vector<PeerState*> holders;
  };
  static void on_done(void* request, ucs_status_t status, void* operation);
  static ucs_status_t on_frame(void* worker, const void* header, std::size_t header_size, void* data,
                               std::size_t size, const ucp_am_recv_param_t* parameters);
  void wake_service_thread() {
    if (std::exchange(watched, false)) receive_queues[0].wake();
  }
  void note(Operation& operation, ucs_status_ptr_t request);
  void check(Operation& operation, ucs_status_t status);
  PeerState& peer_state(Peer peer) { return peers_.try_emplace(peer, PeerState{*this, peer}).first->second; }
  void open(PeerState& remote, const void* peer_address);
  void receive(Bytes bytes);
  void enqueue(Bytes bytes);
  bool event_is_traffic();
  void abandon_atomics(PeerState& remote);
  void answer(const Frame& frame, Bytes payload);
  void learn_key(PeerState& remote, Key key, Bytes answer);
  std::optional<std::uint64_t> apply(PeerState& remote, Key key, Atomic atomic);
  void deregister(Key key);

  ucp_worker_h handle_ = nullptr;
  std::unordered_map<Peer, PeerState> peers_;
  // Control frames wait here for `progress`, because UCX's callbacks may not create an endpoint.
  std::vector<std::byte> control_frames_;
  std::unordered_map<Key, LocalRegion> local_regions_;
  Key last_key_ = 0;
  unsigned events_ = 0;  // Polls in which UCX has done something.
  std::chrono::nanoseconds last_traffic_{}, run_start_{};
};

template <class Start>
void Worker::post(Operation& operation, Start start) {
  if (operation.remote.failure != UCS_OK) return check(operation, operation.remote.failure);
  ucp_request_param_t parameters{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb = {.send = on_done},
                                 .user_data = &operation};
  ++operation.holds;
  note(operation, start(parameters));
}

}  // namespace vb::netmod::ucx
