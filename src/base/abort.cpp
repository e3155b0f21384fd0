// How a rank ends the job.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <thread>

#include "base/crash.hpp"
#include "base/error.hpp"

namespace vb {
namespace {

// The library has a hidden copy of libstdc++, whose std::cout is not the program's. So the program's streams
// and their `flush` are found by name. They have buffers of their own after sync_with_stdio(false).
void flush_cxx_streams() {
  auto* flush = reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "_ZNSo5flushEv"));
  for (const char* name : {"_ZSt4cout", "_ZSt4clog"}) {
    void* stream = dlsym(RTLD_DEFAULT, name);
    // A stream that was never constructed has no pointer to its virtual table.
    if (flush != nullptr && stream != nullptr && *static_cast<void**>(stream) != nullptr) flush(stream);
  }
}

void* flush_all_languages(void* /*unused*/) {
  flush_cxx_streams();
  // GNU Fortran's FLUSH with no unit. It buffers whatever goes to a file, standard output too.
  if (auto* flush_units = reinterpret_cast<void (*)(int*)>(dlsym(RTLD_DEFAULT, "_gfortran_flush_i4")))
    flush_units(nullptr);
  std::fflush(nullptr);
  return nullptr;
}

// Writes what exit would have written. A stream may be locked for ever, by a thread that waits for input or
// by the Fortran statement that led here, so another thread does the work and is not awaited for long.
void flush_files() {
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += 3;
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, flush_all_languages, nullptr) == 0) {
    pthread_timedjoin_np(thread, nullptr, &deadline);
  } else {
    std::fflush(nullptr);
  }
}

[[noreturn]] void end_job(int status, std::string_view reason, bool at_fault) {
  std::fflush(stdout);
  print_line(reason);
  std::fflush(stderr);
  flush_files();  // Launchers answer an abort with SIGKILL.
  diagnose_fatal_error(at_fault);
  if (reporter.abort_through_launcher != nullptr) reporter.abort_through_launcher(status);
  _exit(status);
}

}  // namespace

void abort_job_now(int status, std::string_view reason) { end_job(status, reason, true); }

void abort_job_on_request(int status, std::string_view reason) { end_job(status, reason, false); }

void abort_job_after_pause(std::string_view reason) {
  if (reporter.abort_through_launcher != nullptr) std::this_thread::sleep_for(std::chrono::seconds(2));
  end_job(1, reason, false);
}

}  // namespace vb
