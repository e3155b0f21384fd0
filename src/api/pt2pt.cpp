#include "api/quick_sends.hpp"
#include "api/requests.hpp"
#include "pt2pt/operations.hpp"
#include "runtime/runtime.hpp"

namespace vb::api {
namespace {

using comm::Comm;
using dtype::Buffer;
using pt2pt::Mode;
using pt2pt::Request;

// A blocking call on a revoked communicator fails even if it has no peer, as on Open MPI.
[[gnu::always_inline]] inline void check_null_peer(int peer, const Comm& comm) {
  if (peer == MPI_PROC_NULL && comm.fault == netmod::Status::revoked) [[unlikely]]
    runtime::Channel::throw_for(netmod::Status::revoked);
}

template <Mode mode>
[[gnu::always_inline]] inline void send_in(const Buffer& data, int dest, int tag, Comm& comm) {
  check_null_peer(dest, comm);
  if (Request* unfinished = pt2pt::start_send(comm, data, dest, tag, mode)) wait_for(*unfinished);
}
constexpr auto standard_send = send_in<Mode::standard>, ssend = send_in<Mode::synchronous>,
               bsend = send_in<Mode::buffered>;

[[gnu::noinline]] void continue_in_background(Request& request, std::size_t bytes) {
  if (request.done()) return;  // A predefined request has no channel.
  const Guard guard = request.channel->guard();
  request.continue_in_background(bytes);
}

[[gnu::always_inline]] inline AnyHandle issue_transfer(Request& request, std::size_t bytes) {
  if (bytes >= Request::least_in_background) [[unlikely]]
    continue_in_background(request, bytes);
  return issue(request);
}

template <Mode mode>
[[gnu::always_inline]] inline void isend_in(const Buffer& data, int dest, int tag, Comm& comm,
                                            MPI_Request& request) {
  Request* unfinished = pt2pt::start_send(comm, data, dest, tag, mode);
  request =
      unfinished != nullptr ? issue_transfer(*unfinished, data.size) : AnyHandle{pt2pt::finished_handle};
}
constexpr auto isend = isend_in<Mode::standard>, issend = isend_in<Mode::synchronous>,
               ibsend = isend_in<Mode::buffered>;

template <Mode mode>
void init_in(const Buffer& data, int dest, int tag, Comm& comm, MPI_Request& request) {
  request = issue(pt2pt::persistent_send(comm, data, dest, tag, mode));
}
constexpr auto send_init = init_in<Mode::standard>, ssend_init = init_in<Mode::synchronous>,
               bsend_init = init_in<Mode::buffered>;

[[gnu::always_inline]] inline void receive(const Buffer& data, int source, int tag, Comm& comm,
                                           MPI_Status* status) {
  check_null_peer(source, comm);
  wait_for(pt2pt::start_receive(comm, data, source, tag), status);
}

[[gnu::always_inline]] inline void irecv(const Buffer& data, int source, int tag, Comm& comm,
                                         MPI_Request& request) {
  request = issue_transfer(pt2pt::start_receive(comm, data, source, tag), data.size);
}

void recv_init(const Buffer& data, int source, int tag, Comm& comm, MPI_Request& request) {
  request = issue(pt2pt::persistent_receive(comm, data, source, tag));
}

void withdraw(Request& receiving) {
  if (!receiving.done()) {
    receiving.cancel();
    receiving.wait();
  }
  receiving.retire();
}

void sendrecv(const Buffer& out, int dest, int send_tag, const Buffer& in, int source, int receive_tag,
              Comm& comm, MPI_Status* status) {
  check_null_peer(source, comm);
  // A short send leaves first, since the other rank is waiting for it. A long one goes faster if it knows of
  // the receive. That is withdrawn if the send fails, so that nothing writes to its buffer later.
  Request* receiving = out.size > 8192 ? &pt2pt::start_receive(comm, in, source, receive_tag) : nullptr;
  Request* sending = nullptr;
  try {
    sending = pt2pt::start_send(comm, out, dest, send_tag, Mode::standard);
  } catch (...) {
    if (receiving != nullptr) withdraw(*receiving);
    throw;
  }
  if (receiving == nullptr) receiving = &pt2pt::start_receive(comm, in, source, receive_tag);
  try {
    if (sending != nullptr) wait_for(*sending);
  } catch (const Error& error) {
    // After a GPU's failure the peers live on, so the message must be taken, or a later receive would get it.
    if (out.kind != nullptr && error.code == MPI_ERR_OTHER && !receiving->done()) receiving->wait();
    withdraw(*receiving);
    throw;
  } catch (...) {
    withdraw(*receiving);
    throw;
  }
  wait_for(*receiving, status);
}

void isendrecv(const Buffer& out, int dest, int send_tag, const Buffer& in, int source, int receive_tag,
               Comm& comm, MPI_Request& request) {
  request = issue_transfer(pt2pt::start_exchange(comm, out, dest, send_tag, in, source, receive_tag, false),
                           std::max(out.size, in.size));
}

void sendrecv_replace(const Buffer& data, int dest, int send_tag, int source, int receive_tag, Comm& comm,
                      MPI_Status* status) {
  wait_for(pt2pt::start_exchange(comm, data, dest, send_tag, data, source, receive_tag, true), status);
}

void isendrecv_replace(const Buffer& data, int dest, int send_tag, int source, int receive_tag, Comm& comm,
                       MPI_Request& request) {
  request = issue_transfer(pt2pt::start_exchange(comm, data, dest, send_tag, data, source, receive_tag, true),
                           data.size);
}

// Implements all four probes. If `message` is not null, the probe is a matched one.
bool probe_any_form(bool block, int source, int tag, Comm& comm, MPI_Message* message, MPI_Status* status) {
  check_null_peer(source, comm);
  pt2pt::Status found{.source = MPI_PROC_NULL};
  Ref<pt2pt::Message> taken;
  const auto arrived = [&] {
    return source == MPI_PROC_NULL ||
           pt2pt::probe(comm, source, tag, found, message != nullptr ? &taken : nullptr);
  };
  if (block) {
    runtime::wait_until(*comm.channel, arrived, 0, runtime::EndedBy::channel);
  } else if (!runtime::test(*comm.channel, arrived)) {
    if (message != nullptr) *message = MPI_MESSAGE_NULL;
    return false;
  }
  if (message != nullptr) *message = taken ? grant(*taken) : MPI_MESSAGE_NO_PROC;
  found.store(status);
  return true;
}

void probe(int source, int tag, Comm& comm, MPI_Status* status) {
  probe_any_form(true, source, tag, comm, nullptr, status);
}
void iprobe(int source, int tag, Comm& comm, int& flag, MPI_Status* status) {
  flag = probe_any_form(false, source, tag, comm, nullptr, status) ? 1 : 0;
}
void mprobe(int source, int tag, Comm& comm, MPI_Message& message, MPI_Status* status) {
  probe_any_form(true, source, tag, comm, &message, status);
}
void improbe(int source, int tag, Comm& comm, int& flag, MPI_Message& message, MPI_Status* status) {
  flag = probe_any_form(false, source, tag, comm, &message, status) ? 1 : 0;
}

Request& receive_matched(const Buffer& data, MPI_Message& message) {
  if (message == MPI_MESSAGE_NO_PROC) {
    message = MPI_MESSAGE_NULL;
    return pt2pt::null_peer_request();
  }
  Request& request = pt2pt::start_receive(object<pt2pt::Message>(message, "message"), data);
  revoke<pt2pt::Message>(message, "message");
  return request;
}

void mrecv(const Buffer& data, MPI_Message& message, MPI_Status* status) {
  wait_for(receive_matched(data, message), status);
}
void imrecv(const Buffer& data, MPI_Message& message, MPI_Request& request) {
  request = issue_transfer(receive_matched(data, message), data.size);
}

void comm_get_netmod(Comm& comm, int rank, char* name, int& length) {
  if (rank == MPI_PROC_NULL) reject_rank(rank, "rank", comm, MPI_ERR_RANK);
  length = copy_string(runtime::netmod_for((*comm.peers)[rank]).name(), name, MPI_MAX_OBJECT_NAME);
}

}  // namespace
}  // namespace vb::api

#include "entries/pt2pt.inc"
