#include "base/thread.hpp"

#include <memory>

#include "base/crash.hpp"
#include "base/error.hpp"
#include "base/memory_reserve.hpp"

namespace vb {

pthread_t start_thread(const char* name, std::function<void()> run) {
  using Function = std::function<void()>;
  auto owned = std::make_unique<Function>(std::move(run));
  const auto entry = [](void* function) -> void* {
    const std::unique_ptr<Function> own(static_cast<Function*>(function));
    // A crash of this thread must reach the handler too.
    sigset_t crashes;
    sigemptyset(&crashes);
    for (const int signal : crash_signals) sigaddset(&crashes, signal);
    pthread_sigmask(SIG_UNBLOCK, &crashes, nullptr);
    (*own)();
    return nullptr;
  };
  const SignalsBlocked for_the_new_thread;
  pthread_t thread{};
  int error = pthread_create(&thread, nullptr, entry, owned.get());
  if (error == EAGAIN) {
    // Under a limit on the address space there may be no room for the default stack, which is the first
    // choice only because it must also hold the application's thread-local data.
    release_memory_reserve();
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    error = pthread_create(&thread, &small, entry, owned.get());
    pthread_attr_destroy(&small);
  }
  if (error != 0) {
    throw_setup_error(
        "cannot start the thread {}: {}; raise the limits on the address space and on processes", name,
        errno_text(error));
  }
  static_cast<void>(owned.release());
  pthread_setname_np(thread, name);
  return thread;
}

}  // namespace vb
