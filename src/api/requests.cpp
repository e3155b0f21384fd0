// The completion calls. Each applies to one, any, all or some requests, and waits, tests or only gets the
// status.
#include "api/requests.hpp"

#include <vector>

#include "mpi-ext.h"
#include "pt2pt/faults.hpp"
#include "runtime/fault/faults.hpp"
#include "runtime/runtime.hpp"

namespace vb::api {
namespace {

using pt2pt::Request;

enum class CompletionMode : std::uint8_t {
  wait,
  test,
  get_status,  // MPI_Request_get_status: like test, but the request stays.
};

// The get_status forms take the array as const, and never write to it.
using Handles = std::span<MPI_Request>;
Handles without_const(std::span<const MPI_Request> handles) {
  return {const_cast<MPI_Request*>(handles.data()), handles.size()};
}

bool is_finished_send(MPI_Request handle) {
  return reinterpret_cast<std::uintptr_t>(handle) == pt2pt::finished_handle;
}

// Null if the request is null or inactive.
[[gnu::always_inline]] inline Request* active(MPI_Request handle) {
  if (handle == MPI_REQUEST_NULL) return nullptr;
  auto& request = object<Request>(handle, "a request");
  return request.active ? &request : nullptr;
}

// A stalled receive counts as finished, and `report` then throws and leaves it active.
[[gnu::always_inline]] inline bool finished(Request& request, bool may_block = false) {
  if (request.driven.load(std::memory_order_relaxed) && !request.done()) [[unlikely]] {
    request.drive(may_block);
    if (request.is_stalled()) return true;
  }
  return request.done();
}

// Makes progress until `done()`, or only briefly unless the call is a wait. Returns whether it is done.
template <class Done>
bool wait_or_test(CompletionMode mode, const Request& unfinished, Done done, runtime::ChannelSet others = 0) {
  if (mode != CompletionMode::wait) return runtime::test(*unfinished.channel, done, others);
  runtime::wait_until(*unfinished.channel, done, others, runtime::EndedBy::channel);
  return true;
}

[[gnu::always_inline]] inline bool wait_or_test(CompletionMode mode, Request& request) {
  return request.done() ||
         wait_or_test(mode, request, [&] { return finished(request, mode == CompletionMode::wait); });
}

inline void store_empty(MPI_Status* status) {
  pt2pt::Status().store(status);
  if (status != MPI_STATUS_IGNORE) status->MPI_ERROR = MPI_SUCCESS;
}

Error failure_of(const Request& request) {
  Error error(request.status.error, request.explain());
  error.raised_on = request.owner;
  return error;
}

[[noreturn]] void throw_unfinished(Request& request) {
  // In a list, another request may have failed before this one was finished.
  Error error = request.is_stalled()
                    ? Error(MPIX_ERR_PROC_FAILED_PENDING, pt2pt::explain_fault(MPIX_ERR_PROC_FAILED_PENDING))
                    : Error(MPI_ERR_PENDING, "another request has failed; wait for this one again");
  error.raised_on = request.owner;
  throw std::move(error);
}

// Throws if the request failed. If it stays active, the test's flag is cleared first.
[[gnu::always_inline]] inline void report(CompletionMode mode, Request& request, MPI_Request& handle,
                                          MPI_Status* status, int& flag) {
  if (!request.done()) [[unlikely]] {
    flag = 0;
    throw_unfinished(request);
  }
  if (!request.pooled) request.query();
  if (mode == CompletionMode::get_status) {
    request.status.store(status);
    if (request.status.error != MPI_SUCCESS) throw failure_of(request);
    return;
  }
  if (!request.persistent) handle = MPI_REQUEST_NULL;
  conclude(request, status);
}

// Reports several requests. If any failed, each status carries its own error, and the call's is
// MPI_ERR_IN_STATUS.
class StatusReporter {
 public:
  StatusReporter(CompletionMode mode, MPI_Status* statuses) : mode_(mode), statuses_(statuses) {}

