#include "io/collective.hpp"

#include <future>

#include "coll/launch.hpp"
#include "runtime/runtime.hpp"

namespace vb::io {
namespace {

coll::Call next_call(comm::Comm& comm, bool in_background) {
  coll::Call call = coll::State::of(comm).begin(comm, coll::Form::nonblocking);
  if (in_background) call.channel = &runtime::service_channel();
  return call;
}

}  // namespace

Collective::Collective(comm::Comm& comm, bool in_background)
    : control(next_call(comm, in_background)),
      within_nodes(next_call(comm, in_background)),
      between_nodes(next_call(comm, in_background)),
      in_background_(in_background) {}

// A worker may not poll the application's channels, as every wait of runtime/progress.hpp does. So it sleeps,
// and the service thread or a waiting application polls for it.
void Collective::run(runtime::Task task) const {
  runtime::Channel& channel = *control.channel;
  if (!in_background_) return pt2pt::run_task(channel, std::move(task));
  struct Outcome final : runtime::Task::Observer {
    void task_ended(std::exception_ptr error) override {
      std::promise<void> own = std::move(ended);  // The waiter may destroy this object at once.
      error ? own.set_exception(error) : own.set_value();
    }
    std::promise<void> ended;
  } outcome;
  std::future<void> ended = outcome.ended.get_future();
  {
    const Guard guard = channel.guard();
    std::move(task).start(&outcome);
  }
  runtime::wake_service_thread();
  ended.get();
}

void Collective::reduce(std::span<Count> values, coll::Operation operation) {
  const dtype::Buffer data = dtype::Buffer::raw(values.data(), values.size_bytes());
  run(coll::perform(control,
                    coll::Allreduce{{coll::Op::of(operation), dtype::predefined(MPI_INT64_T)}, data, data}));
}

void Collective::agree(const std::exception_ptr& failure) {
  struct {
    int code = MPI_SUCCESS;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
  } report;
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const std::exception& thrown) {
    const auto* known = dynamic_cast<const Error*>(&thrown);
    report.code = known != nullptr ? known->code : MPI_ERR_NO_MEM;
    std::string_view(thrown.what()).copy(report.text.data(), report.text.size() - 1);
  }
  Count last = failure ? control.rank : -1;
  reduce({&last, 1}, coll::Operation::max);
  if (last < 0) return;
  run(coll::perform(control,
                    coll::Bcast{dtype::Buffer::raw(&report, sizeof report), static_cast<int>(last)}));
  throw_mpi_error(report.code, "{}{}",
                  last == control.rank ? "" : fmt::format("on rank {} of the file: ", last),
                  std::string_view(report.text.data()));
}

}  // namespace vb::io
