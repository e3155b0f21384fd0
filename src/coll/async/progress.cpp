#include "coll/async/progress.hpp"

#include <variant>

#include "base/counter.hpp"
#include "coll/async/atomic_barrier.hpp"
#include "coll/launch.hpp"
#include "protocol/transfer.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll::async {
namespace {

Counter offloaded{Category::coll, "coll_offloaded", "Offloaded collectives that have finished."};

Counter rdma_bytes{Category::coll, "coll_offload_rdma_bytes",
                   "Bytes that offloaded collectives have read by RDMA."};
Counter copied_bytes{Category::coll, "coll_offload_copied_bytes",
                     "Bytes that offloaded collectives have received inside messages."};
Counter offered_keys{Category::coll, "coll_offload_offered_keys",
                     "Memory keys that offloaded collectives sent while they ran.",
                     [] { return protocol::zero_copy_keys.get_on(runtime::Channel::service_index); }};
Counter planned_keys{Category::coll, "coll_offload_planned_keys",
                     "Memory keys that persistent collectives made at init, one for each long buffer."};

std::vector<Buffer*> buffers_of(Barrier& /*barrier*/) { return {}; }
std::vector<Buffer*> buffers_of(Bcast& args) { return {&args.data}; }
std::vector<Buffer*> buffers_of(Reduce& args) { return {&args.send, &args.receive}; }
std::vector<Buffer*> buffers_of(Allreduce& args) { return {&args.send, &args.receive}; }
std::vector<Buffer*> buffers_of(Allgather& args) { return {&args.send, &args.receive.all}; }
std::vector<Buffer*> buffers_of(Alltoall& args) { return {&args.send.all, &args.receive.all}; }

// With `ucc`, the step between nodes is offered to that communicator's team.
Task run_any(Call& call, const Arguments& arguments, offload::Offload* ucc) {
  const auto task_for = [&]<class Kind>(const Kind& args) {
    if constexpr (offload::Offloadable<Kind>) {
      if (ucc != nullptr) return ucc->run_by_ucc(call, args);
    }
    return run(call, args);
  };
  return std::visit(task_for, arguments);
}

// Its task runs on the service channel, but the application waits on the communicator's, as a ServiceUser:
// a waiter that slept on the service channel would disarm it under the service thread.
//
// The request, and not the task, holds the communicator, datatypes and operation, and only an application's
// thread destroys it. So the service thread never drops their last reference.
class AsyncRequest final : public pt2pt::Request, Task::Observer {
 public:
  AsyncRequest(comm::Comm& comm, const Call& call, Arguments arguments)
      : Request(comm.channel), call_(call), arguments_(std::move(arguments)) {
    owner = &comm;
    call_.channel = &runtime::service_channel();
    if (call_.stages != nullptr) call_.stages = &State::of(comm).background_stages;
    for (const Buffer* buffer : buffers()) has_long_buffer_ |= is_long(*buffer);
  }

  void prepare() {
    make_persistent();
    call_.scratch = &scratch_;
    series_ = std::make_unique<Series>();
    series_->only_short_data = std::visit([](auto& args) { return is_short_exchange(args); }, arguments_);
    netmod::Netmod* netmod = runtime::rdma_netmod();
    // This leaves each buffer in the registration cache as a whole, where all its steps will find it. The
    // request holds no registration, because the user may replace the pages between runs.
    for (const Buffer* buffer : buffers()) {
      if (netmod == nullptr || !is_long(*buffer) || !buffer->contiguous() || buffer->base == nullptr)
        continue;
      declared_.push_back(protocol::declare_persistent(*buffer));
      if (netmod->register_memory(buffer->base, buffer->size, netmod::Access::source)) planned_keys.add();
    }
  }

  // A service thread that sleeps is woken by the first message anyway. One that stands by, because the
  // application has just been polling, looks again within milliseconds; calling it back costs more than a
  // short collective takes.
  void launch() override {
    bool summon = false;
    {
      const Guard guard = call_.channel->guard();
      running_.emplace();
      call_.mismatched = false;
      if (call_.status == netmod::Status::device_failed) call_.status = netmod::Status::ok;
      perform().start(this);
      summon = has_long_buffer_ || call_.channel->needs_polls();
    }
    if (summon) runtime::wake_service_thread();
  }

  void abandon() override { abandon_collective(); }

  AtomicBarrier* atomic_barrier = nullptr;
  offload::Offload* ucc = nullptr;

 private:
  std::vector<Buffer*> buffers() {
    return std::visit([](auto& args) { return buffers_of(args); }, arguments_);
  }
  // Whether the buffer is too long for one eager packet.
  static bool is_long(const Buffer& buffer) { return buffer.size > netmod::Capabilities{}.max_unfragmented; }

  Task perform() {
    if (series_ && series_->is_due(call_)) {
      co_await series_->set_up(call_);
      call_.segment = series_->segment.get();
    }
    Task task = atomic_barrier != nullptr ? atomic_barrier->pass(call_) : run_any(call_, arguments_, ucc);
    co_await task;
    call_.check();
  }
  void task_ended(std::exception_ptr error) override {
    running_.reset();
    complete(error);
    offloaded.add();
  }

  Call call_;
  Arguments arguments_;
  ScratchPool scratch_;
  std::unique_ptr<Series> series_;  // Of a persistent request's starts.
  std::vector<protocol::PersistentBuffer> declared_;
  bool has_long_buffer_ = false;
  std::optional<runtime::ServiceUser> running_;
};

pt2pt::Request& make(comm::Comm& comm, const Call& call, bool persistent, Arguments arguments,
                     AtomicBarrier* atomic_barrier = nullptr, offload::Offload* ucc = nullptr) {
  auto request = std::make_unique<AsyncRequest>(comm, call, std::move(arguments));
  request->atomic_barrier = atomic_barrier;
  request->ucc = ucc;
  persistent ? request->prepare() : request->launch();
  return *request.release();
}

}  // namespace

void count_received(const pt2pt::Batch& batch) {
  rdma_bytes.add_on(batch.channel.index, batch.rdma_bytes);
  copied_bytes.add_on(batch.channel.index, batch.received_bytes - batch.rdma_bytes);
}

pt2pt::Request& make_request(comm::Comm& comm, const Call& call, bool persistent, Arguments arguments) {
  return make(comm, call, persistent, std::move(arguments));
}

pt2pt::Request& start_atomic_barrier(comm::Comm& comm, const Call& call) {
  std::unique_ptr<Attachment>& atomic_barrier = State::of(comm).atomic_barrier;
  if (!atomic_barrier) atomic_barrier = std::make_unique<AtomicBarrier>();
  return make(comm, call, false, Barrier{}, static_cast<AtomicBarrier*>(atomic_barrier.get()));
}

pt2pt::Request& start_by_ucc(comm::Comm& comm, const Call& call, Arguments arguments) {
  return make(comm, call, false, std::move(arguments), nullptr, State::of(comm).offload.get());
}

}  // namespace vb::coll::async
