#include "netmod/ucx/worker.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>

#include <climits>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/tcp_sockets.hpp"
#include "base/thread.hpp"
#include "netmod/ucx/connection.hpp"

namespace vb::netmod::ucx {
namespace {

using Kind = Frame::Kind;

Counter connections{Category::ucx, "ucx_connections", "Peers to which a UCX endpoint has been made."};

constexpr unsigned frame_id = 0;

// This clock is cheap enough to read for every message.
std::chrono::nanoseconds coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

void append(std::vector<std::byte>& queue, Bytes bytes) {
  queue.insert(queue.end(), bytes.begin(), bytes.end());
}

// Over TCP, UCX accepts every connection, and fails when the descriptors run out. Real UCX peers send first,
// so TCP_DEFER_ACCEPT leaves silent connections in the kernel. Another thread may have opened one of
// `sockets`, but then its port is not in the worker's address.
void defer_silent_connections(const std::set<int>& sockets, std::string_view address) {
  for (const int socket : sockets) {
    sockaddr_in6 own{};  // The port is at the same place for IPv4.
    socklen_t size = sizeof own;
    getsockname(socket, reinterpret_cast<sockaddr*>(&own), &size);
    const std::string_view port(reinterpret_cast<const char*>(&own.sin6_port), sizeof own.sin6_port);
    const int longest = INT_MAX;
    if (own.sin6_port != 0 && address.find(port) != std::string_view::npos)
      setsockopt(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, &longest, sizeof longest);
  }
}

}  // namespace

Operation::Owned Operation::make(Kind kind, PeerState& remote, std::size_t size) {
  return Owned(new (::operator new(sizeof(Operation) + size)) Operation{kind, remote, size});
}

void ReceiveQueue::wake() {
  if (std::exchange(armed, false)) eventfd_write(wake_fd.get(), 1);
}

Worker::Worker(Job given) : ucp(Library::get()), job(std::move(given)), receive_queues(job.channels) {
  const SignalsBlocked for_its_thread;
  context = ucp.make_context(job.size, job.neighbours.size());
  needs_polling = ucp.needs_polling(context);
  const ucp_worker_params_t attributes{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                       .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  const std::set<int> older_sockets = tcp_sockets();
  ucp.check(ucp.worker_create(context, &attributes, &handle_), "ucp_worker_create");
  const ucp_am_handler_param_t handler{
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                    UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .id = frame_id,
      .flags = UCP_AM_FLAG_WHOLE_MSG,
      .cb = on_frame,
      .arg = this};
  ucp.check(ucp.worker_set_am_recv_handler(handle_, &handler), "ucp_worker_set_am_recv_handler");
  ucp.check(ucp.worker_get_efd(handle_, &descriptor), "ucp_worker_get_efd");
  ucp_address_t* own = nullptr;
  std::size_t size = 0;
  ucp.check(ucp.worker_get_address(handle_, &own, &size), "ucp_worker_get_address");
  address.assign(reinterpret_cast<const char*>(own), size);
  ucp.worker_release_address(handle_, own);
  defer_silent_connections(tcp_sockets(older_sockets), address);
}

// The worker must be destroyed before exit, or UCX's static destructors free tables that its thread still
// uses.
void Worker::close() {
  const Guard held = guard();
  for (auto& [peer, remote] : peers_) {
    for (const auto& [key, region] : remote.regions) {
      if (region.rkey != nullptr) ucp.rkey_destroy(region.rkey);
    }
    remote.failure = UCS_ERR_CANCELED;
  }
  ucp.worker_destroy(handle_);
  for (const auto& [key, region] : std::exchange(local_regions_, {})) ucp.mem_unmap(context, region.memory);
  ucp.cleanup(context);
}

PeerState& Worker::connect(Peer peer) {
  if (const Guard held = guard(); peer_state(peer).ep != nullptr || peer_state(peer).failure != UCS_OK)
    return peer_state(peer);
  // The launcher may be slow or busy, so it is asked outside the lock, and never about a peer that has
  // already sent its address in a hello.
  const std::string theirs = peer == job.self ? address : job.address_of(peer);
  const Guard held = guard();
  open(peer_state(peer), theirs.data());
  return peer_state(peer);
}

void Worker::open(PeerState& remote, const void* peer_address) {
  if (remote.ep != nullptr || remote.failure != UCS_OK) return;
  const auto on_failure = [](void* broken, ucp_ep_h /*ep*/, ucs_status_t status) {
    PeerState& lost = *static_cast<PeerState*>(broken);
    VB_LOG(connect, "rank {} over UCX: UCX reports {}", lost.peer, lost.worker.ucp.status_string(status));
    lost.failure = status;
    if (!lost.worker.closing) lost.worker.fail(lost, status);
  };
  const ucp_ep_params_t attributes{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                 UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                 UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                   .address = static_cast<const ucp_address_t*>(peer_address),
                                   .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                   .err_handler = {on_failure, &remote}};
  remote.failure = ucp.ep_create(handle_, &attributes, &remote.ep);
  if (remote.failure != UCS_OK && !closing) {
    return fail(remote, fmt::format("cannot connect to rank {} over UCX: {}; give both a common network in "
                                    "UCX_TLS and UCX_NET_DEVICES",
                                    remote.peer, ucp.status_string(remote.failure)));
  }
  VB_LOG(connect, "rank {} over UCX: endpoint created", remote.peer);
  connections.add();
  send_control(remote, {Kind::hello}, std::as_bytes(std::span(address)));
}

void Worker::fail(PeerState& remote, ucs_status_t status) {
  if (!remote.fault.empty()) return;
  fail(remote,
       fmt::format(
           "the connection to rank {} over {} is broken: {}; that rank has ended, or the network between "
           "the two is down",
           remote.peer, ucp.describe(context), ucp.status_string(status)));
}

void Worker::fail(PeerState& remote, std::string fault) {
  if (!remote.fault.empty()) return;
  remote.fault = std::move(fault);
  if (remote.failure == UCS_OK) remote.failure = UCS_ERR_IO_ERROR;
  for (ReceiveQueue& queue : receive_queues) {
    queue.failures.push_back({remote.peer, remote.fault});
    queue.wake();
  }
  abandon_atomics(remote);
}

void Worker::abandon_atomics(PeerState& remote) {
  for (Operation* operation : std::exchange(remote.atomics, {})) {
    operation->status = Status::failed;
    release(operation);
  }
}

// UCX then ends the requests in flight, with UCS_ERR_CANCELED.
void Worker::disconnect(PeerState& remote) {
  remote.failure = UCS_ERR_CANCELED;
  abandon_atomics(remote);
  if (remote.ep == nullptr) return;
  const ucp_request_param_t at_once{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                    .flags = UCP_EP_CLOSE_FLAG_FORCE};
  const ucs_status_ptr_t request = ucp.ep_close_nbx(std::exchange(remote.ep, nullptr), &at_once);
  if (UCS_PTR_IS_PTR(request)) ucp.request_free(request);
  VB_LOG(connect, "rank {} over UCX: closed", remote.peer);
}

void Worker::check(Operation& operation, ucs_status_t status) {
  if (status == UCS_OK) return;
  PeerState& remote = operation.remote;
  // A peer may finish once it has what it needs, which can be before UCX hears that it has arrived.
  const bool departed = closing && operation.kind != Operation::Kind::read && remote.fault.empty();
  if (!departed) operation.status = Status::failed;
  if (remote.failure == UCS_ERR_CANCELED) return;  // This process has closed the endpoint or the worker.
  remote.failure = status;
  if (!departed) fail(remote, status);
}

void Worker::note(Operation& operation, ucs_status_ptr_t request) {
  if (UCS_PTR_IS_PTR(request)) return wake_service_thread();
  check(operation, UCS_PTR_STATUS(request));
  --operation.holds;
}

void Worker::on_done(void* request, ucs_status_t status, void* ended) {
  auto* operation = static_cast<Operation*>(ended);
  Worker& worker = operation->remote.worker;
  worker.ucp.request_free(request);
  worker.last_traffic_ = coarse_now();
  worker.check(*operation, status);
  worker.release(operation);
}

void Worker::release(Operation* operation) {
  if (--operation->holds != 0) return;
  const Operation::Owned ended(operation);
  if (ended->connection != nullptr) ended->connection->ended(*ended);
}

void Worker::send(Operation::Owned operation, Frame frame) {
  PeerState& remote = operation->remote;
  frame.from = job.self;
  frame.number = remote.sent++;
  std::memcpy(operation->bytes(), &frame, sizeof frame);
  post(*operation, [&](ucp_request_param_t& parameters) {
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = UCP_AM_SEND_FLAG_EAGER;
    return ucp.am_send_nbx(remote.ep, frame_id, nullptr, 0, operation->bytes(), sizeof frame + frame.size,
                           &parameters);
  });
  release(operation.release());
}

void Worker::send_control(PeerState& remote, Frame frame, Bytes payload) {
  frame.size = payload.size();
  auto operation = Operation::make(Operation::Kind::control, remote, sizeof frame + frame.size);
  copy_bytes(operation->bytes() + sizeof frame, payload.data(), frame.size);
  send(std::move(operation), frame);
}

bool Worker::delivered(PeerState& remote) {
  if (remote.confirmed == remote.messages || remote.failure != UCS_OK) return true;
  if (std::exchange(remote.asked, remote.messages) != remote.messages)
    send_control(remote, {.kind = Kind::ask_receipt, .header = {remote.messages}});
  return false;
}

ucs_status_t Worker::on_frame(void* worker, const void* /*header*/, std::size_t /*header_size*/, void* data,
                              std::size_t size, const ucp_am_recv_param_t* parameters) {
  if ((parameters->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0)
    static_cast<Worker*>(worker)->receive({static_cast<const std::byte*>(data), size});
  return UCS_OK;
}

void Worker::receive(Bytes bytes) {
  if (!is_frame(bytes, job.size, receive_queues.size())) {
    Failure& failure = receive_queues[0].failures.emplace_back();
    failure.peer = Failure::all_peers;
    failure.reason =
        "UCX has delivered a malformed message; link every program of the job to the same Verbena";
    return receive_queues[0].wake();
  }
  const auto frame = load<Frame>(bytes.data());
  PeerState& sender = peer_state(frame.from);
  if (frame.number != sender.received) return append(sender.early[frame.number], bytes);
  enqueue(bytes);
  while (const auto next = sender.early.extract(++sender.received)) enqueue(next.mapped());
}

void Worker::enqueue(Bytes bytes) {
  last_traffic_ = coarse_now();
  const auto frame = load<Frame>(bytes.data());
  std::vector<std::byte>& queue =
      frame.kind == Kind::message ? receive_queues[frame.channel].frames : control_frames_;
  append(queue, bytes);
  queue.resize(round_up(queue.size(), alignof(Frame)));
  if (frame.kind == Kind::message) receive_queues[frame.channel].wake();
}

// UCX's events include its keepalives, which would keep every wait from counting as stuck. So an event is
// progress only for a second after a frame, a completion or a dense run of events. Such a run is all that the
// target of emulated RDMA sees; keepalives go to at most 128 peers in 20 s.
bool Worker::event_is_traffic() {
  constexpr unsigned dense_run = 512;
  constexpr std::chrono::seconds second{1};
  const auto now = coarse_now();
  if (++events_ % dense_run == 0 && now - std::exchange(run_start_, now) < second) last_traffic_ = now;
  return now - last_traffic_ < second;
}

// A caller may sleep on false, so that must mean that UCX has nothing left to do.
bool Worker::progress() {
  bool progressed = false;
  while (!progressed && ucp.worker_progress(handle_) != 0) progressed = event_is_traffic();
  if (control_frames_.empty()) return progressed;
  for_each_frame(std::exchange(control_frames_, {}),
                 [this](const Frame& frame, Bytes payload) { answer(frame, payload); });
  return true;
}

void Worker::answer(const Frame& frame, Bytes payload) {
  PeerState& sender = peer_state(frame.from);
  if (!sender.fault.empty() || sender.failure == UCS_ERR_CANCELED) return;
  const std::uint64_t subject = frame.header.first;
  switch (frame.kind) {
    case Kind::hello:
      VB_LOG(connect, "rank {} over UCX: its hello has arrived", sender.peer);
      return open(sender, payload.data());
    case Kind::ask_key: {
      const auto region = local_regions_.find(subject);
      if (region == local_regions_.end())
        return send_control(sender, {.kind = Kind::key, .header = frame.header});
      region->second.holders.push_back(&sender);
      return send_control(sender, {.kind = Kind::key, .header = frame.header}, region->second.key);
    }
    case Kind::forget_key:
      if (const auto gone = sender.regions.extract(subject)) ucp.rkey_destroy(gone.mapped().rkey);
      return;
    case Kind::atomic: {
      if (const auto old = apply(sender, frame.header.second, load<Atomic>(payload.data())))
        send_control(sender, {.kind = Kind::old_value, .header = {subject, *old}});
      return;
    }
    case Kind::old_value: {
      auto* operation = reinterpret_cast<Operation*>(subject);
      if (sender.atomics.erase(operation) == 0) return;
      if (operation->result != nullptr)
        std::memcpy(operation->result, &frame.header.second, sizeof(std::uint64_t));
      return release(operation);
    }
    case Kind::ask_receipt:
      return send_control(sender, {.kind = Kind::receipt, .header = frame.header});
    case Kind::credit:
      sender.unhandled_bytes[frame.channel] -= subject;
      break;
    case Kind::key:
      learn_key(sender, subject, payload);
      break;
    case Kind::receipt:
      sender.confirmed = subject;
      break;
    default:
      return;
  }
  for (ReceiveQueue& queue : receive_queues) queue.wake();  // Any of them may have been told to retry.
}

}  // namespace vb::netmod::ucx
