#include "coll/async/progress.hpp"

#include <variant>

#include "base/counter.hpp"
#include "base/setting.hpp"
#include "coll/async/atomic_barrier.hpp"
#include "coll/launch.hpp"
#include "protocol/transfer.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll::async {
namespace {

enum Mode : std::size_t { on, off, always };
ChoiceSetting mode{Category::coll,
                   "coll_offload",
                   {"on", "off", "always"},
                   "Whether nonblocking and persistent collectives advance in the background: on "
                   "communicators that span nodes over verbs, on none, or on all.",
                   Change::together};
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

using Arguments = std::variant<Barrier, Bcast, Reduce, Allreduce, Allgather, Alltoall>;

std::vector<Buffer*> buffers_of(Barrier& /*barrier*/) { return {}; }
std::vector<Buffer*> buffers_of(Bcast& args) { return {&args.data}; }
std::vector<Buffer*> buffers_of(Reduce& args) { return {&args.send, &args.receive}; }
std::vector<Buffer*> buffers_of(Allreduce& args) { return {&args.send, &args.receive}; }
std::vector<Buffer*> buffers_of(Allgather& args) { return {&args.send, &args.receive.all}; }
std::vector<Buffer*> buffers_of(Alltoall& args) { return {&args.send.all, &args.receive.all}; }

Task run_any(Call& call, const Arguments& arguments) {
  return std::visit([&](const auto& args) { return run(call, args); }, arguments);
}

// Its task runs on the service channel, but the application waits on the communicator's, as a ServiceUser:
// a waiter that slept on the service channel would disarm it under the service thread.
//
// The request, and not the task, holds the communicator, datatypes and operation, and only an application's
// thread destroys it. So the service thread never lets go of their last reference.
class AsyncRequest final : public pt2pt::Request, Task::Observer {
 public:
  AsyncRequest(comm::Comm& comm, const Call& call, Arguments arguments)
      : Request(comm.channel), call_(call), arguments_(std::move(arguments)) {
    owner = &comm;
    call_.channel = &runtime::service_channel();
    for (const Buffer* buffer : buffers()) has_long_buffer_ |= is_long(*buffer);
  }

  void prepare() {
    make_persistent();
    call_.scratch = &scratch_;
    netmod::Netmod* netmod = runtime::rdma_netmod();
    // This leaves each buffer in the registration cache as a whole, where all its steps will find it. The
    // request holds no registration, because the user may replace the pages between runs.
    for (const Buffer* buffer : buffers()) {
      if (netmod != nullptr && is_long(*buffer) && buffer->contiguous() && buffer->base != nullptr &&
          netmod->register_memory(buffer->base, buffer->size, netmod::Access::source))
        planned_keys.add();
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
      perform().start(this);
      summon = has_long_buffer_ || call_.channel->has_work();
    }
    if (summon) runtime::wake_service_thread();
  }

  void abandon() override { abandon_collective(); }

  AtomicBarrier* atomic_barrier = nullptr;

 private:
  std::vector<Buffer*> buffers() {
    return std::visit([](auto& args) { return buffers_of(args); }, arguments_);
  }
  // Whether it takes more than one message.
  static bool is_long(const Buffer& buffer) { return buffer.size > netmod::Capabilities{}.max_unfragmented; }

  Task perform() {
    Task task = atomic_barrier != nullptr ? atomic_barrier->pass(call_) : run_any(call_, arguments_);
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
  bool has_long_buffer_ = false;
  std::optional<runtime::ServiceUser> running_;
};

// Sizes play no part: a short collective is as worth overlapping as a long one, and ranks that disagree about
// a size still meet, and report it.
bool wanted(const Call& call) {
  if (call.inter() || call.group->size() == 1 || mode.index() == off || call.group->has_remote_job_peers())
    return false;
  return mode.index() == always || (call.nodes != nullptr && runtime::rdma_netmod() != nullptr);
}

pt2pt::Request* make(comm::Comm& comm, const Call& call, bool persistent, Arguments arguments,
                     AtomicBarrier* atomic_barrier = nullptr) {
  auto request = std::make_unique<AsyncRequest>(comm, call, std::move(arguments));
  request->atomic_barrier = atomic_barrier;
  persistent ? request->prepare() : request->launch();
  return request.release();
}

template <class Arguments>
pt2pt::Request* make_if(bool possible, comm::Comm& comm, const Call& call, bool persistent, Arguments& args) {
  return possible && wanted(call) ? make(comm, call, persistent, std::move(args)) : nullptr;
}

}  // namespace

void count_received(const pt2pt::Batch& batch) {
  rdma_bytes.add_on(batch.channel.index, batch.rdma_bytes);
  copied_bytes.add_on(batch.channel.index, batch.received_bytes - batch.rdma_bytes);
}

pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Barrier& arguments) {
  // Ranks may start persistent barriers in different orders, so those cannot take turns at the gate.
  if (persistent || !wanted(call) || !AtomicBarrier::suits(call))
    return make_if(true, comm, call, persistent, arguments);
  std::unique_ptr<Attachment>& atomic_barrier = State::of(comm).atomic_barrier;
  if (!atomic_barrier) atomic_barrier = std::make_unique<AtomicBarrier>();
  return make(comm, call, false, arguments, static_cast<AtomicBarrier*>(atomic_barrier.get()));
}

pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Bcast& arguments) {
  return make_if(true, comm, call, persistent, arguments);
}

pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Reduce& arguments) {
  return make_if(!arguments.reducer.calls_user(), comm, call, persistent, arguments);
}

pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Allreduce& arguments) {
  return make_if(!arguments.reducer.calls_user(), comm, call, persistent, arguments);
}

// A list means one of the forms whose blocks vary.
pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Allgather& arguments) {
  return make_if(arguments.receive.list.empty(), comm, call, persistent, arguments);
}

pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Alltoall& arguments) {
  return make_if(arguments.receive.list.empty(), comm, call, persistent, arguments);
}

}  // namespace vb::coll::async
