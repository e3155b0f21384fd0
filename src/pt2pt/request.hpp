// Requests: what every nonblocking operation has in common.
#pragma once

#include <atomic>
#include <exception>
#include <functional>

#include "base/object.hpp"
#include "mpi_types.h"
#include "runtime/progress.hpp"
#include "runtime/task.hpp"

namespace vb::pt2pt {

// MPI_Status with its private part named.
struct Status {
  int source = MPI_ANY_SOURCE;
  int tag = MPI_ANY_TAG;
  int error = MPI_SUCCESS;
  int cancelled = 0;
  Count bytes = 0;

  static Status from(const MPI_Status& user) {
    return {user.MPI_SOURCE, user.MPI_TAG, user.MPI_ERROR, user.MPI_internal[0],
            load<Count>(&user.MPI_internal[1])};
  }
  // Leaves MPI_ERROR alone, as the standard asks of most calls. `user` may be MPI_STATUS_IGNORE.
  void store(MPI_Status* user) const {
    if (user == MPI_STATUS_IGNORE) return;
    user->MPI_SOURCE = source;
    user->MPI_TAG = tag;
    user->MPI_internal[0] = cancelled;
    std::memcpy(&user->MPI_internal[1], &bytes, sizeof(bytes));
  }
};

class Request : public Object {
 public:
  static constexpr Kind object_kind = Kind::request;
  explicit Request(runtime::Channel* channel, Handle predefined = 0)
      : Object(object_kind, predefined), channel(channel) {}

  bool done() const { return done_.load(std::memory_order_acquire); }
  // With the channel's guard held. The request may be gone on return.
  void complete() {
    if (abandoned_ || watched_) [[unlikely]]
      return complete_slowly();
    done_.store(true, std::memory_order_release);
  }
  // With the guard held, for a request that moves so many bytes and that the application leaves running. If
  // that is a long message, it then advances while the application computes.
  static constexpr std::size_t least_in_background = 64 << 10;
  void continue_in_background(std::size_t bytes);
  // Completes with the Error that `error` holds, if any.
  void complete(const std::exception_ptr& error);

  // The rest is called on an application's thread, with no lock held.

  void wait() {
    runtime::wait_until(
        *channel, [this] { return done(); }, 0, runtime::EndedBy::channel);
  }
  // For an unfinished request that is `driven`: runs the user's code that finishes it.
  virtual void drive(bool /*may_block*/) {}
  // For the same: whether it is a wildcard receive whose message a failed process might have sent.
  virtual bool is_stalled() { return false; }
  // MPI_Start, for an inactive persistent request.
  void start();
  // MPI_Cancel. By default the operation is of a kind that the standard does not let users cancel.
  virtual void cancel();
  // Each time a finished request is reported, before `status` is read.
  virtual void query() {}
  // Called once the user has seen it finish. A persistent request becomes inactive, and any other is freed.
  virtual void retire();
  // MPI_Request_free: frees it now, or when it finishes.
  virtual void abandon();
  // The cause and remedy, if `status.error` is set.
  virtual std::string explain() const;

  runtime::Channel* channel;  // The channel whose polls complete it.
  Status status;
  Ref<Object> owner;  // The communicator, window or file whose error handler applies.
  bool persistent = false;
  bool active = true;
  std::atomic<bool> driven{false};  // Polls alone may not finish it.
  bool pooled = false;              // A plain send or receive, whose end needs no virtual call.

 protected:
  void make_persistent() {
    persistent = true;
    active = false;
  }
  // The standard forbids freeing an active collective's request, but the operation is finished all the same.
  void abandon_collective();
  // These two run with the channel's guard held.
  virtual void launch() {}  // What `start` does.
  virtual void dispose() { delete this; }

  std::atomic<bool> done_{false};
  bool abandoned_ = false;

 private:
  void complete_slowly();
  bool watched_ = false;  // It counts among the watchers of its channel.
  std::unique_ptr<std::string> cause_;
};

// The request of every operation that finished inside its call, with an empty status. It is never freed.
inline constexpr Handle finished_handle = Object::first_private_slot;
inline Request& finished_request() { return *find<Request>(finished_handle); }
// The same for receives from MPI_PROC_NULL.
inline Request& null_peer_request() { return *find<Request>(finished_handle + 1); }

// A request that finishes when `task` ends. The task starts now; call without the guard.
Request& start_task(runtime::Channel& channel, Object* owner, runtime::Task task);
// An inactive persistent request that runs `make_task()`, with the guard held, at each start.
Request& persistent_task(runtime::Channel& channel, Object* owner, std::function<runtime::Task()> make_task);
// Runs `task` to its end and throws what it threw. Call without the guard.
void run_task(runtime::Channel& channel, runtime::Task task);

}  // namespace vb::pt2pt