  [[gnu::always_inline]] void add(MPI_Request& handle, int& flag) {
    MPI_Status* status = statuses_ != MPI_STATUSES_IGNORE ? statuses_ + count_ : MPI_STATUS_IGNORE;
    // The standard asks for this only after a failure, but programs read it because other libraries set it.
    if (status != MPI_STATUS_IGNORE) status->MPI_ERROR = MPI_SUCCESS;
    try {
      if (is_finished_send(handle) && mode_ != CompletionMode::get_status) handle = MPI_REQUEST_NULL;
      Request* request = active(handle);
      request != nullptr ? report(mode_, *request, handle, status, flag) : store_empty(status);
    } catch (const Error& error) {
      failures_.emplace_back(count_, error);
    }
    ++count_;
  }

  void close(const char* call) const {
    if (failures_.empty()) return;
    if (statuses_ != MPI_STATUSES_IGNORE) {
      for (const auto& [i, error] : failures_)
        statuses_[i].MPI_ERROR =
            error.code == MPI_ERR_PENDING ? error.code : make_error_code(error.code, call, error.what());
    }
    const auto is_pending = [](const auto& failure) { return failure.second.code == MPI_ERR_PENDING; };
    const auto cause = std::ranges::find_if_not(failures_, is_pending);
    const Error& first = (cause != failures_.end() ? *cause : failures_.front()).second;
    Error error(MPI_ERR_IN_STATUS, fmt::format("{} of {} requests failed; the first: {}", failures_.size(),
                                               count_, first.what()));
    error.raised_on = first.raised_on;
    throw std::move(error);
  }

