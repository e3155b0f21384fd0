#include "pt2pt/operations.hpp"

#include "base/error.hpp"
#include "pt2pt/buffered.hpp"
#include "pt2pt/faults.hpp"
#include "runtime/fault/faults.hpp"
#include "runtime/runtime.hpp"

namespace vb::pt2pt {
namespace {

class PersistentTransfer final : public TransferRequest {
 public:
  // Without a `mode`, it is a receive.
  PersistentTransfer(comm::Comm& comm, const dtype::Buffer& data, int peer, int tag, std::optional<Mode> mode)
      : TransferRequest(comm.channel),
        comm_(comm),
        buffer_(data),
        buffer_type_(data.type),
        peer_(peer),
        tag_(tag),
        mode_(mode) {
    owner = &comm;
    make_persistent();
    if (runtime::rdma_netmod() != nullptr && peer != MPI_PROC_NULL)
      declared_ = protocol::declare_persistent(data);
  }

 private:
  void launch() override {
    const Envelope outgoing{comm_.context, comm_.rank, tag_};
    if (peer_ == MPI_PROC_NULL) {
      status.source = MPI_PROC_NULL;
    } else if (!mode_) {
      start_receive({comm_.context, peer_, tag_}, buffer_);
      return continue_in_background(buffer_.size);
    } else if (comm_.fault == netmod::Status::revoked) {
      return fail(netmod::Status::revoked);
    } else if (mode_ == Mode::buffered) {
      send_buffered(comm_, buffer_, peer_, tag_);
    } else if (mode_ == Mode::synchronous || !send_now(comm_.vc(peer_), outgoing, buffer_)) {
      start_send(vc_for_send(comm_, peer_), outgoing, buffer_, mode_ == Mode::synchronous);
      return continue_in_background(buffer_.size);
    }
    complete();
  }

  comm::Comm& comm_;
  const dtype::Buffer buffer_;
  const Ref<const dtype::Datatype> buffer_type_;
  const int peer_, tag_;
  const std::optional<Mode> mode_;
  protocol::PersistentBuffer declared_;
};

Request& make_persistent_transfer(comm::Comm& comm, const dtype::Buffer& data, int peer, int tag,
                                  std::optional<Mode> mode) {
  const Guard guard = comm.channel->guard();
  return ChannelState::of(*comm.channel)
      .adopt(std::make_unique<PersistentTransfer>(comm, data, peer, tag, mode));
}

// The request has the receive's status, but completes only once the send has finished too.
class SendrecvRequest final : public Request, private Batch {
 public:
  explicit SendrecvRequest(comm::Comm& comm) : Request(comm.channel), Batch(comm) {
    owner = &comm;
    Request::status.source = MPI_PROC_NULL;
  }
  static void* operator new(std::size_t size) { return allocate_block(size); }
  static void operator delete(void* block, std::size_t size) { free_block(block, size); }

  void start(comm::Comm& comm, dtype::Buffer out, int dest, int send_tag, dtype::Buffer in, int source,
             int receive_tag, bool replace) {
    if (replace && dest != MPI_PROC_NULL && source != MPI_PROC_NULL) {
      copy_.resize(out.size);
      const auto copy = dtype::Buffer::raw(copy_.data(), copy_.size());
      try {
        out.pack(0, out.size, copy_.data());
        out = copy;
      } catch (const memory::DeviceError&) {
        // Both peers still get their half of the exchange, and what arrives is dropped.
        in = copy;
        Batch::status = netmod::Status::device_failed;
      }
    }
    const Guard guard = comm.channel->guard();
    pending = 1;
    received = &this->Request::status;
    on_zero = [](netmod::Completion& batch) { static_cast<SendrecvRequest&>(batch).end(); };
    if (source != MPI_PROC_NULL) receive({comm.context, source, receive_tag}, in);
    if (dest != MPI_PROC_NULL) send(vc_for_send(comm, dest), {comm.context, comm.rank, send_tag}, out);
    finish();
  }

 private:
  void end() {
    if (Batch::status == netmod::Status::ok) return complete();
    Request::status.error = runtime::error_class_of(Batch::status);
    complete();
    ++runtime::requests_hit;
  }
  // The standard lets a cancellation fail, and cancelling only one half would be useless.
  void cancel() override {}
  std::string explain() const override {
    if (Batch::status == netmod::Status::device_failed) return memory::DeviceError::latest();
    if (runtime::is_fault_class(Request::status.error)) return explain_fault(Request::status.error);
    if (Batch::status == netmod::Status::failed)
      return "a peer has ended or cannot be reached; see its output";
    return fmt::format(
        "the message from rank {} with tag {} does not fit the receive's {} bytes; post a larger receive",
        Request::status.source, Request::status.tag, Request::status.bytes);
  }
  std::vector<std::byte> copy_;
};

}  // namespace

Request* start_send_slowly(comm::Comm& comm, const dtype::Buffer& data, int dest, int tag, Mode mode) {
  if (comm.fault == netmod::Status::revoked) [[unlikely]] {
    TransferRequest& refused = TransferRequest::take(*comm.channel);
    refused.owner = &comm;
    refused.fail(netmod::Status::revoked);
    return &refused;
  }
  if (mode == Mode::buffered) {
    send_buffered(comm, data, dest, tag);
    return nullptr;
  }
  VirtualConnection& vc = vc_for_send(comm, dest);
  TransferRequest& transfer = TransferRequest::take(*comm.channel);
  transfer.start_send(vc, {comm.context, comm.rank, tag}, data, mode == Mode::synchronous);
  if (transfer.done() && transfer.status.error == MPI_SUCCESS) {
    transfer.dispose();
    return nullptr;
  }
  transfer.owner = &comm;
  return &transfer;
}

Request& persistent_send(comm::Comm& comm, const dtype::Buffer& data, int dest, int tag, Mode mode) {
  return make_persistent_transfer(comm, data, dest, tag, mode);
}

Request& persistent_receive(comm::Comm& comm, const dtype::Buffer& data, int source, int tag) {
  return make_persistent_transfer(comm, data, source, tag, std::nullopt);
}

Request& start_exchange(comm::Comm& comm, const dtype::Buffer& out, int dest, int send_tag,
                        const dtype::Buffer& in, int source, int receive_tag, bool replace) {
  auto exchange = std::make_unique<SendrecvRequest>(comm);
  exchange->start(comm, out, dest, send_tag, in, source, receive_tag, replace);
  return *exchange.release();
}

bool probe(comm::Comm& comm, int source, int tag, Status& status, Ref<Message>* taken) {
  const Guard guard = comm.channel->guard();
  Matcher& matcher = ChannelState::of(*comm.channel).matcher;
  auto* unexpected = static_cast<UnexpectedMessage*>(matcher.find_message({comm.context, source, tag}));
  if (comm.channel->has_faults()) [[unlikely]]
    check_probe(comm, source, unexpected != nullptr);
  if (unexpected == nullptr) return false;
  status = {unexpected->envelope().source, unexpected->envelope().tag, MPI_SUCCESS, 0,
            static_cast<Count>(unexpected->message_size())};
  if (taken != nullptr) {
    *taken = make<Message>(comm, *unexpected);
    matcher.remove(*unexpected);
    unexpected->probed = true;
  }
  return true;
}

Request& start_receive(Message& message, const dtype::Buffer& data) {
  const Guard guard = message.comm->channel->guard();
  TransferRequest& transfer = TransferRequest::take(*message.comm->channel);
  transfer.owner = message.comm.get();
  transfer.start_receive(message.unexpected, data);
  return transfer;
}

}  // namespace vb::pt2pt
