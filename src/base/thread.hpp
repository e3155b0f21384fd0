// The library's own threads. They block every signal but those of a crash, so that the application's go to
// its own threads.
#pragma once

#include <pthread.h>

#include <csignal>
#include <functional>

namespace vb {

// Blocks all signals of this thread for a scope. A thread that is started meanwhile inherits that mask.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

// The caller joins or detaches the thread. `name` has up to 15 characters. Throws if the system refuses.
pthread_t start_thread(const char* name, std::function<void()> run);

}  // namespace vb