 private:
  CompletionMode mode_;
  MPI_Status* statuses_;
  std::size_t count_ = 0;
  std::vector<std::pair<std::size_t, Error>> failures_;
};

// The channels of the unfinished requests.
runtime::ChannelSet channels_of(Handles handles) {
  runtime::ChannelSet channels = 0;
  for (MPI_Request handle : handles) {
    if (const Request* request = active(handle); request != nullptr && !request->done())
      channels |= runtime::ChannelSet{1} << request->channel->index;
  }
  return channels;
}

// What one pass over a list of requests has found. It stops at the first that has finished.
struct Pass {
  int found = MPI_UNDEFINED;
  const Request* unfinished = nullptr;  // One of those before it.
  runtime::ChannelSet channels = 0;     // Of all those.
};

Pass look_through(Handles handles) {
  Pass pass;
  const runtime::Channel* channel = nullptr;
  for (const MPI_Request& handle : handles) {
    Request* request = active(handle);
    if (request == nullptr) continue;
    if (finished(*request)) {
      pass.found = static_cast<int>(&handle - handles.data());
      break;
    }
    if (request->channel == channel) continue;
    channel = request->channel;
    pass.unfinished = request;
    pass.channels |= runtime::ChannelSet{1} << channel->index;
  }
  return pass;
}

// The index of a finished request; MPI_UNDEFINED if none is active; nothing if none has finished.
std::optional<int> await_any(CompletionMode mode, Handles handles) {
  const Pass first = look_through(handles);
  if (first.found != MPI_UNDEFINED || first.unfinished == nullptr) return first.found;
  runtime::Channel& channel = *first.unfinished->channel;
  const runtime::ChannelSet others = first.channels & ~(runtime::ChannelSet{1} << channel.index);
  // A pass over a long list costs more than many polls. So it is repeated only after all that has arrived has
  // been handled, and in a test only if anything has.
  const auto drain = [&] {
    std::size_t rounds = 0;
    while (rounds < handles.size() + 256 && runtime::progress(channel, others)) ++rounds;
    return rounds > 0;
  };
  int found = MPI_UNDEFINED;
  const auto look_again = [&] { return (found = look_through(handles).found) != MPI_UNDEFINED; };
  if (mode != CompletionMode::wait) {
    const bool progressed = drain() || runtime::note_fruitless_test(channel);
    return progressed && look_again() ? std::optional(found) : std::nullopt;
  }
  if (!drain() || !look_again()) wait_or_test(mode, *first.unfinished, look_again, others);
  return found;
}

void any(CompletionMode mode, Handles handles, int& index, int& flag, MPI_Status* status) {
  const std::optional<int> found = await_any(mode, handles);
  index = found.value_or(MPI_UNDEFINED);
  flag = found ? 1 : 0;
  if (index != MPI_UNDEFINED) {
    MPI_Request& handle = handles[static_cast<std::size_t>(index)];
    report(mode, *active(handle), handle, status, flag);
  } else if (found) {
    store_empty(status);
  }
}

[[gnu::always_inline]] inline void one(CompletionMode mode, MPI_Request& handle, int& flag,
                                       MPI_Status* status) {
  Request* request = active(handle);
  flag = request == nullptr || wait_or_test(mode, *request) ? 1 : 0;
  if (request == nullptr) return store_empty(status);
  if (flag != 0) report(mode, *request, handle, status, flag);
}

// The program may have to revoke the communicator before the other requests can finish, so a wait or test for
// all ends with the first that a fault has hit. The list is searched only if `seen` is out of date.
bool any_is_hit(Handles handles, std::uint32_t& seen) {
  const std::uint32_t hits = runtime::requests_hit.load(std::memory_order_acquire);
  if (std::exchange(seen, hits) == hits) [[likely]]
    return false;
  return std::ranges::any_of(handles, [](MPI_Request handle) {
    Request* request = active(handle);
    return request != nullptr && finished(*request) &&
           (!request->done() || runtime::is_fault_class(request->status.error));
  });
}

void all(const char* call, CompletionMode mode, Handles handles, int& flag, MPI_Status* statuses) {
  flag = 1;
  std::uint32_t hits = 0;
  std::optional<runtime::ChannelSet> channels;
  for (MPI_Request handle : handles) {
    if (is_finished_send(handle)) continue;
    Request* request = active(handle);
    if (request == nullptr) continue;
    if (flag == 0) {
      finished(*request);
    } else if (request->done()) {
      continue;
    } else if (mode == CompletionMode::wait) {
      wait_or_test(mode, *request, [&] { return finished(*request, true) || any_is_hit(handles, hits); });
      if (!request->done()) break;
    } else {
      // One request may finish only after another has made progress.
      if (!channels) channels = runtime::channel_count() > 1 ? channels_of(handles) : 0;
      const runtime::ChannelSet others = *channels & ~(runtime::ChannelSet{1} << request->channel->index);
      flag = wait_or_test(
                 mode, *request, [&] { return finished(*request); }, others)
                 ? 1
                 : 0;
    }
  }
  if (flag == 0 && !any_is_hit(handles, hits)) return;
  flag = 1;
  StatusReporter reporter(mode, statuses);
  for (MPI_Request& handle : handles) reporter.add(handle, flag);
  reporter.close(call);
}

void some(const char* call, CompletionMode mode, Handles handles, int& count, std::span<int> indices,
          MPI_Status* statuses) {
  const std::optional<int> found = await_any(mode, handles);
  count = found == MPI_UNDEFINED ? MPI_UNDEFINED : 0;
  if (!found || count == MPI_UNDEFINED) return;
  // The call should report everything that has arrived, or a busy peer could starve the others.
  const runtime::ChannelSet channels = channels_of(handles);
  for (std::size_t round = 0; round < handles.size() && runtime::progress(channels);) ++round;
  for (std::size_t i = 0; i < handles.size(); ++i) {
    Request* request = active(handles[i]);
    if (request != nullptr && (request->done() || (request->driven && request->is_stalled())))
      indices[static_cast<std::size_t>(count++)] = static_cast<int>(i);
  }
  StatusReporter reporter(mode, statuses);
  int unused = 0;
  for (const int i : indices.first(static_cast<std::size_t>(count)))
    reporter.add(handles[static_cast<std::size_t>(i)], unused);
  reporter.close(call);
}

void wait_one(MPI_Request& handle, MPI_Status* status) {
  int flag = 0;
  one(CompletionMode::wait, handle, flag, status);
}
void test_one(MPI_Request& handle, int& flag, MPI_Status* status) {
  one(CompletionMode::test, handle, flag, status);
}
void request_get_status(MPI_Request handle, int& flag, MPI_Status* status) {
  one(CompletionMode::get_status, handle, flag, status);
}

void waitany(int /*count*/, Handles handles, int& index, MPI_Status* status) {
  int flag = 0;
  any(CompletionMode::wait, handles, index, flag, status);
}
void testany(int /*count*/, Handles handles, int& index, int& flag, MPI_Status* status) {
  any(CompletionMode::test, handles, index, flag, status);
}
void request_get_status_any(int /*count*/, std::span<const MPI_Request> handles, int& index, int& flag,
                            MPI_Status* status) {
  any(CompletionMode::get_status, without_const(handles), index, flag, status);
}

void waitall(int /*count*/, Handles handles, MPI_Status* statuses) {
  int flag = 0;
  all("MPI_Waitall", CompletionMode::wait, handles, flag, statuses);
}
void testall(int /*count*/, Handles handles, int& flag, MPI_Status* statuses) {
  all("MPI_Testall", CompletionMode::test, handles, flag, statuses);
}
void request_get_status_all(int /*count*/, std::span<const MPI_Request> handles, int& flag,
                            MPI_Status* statuses) {
  all("MPI_Request_get_status_all", CompletionMode::get_status, without_const(handles), flag, statuses);
}

void waitsome(int /*count*/, Handles handles, int& count, std::span<int> indices, MPI_Status* statuses) {
  some("MPI_Waitsome", CompletionMode::wait, handles, count, indices, statuses);
}
void testsome(int /*count*/, Handles handles, int& count, std::span<int> indices, MPI_Status* statuses) {
  some("MPI_Testsome", CompletionMode::test, handles, count, indices, statuses);
}
void request_get_status_some(int /*count*/, std::span<const MPI_Request> handles, int& count,
                             std::span<int> indices, MPI_Status* statuses) {
  some("MPI_Request_get_status_some", CompletionMode::get_status, without_const(handles), count, indices,
       statuses);
}

void start(MPI_Request& handle) { on_request(handle, &Request::start); }
void startall(int /*count*/, Handles handles) {
  for (MPI_Request& handle : handles) start(handle);
}
void cancel(MPI_Request& handle) { on_request(handle, &Request::cancel); }
void request_free(MPI_Request& handle) {
  auto& request = object<Request>(handle, "request");
  handle = MPI_REQUEST_NULL;
  request.abandon();
}

void test_cancelled(const MPI_Status& status, int& flag) { flag = pt2pt::Status::from(status).cancelled; }
void status_set_cancelled(MPI_Status& status, int flag) {
  pt2pt::Status fields = pt2pt::Status::from(status);
  fields.cancelled = flag != 0 ? 1 : 0;
  fields.store(&status);
}
void status_get_source(const MPI_Status& status, int& source) { source = status.MPI_SOURCE; }
void status_set_source(MPI_Status& status, int source) { status.MPI_SOURCE = source; }
void status_get_tag(const MPI_Status& status, int& tag) { tag = status.MPI_TAG; }
void status_set_tag(MPI_Status& status, int tag) { status.MPI_TAG = tag; }
void status_get_error(const MPI_Status& status, int& error) { error = status.MPI_ERROR; }
void status_set_error(MPI_Status& status, int error) { status.MPI_ERROR = error; }

}  // namespace

// Only a receive can be both driven and part of a blocking call.
void wait_unless_stalled(Request& request) {
  auto& receive = static_cast<pt2pt::TransferRequest&>(request);
  runtime::wait_until(
      *request.channel, [&] { return receive.fail_if_stalled(), request.done(); }, 0,
      runtime::EndedBy::channel);
}

void throw_failure(Request& request) {
  Error error = failure_of(request);
  request.retire();
  throw std::move(error);
}

}  // namespace vb::api

#include "entries/requests.inc"
