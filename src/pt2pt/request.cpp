#include "pt2pt/request.hpp"

#include "base/block_cache.hpp"
#include "base/error.hpp"
#include "base/setting.hpp"
#include "pt2pt/quiesce.hpp"
#include "runtime/fault/faults.hpp"
#include "runtime/service.hpp"

namespace vb::pt2pt {
namespace {

class SharedRequest final : public Request {
 public:
  SharedRequest(Handle handle, int source) : Request(nullptr, handle) {
    status.source = source;
    complete();
  }
  void cancel() override {}
  void retire() override {}
  void abandon() override {}
};

[[maybe_unused]] const Request& finished = *new SharedRequest(finished_handle, MPI_ANY_SOURCE);
[[maybe_unused]] const Request& from_nobody = *new SharedRequest(finished_handle + 1, MPI_PROC_NULL);

class TaskRequest : public Request, public runtime::Task::Observer {
 public:
  TaskRequest(runtime::Channel& channel, Object* raises_on) : Request(&channel) { owner = raises_on; }
  static void* operator new(std::size_t size) { return allocate_block(size); }
  static void operator delete(void* block, std::size_t size) { free_block(block, size); }
  void task_ended(std::exception_ptr error) override { complete(error); }
  void abandon() override {
    const bool collective = owner && owner->kind() == Kind::comm;
    collective ? abandon_collective() : Request::abandon();
  }
};

class PersistentTask final : public TaskRequest {
 public:
  PersistentTask(runtime::Channel& channel, Object* raises_on, std::function<runtime::Task()> make_task)
      : TaskRequest(channel, raises_on), make_task_(std::move(make_task)) {
    make_persistent();
  }

 private:
  void launch() override { make_task_().start(this); }
  std::function<runtime::Task()> make_task_;
};

FlagSetting background_rendezvous{
    Category::pt2pt, "background_rendezvous", true,
    "Over verbs, a nonblocking send or receive of 64 KiB or more advances while the application computes."};

runtime::Task hold_until_next_poll(runtime::Channel& channel, Ref<Object> /*object*/) {
  co_await runtime::Until(channel, [asked = false]() mutable { return std::exchange(asked, true); });
}

}  // namespace

void Request::continue_in_background(std::size_t bytes) {
  if (bytes >= least_in_background && !done() && background_rendezvous.get()) watched_ = channel->watch();
}

void Request::complete_slowly() {
  if (std::exchange(watched_, false)) channel->unwatch();
  if (!abandoned_) return done_.store(true, std::memory_order_release);
  // This may be the communicator's last reference, and only the application's threads may destroy one.
  if (runtime::is_service_thread && channel->index != runtime::Channel::service_index)
    hold_until_next_poll(*channel, owner).start();
  dispose();
}

void Request::complete(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    const auto* known = dynamic_cast<const Error*>(&thrown);
    const bool memory = dynamic_cast<const std::bad_alloc*>(&thrown) != nullptr;
    status.error = known != nullptr ? known->code : memory ? MPI_ERR_NO_MEM : MPI_ERR_OTHER;
    cause_ = std::make_unique<std::string>(thrown.what());
  } catch (...) {
    status.error = MPI_ERR_OTHER;
    cause_ = std::make_unique<std::string>("a callback threw an exception; catch it inside the callback");
  }
  const bool is_hit = error && runtime::is_fault_class(status.error);
  complete();
  if (is_hit) ++runtime::requests_hit;
}

void Request::start() {
  if (!persistent)
    throw_mpi_error(MPI_ERR_REQUEST, "the request is not persistent; pass one from an _init call");
  if (active)
    throw_mpi_error(MPI_ERR_REQUEST, "the request is still active; wait for it before starting it again");
  const Guard guard = channel->guard();
  status = {};
  done_.store(false, std::memory_order_relaxed);
  launch();
  active = true;
}

void Request::cancel() {
  throw_mpi_error(MPI_ERR_REQUEST,
                  "only sends, receives and generalized requests can be cancelled; wait for this one");
}

void Request::retire() {
  if (persistent) {
    active = false;
    return;
  }
  const Guard guard = channel->guard();
  dispose();
}

void Request::abandon() {
  const Guard guard = channel->guard();
  if (!active || done()) return dispose();
  abandoned_ = true;
  renew_handle();
}

void Request::abandon_collective() {
  if (!active || done()) return dispose();
  renew_handle();
  keep_until_done(*this);
}

std::string Request::explain() const { return cause_ ? *cause_ : "the operation failed"; }

Request& start_task(runtime::Channel& channel, Object* owner, runtime::Task task) {
  auto& request = *new TaskRequest(channel, owner);
  const Guard guard = channel.guard();
  std::move(task).start(&request);
  return request;
}

Request& persistent_task(runtime::Channel& channel, Object* owner, std::function<runtime::Task()> make_task) {
  return *new PersistentTask(channel, owner, std::move(make_task));
}

void run_task(runtime::Channel& channel, runtime::Task task) {
  struct Outcome final : runtime::Task::Observer {
    void task_ended(std::exception_ptr thrown) override {
      error = std::move(thrown);
      ended.store(true, std::memory_order_release);
    }
    std::exception_ptr error;
    std::atomic<bool> ended{false};
  } outcome;
  {
    const Guard guard = channel.guard();
    std::move(task).start(&outcome);
  }
  runtime::wait_until(
      channel, [&] { return outcome.ended.load(std::memory_order_acquire); }, 0, runtime::EndedBy::channel);
  if (outcome.error) std::rethrow_exception(outcome.error);
}

}  // namespace vb::pt2pt
