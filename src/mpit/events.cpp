#include "mpit/events.hpp"

#include <algorithm>

#include "runtime/hooks.hpp"
#include "runtime/progress.hpp"
#include "runtime/service.hpp"

namespace vb::mpit {
namespace {

constexpr std::size_t most_waiting = 4096;  // For each registration. Later events are dropped.
constexpr std::array safeties{MPI_T_CB_REQUIRE_NONE, MPI_T_CB_REQUIRE_MPI_RESTRICTED,
                              MPI_T_CB_REQUIRE_THREAD_SAFE, MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE};

auto& registrations() {
  static auto& handles = *new Handles<MPI_T_event_registration, Registration>;
  return handles;
}

constinit std::mutex listeners_mutex;

// A stack of the event instances whose callbacks this thread is running, innermost first. The address of an
// entry is the instance's handle.
struct CallbackFrame {
  const Instance& instance;
  const CallbackFrame* outer;
};
constinit thread_local const CallbackFrame* innermost_frame = nullptr;
constinit thread_local bool raising = false;  // Then this thread holds a channel's lock.

MPI_T_cb_safety needed_while_raising() {
  return threaded() || runtime::is_service_thread ? MPI_T_CB_REQUIRE_THREAD_SAFE
                                                  : MPI_T_CB_REQUIRE_MPI_RESTRICTED;
}

void listen(const MessageEvent& probe, std::uint64_t context, MessageEvent::Data data) {
  const Instance instance{data, timestamp()};
  raising = true;
  for (const auto& [handle, registration] : registrations().all()) {
    if (&registration->probe == &probe && registration->context == context) registration->raise(instance);
  }
  raising = false;
}

void deliver_all() {
  runtime::hooks.deliver_tool_events.store(nullptr);
  for (const auto& [handle, registration] : registrations().all()) registration->deliver_waiting();
}

void update_listener(MessageEvent& probe) {
  const std::lock_guard lock(listeners_mutex);
  const bool registered = std::ranges::any_of(
      registrations().all(), [&](const auto& entry) { return &entry.second->probe == &probe; });
  probe.listener.store(registered ? listen : nullptr, std::memory_order_release);
}

}  // namespace

MPI_Count timestamp() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

const Instance& Instance::of(MPI_T_event_instance handle) {
  for (const CallbackFrame* each = innermost_frame; each != nullptr; each = each->outer) {
    if (static_cast<const void*>(each) == handle) return each->instance;
  }
  reject(MPI_T_ERR_INVALID_HANDLE);
}

MPI_T_event_registration Registration::add(MessageEvent& probe, std::uint64_t context) {
  const auto made = std::make_shared<Registration>(probe, context);
  made->handle_ = registrations().add(made);
  update_listener(probe);
  return made->handle_;
}

std::shared_ptr<Registration> Registration::of(MPI_T_event_registration handle) {
  return registrations().at(handle);
}

void Registration::remove(MPI_T_event_registration handle, MPI_T_event_free_cb_function* last_call,
                          void* user_data) {
  if (!raising) of(handle)->deliver_waiting();
  const auto removed = registrations().remove(handle);
  update_listener(removed->probe);
  const std::lock_guard lock(removed->mutex_);
  removed->callbacks_ = {};
  removed->last_call_ = last_call;
  removed->last_data_ = user_data;
}

Registration::~Registration() {
  if (last_call_ != nullptr)
    last_call_(handle_, raising ? needed_while_raising() : MPI_T_CB_REQUIRE_NONE, last_data_);
}

std::size_t Registration::rank_of(MPI_T_cb_safety safety) {
  const auto* found = std::ranges::find(safeties, safety);
  if (found == safeties.end()) reject(MPI_T_ERR_INVALID);
  return static_cast<std::size_t>(found - safeties.begin());
}

void Registration::set_callback(MPI_T_cb_safety safety, MPI_T_event_cb_function* function, void* user_data) {
  const std::lock_guard lock(mutex_);
  callbacks_[rank_of(safety)] = {function, user_data};
}

void Registration::set_dropped_handler(MPI_T_event_dropped_cb_function* function) {
  const std::lock_guard lock(mutex_);
  on_dropped_ = function;
}

Registration::Callback Registration::choose(MPI_T_cb_safety needed) const {
  for (std::size_t rank = rank_of(needed); rank < callbacks_.size(); ++rank) {
    if (callbacks_[rank].function != nullptr) return callbacks_[rank];
  }
  return {};
}

void Registration::call(Callback callback, const Instance& instance, MPI_T_cb_safety needed) {
  CallbackFrame now{instance, innermost_frame};
  innermost_frame = &now;
  callback.function(reinterpret_cast<MPI_T_event_instance>(&now), handle_, needed, callback.user_data);
  innermost_frame = now.outer;
}

void Registration::raise(const Instance& instance) {
  const MPI_T_cb_safety needed = needed_while_raising();
  std::unique_lock lock(mutex_);
  if (const Callback callback = choose(needed); callback.function != nullptr) {
    lock.unlock();
    return call(callback, instance, needed);
  }
  if (choose(MPI_T_CB_REQUIRE_NONE).function == nullptr) return;
  if (waiting_.size() < most_waiting) {
    waiting_.push_back(instance);
  } else {
    ++dropped_;
  }
  runtime::hooks.deliver_tool_events.store(deliver_all);
}

// One thread at a time, since these callbacks need not be thread-safe or reentrant.
void Registration::deliver_waiting() {
  std::unique_lock lock(mutex_);
  if (std::exchange(delivering_, true)) return;
  while (!waiting_.empty() || dropped_ != 0) {
    const std::deque<Instance> instances = std::exchange(waiting_, {});
    const MPI_Count dropped = std::exchange(dropped_, 0);
    for (const Instance& instance : instances) {
      const Callback callback = choose(MPI_T_CB_REQUIRE_NONE);
      lock.unlock();
      if (callback.function != nullptr) call(callback, instance, MPI_T_CB_REQUIRE_NONE);
      lock.lock();
    }
    const auto on_dropped = on_dropped_;
    void* const user_data = choose(MPI_T_CB_REQUIRE_NONE).user_data;
    lock.unlock();
    if (dropped != 0 && on_dropped != nullptr)
      on_dropped(dropped, handle_, 0, MPI_T_CB_REQUIRE_NONE, user_data);
    lock.lock();
  }
  delivering_ = false;
}

void end_registrations() {
  deliver_all();
  for (const auto& [handle, registration] : registrations().remove_all())
    update_listener(registration->probe);
}

}  // namespace vb::mpit
