// Coroutines for protocols of several steps. A task runs with its channel's lock held, first inside
// `start` and then inside the channel's polls, so it must never block or poll.
//
// Take a task's arguments by value, or make sure that they outlive it. Declare no enum inside a task:
// with debug information GCC 12 then reads stray memory, and may crash.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "base/block_cache.hpp"
#include "runtime/channel.hpp"

namespace vb::runtime {

// Lazy: nothing runs until the task is started or awaited. An exception passes to whoever awaits it.
class [[nodiscard]] Task {
 public:
  struct promise_type;
  using Coroutine = std::coroutine_handle<promise_type>;

  // Told when a started task has ended and its frame is gone; `error` is what it threw, or null.
  class Observer {
   public:
    virtual void task_ended(std::exception_ptr error) = 0;

   protected:
    ~Observer() = default;
  };

  struct promise_type {
    static void* operator new(std::size_t size) { return allocate_block(size); }
    static void operator delete(void* frame, std::size_t size) { free_block(frame, size); }
    Task get_return_object() { return Task(Coroutine::from_promise(*this)); }
    static std::suspend_always initial_suspend() { return {}; }
    static auto final_suspend() noexcept { return End{}; }
    void return_void() {}
    void unhandled_exception() { error = std::current_exception(); }

    std::coroutine_handle<> parent;
    Observer* observer = nullptr;
    std::exception_ptr error;
    bool on_any_thread = false;
  };

  Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, {})) {}
  ~Task() {
    if (coroutine_) coroutine_.destroy();
  }

  // Runs the task to its first suspension; from there it owns itself. With no observer an error is fatal.
  void start(Observer* observer = nullptr) && {
    coroutine_.promise().observer = observer;
    std::exchange(coroutine_, {}).resume();
  }

  // The same for a task that awaits no other and runs none of the user's code. The service thread may resume
  // it while the application computes.
  void start_on_any_thread() && {
    coroutine_.promise().on_any_thread = true;
    std::move(*this).start();
  }

  static bool await_ready() { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> parent) {
    coroutine_.promise().parent = parent;
    return coroutine_;
  }
  void await_resume() const {
    if (coroutine_.promise().error) std::rethrow_exception(coroutine_.promise().error);
  }

 private:
  struct End : std::suspend_always {
    static std::coroutine_handle<> await_suspend(Coroutine self) noexcept {
      if (self.promise().parent) return self.promise().parent;
      report(self);
      return std::noop_coroutine();
    }
  };
  explicit Task(Coroutine coroutine) : coroutine_(coroutine) {}
  static void report(Coroutine ended) noexcept;

  Coroutine coroutine_;
};

// A Completion that a task can await: `co_await event` returns once nothing is pending, whatever the
// status. It can be used again.
class Event : public netmod::Completion {
 public:
  explicit Event(Channel& channel) : channel(channel) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  struct Awaiter {
    Event& event;
    bool await_ready() const { return event.pending == 0; }
    void await_suspend(Task::Coroutine coroutine) const {
      event.waiter_.coroutine = coroutine;
      event.waiter_.on_any_thread = coroutine.promise().on_any_thread;
      event.on_zero = [](netmod::Completion& completion) {
        auto& self = static_cast<Event&>(completion);
        self.on_zero = nullptr;
        self.channel.resume_soon(self.waiter_);
      };
    }
    void await_resume() const {}
  };
  Awaiter operator co_await() { return {*this}; }

  Channel& channel;

 private:
  Waiter waiter_;
};

// `co_await Until(channel, condition)` returns once the condition has been true. Every poll asks it, so it
// suits what nothing announces: a flag in shared memory, or a post that answered retry. If it names a context
// id, it throws once the channel has cancelled that, and its task must then have no transfer under way.
template <class Condition>
class Until : protected Waiter {
 public:
  Until(Channel& channel, Condition condition, std::optional<std::uint64_t> context = std::nullopt)
      : channel_(channel), condition_(std::move(condition)), context_(context) {}
  bool await_ready() { return condition_(); }
  void await_suspend(Task::Coroutine suspended) {
    coroutine = suspended;
    on_any_thread = suspended.promise().on_any_thread;
    may_resume = [](Waiter& waiter) -> bool {
      auto& self = static_cast<Until&>(waiter);
      if (self.context_) self.cancellation_ = self.channel_.cancellation(*self.context_);
      return self.cancellation_ != netmod::Status::ok || self.condition_();
    };
    channel_.resume_when_ready(*this);
  }
  void await_resume() const {
    if (cancellation_ != netmod::Status::ok) [[unlikely]]
      Channel::throw_for(cancellation_);
  }

 protected:
  Channel& channel_;
  Condition condition_;
  netmod::Status cancellation_ = netmod::Status::ok;

 private:
  const std::optional<std::uint64_t> context_;
};

}  // namespace vb::runtime
