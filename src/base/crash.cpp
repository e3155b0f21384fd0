#include "base/crash.hpp"

#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/backtrace.hpp"
#include "base/error.hpp"
#include "base/setting.hpp"

namespace vb {
namespace {

enum OnFailure : std::size_t { failure_backtrace, failure_core, failure_wait, failure_none };
ChoiceSetting on_failure{Category::runtime,
                         "on_failure",
                         {"backtrace", "core", "wait", "none"},
                         "What a rank does on a crash or a fatal error: print a backtrace; also dump core; "
                         "also wait for a debugger; or none of these."};

constexpr std::array crash_names{"SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT"};
static_assert(crash_names.size() == crash_signals.size());

// Only the first thread to fail reports, and the process ends with it. False if this one has failed again.
bool begins_report() {
  static constinit std::atomic<pthread_t> first{};
  pthread_t earlier{};
  if (first.compare_exchange_strong(earlier, pthread_self())) return true;
  while (earlier != pthread_self()) pause();
  return false;
}

// False if the hard limit forbids a core.
bool allow_core() {
  rlimit limit{};
  getrlimit(RLIMIT_CORE, &limit);
  limit.rlim_cur = limit.rlim_max;
  return setrlimit(RLIMIT_CORE, &limit) == 0 && limit.rlim_max != 0;
}

void follow_setting(const Backtrace& stack) {
  stack.print();
  if (on_failure.index() == failure_core && !allow_core())
    print_line_safely("there will be no core, because the hard limit on its size is 0; raise ulimit -Hc");
  if (on_failure.index() != failure_wait) return;
  // Yama would otherwise admit only the process's ancestors, of which the user's debugger is none.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  utsname host{};
  uname(&host);
  print_line_safely("waits for a debugger on %s: gdb -p %d", host.nodename, getpid());
  for (;;) pause();
}

void on_crash(int signal, siginfo_t* info, void* /*context*/) {
  Backtrace::recover_from_fault();
  if (begins_report()) {
    const char* name = crash_names[std::ranges::find(crash_signals, signal) - crash_signals.begin()];
    utsname host{};
    uname(&host);
    if (info != nullptr && info->si_code > 0 && info->si_code != SI_KERNEL) {
      print_line_safely("%s at address %#lx, in process %d on %s", name,
                        reinterpret_cast<std::uintptr_t>(info->si_addr), getpid(), host.nodename);
    } else {
      print_line_safely("%s in process %d on %s", name, getpid(), host.nodename);
    }
    follow_setting(Backtrace());
  }
  // The signal stays pending until the handler returns, so a core shows the thread where the fault was.
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_BLOCK, &only, nullptr);
  std::signal(signal, SIG_DFL);
  raise(signal);
}

// Every program of GNU Fortran's has this handler, which only prints a backtrace.
bool is_gfortrans(void (*handler)(int)) {
  Dl_info found{};
  return dladdr(reinterpret_cast<void*>(handler), &found) != 0 &&
         std::strstr(found.dli_fname, "libgfortran") != nullptr;
}

// The handler of a stack overflow needs another stack.
void give_thread_a_signal_stack() {
  static std::array<char, 128 << 10> memory;
  if (stack_t stack{}; sigaltstack(nullptr, &stack) == 0 && stack.ss_flags == SS_DISABLE) {
    stack = {.ss_sp = memory.data(), .ss_size = memory.size()};
    sigaltstack(&stack, nullptr);
  }
}

}  // namespace

void catch_crashes() {
  if (on_failure.index() == failure_none) return;
  // The program's own handler may dump core too.
  if (on_failure.index() == failure_core && !allow_core() && reporter.rank == 0)
    warn("VERBENA_ON_FAILURE is core, but the hard limit on a core's size is 0; raise ulimit -Hc");
  const bool waits = on_failure.index() == failure_wait;
  for (std::size_t i = 0; i < crash_signals.size(); ++i) {
    struct sigaction action {};
    sigaction(crash_signals[i], nullptr, &action);
    if (action.sa_handler == SIG_DFL || (waits && is_gfortrans(action.sa_handler))) {
      if (crash_signals[i] == SIGSEGV) give_thread_a_signal_stack();
      action = {};
      action.sa_sigaction = on_crash;
      // A fault in walking the stack must reach the handler again.
      action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
      sigaction(crash_signals[i], &action, nullptr);
    } else if (waits && reporter.rank == 0) {
      warn(
          "the program handles {} itself, so no rank will wait for a debugger after it; turn that handler "
          "off",
          crash_names[i]);
    }
  }
}

void diagnose_fatal_error(bool at_fault) {
  Setting::preview_all();  // The error may come before MPI has started.
  const std::size_t choice = on_failure.index();
  if (choice == failure_none || (choice == failure_backtrace && !at_fault) || !begins_report()) return;
  Backtrace stack;
  stack.skip_own_frames();
  follow_setting(stack);
  if (choice != failure_core || !allow_core()) return;
  std::signal(SIGABRT, SIG_DFL);
  std::abort();
}

}  // namespace vb
