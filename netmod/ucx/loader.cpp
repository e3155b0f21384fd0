#include "netmod/ucx/loader.hpp"

#include <dlfcn.h>

#include <array>
#include <csignal>
#include <cstdlib>

namespace vb::netmod::ucx {
namespace {

constexpr const char* hooks_variable = "UCX_MEM_EVENTS";

// UCX's memory hooks break a program's mremap to a fixed address. The registration caches that rest on them
// miss pages that a bare system call drops or that are cut out of a file, and keep freed memory pinned.
// Without the hooks UCX registers for each transfer. It reads the variable once, as it loads.
void* load_without_memory_hooks(const std::string& file) {
  const bool chosen = memory_hooks_are_chosen();
  if (!chosen) setenv(hooks_variable, "no", 0);
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!chosen) unsetenv(hooks_variable);
  return library;
}

}  // namespace

bool memory_hooks_are_chosen() { return std::getenv(hooks_variable) != nullptr; }

// As it loads, UCX takes these signals from the application. It would even survive a hang-up.
void* load_library(const std::string& file) {
  constexpr std::array taken{SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV};
  std::array<struct sigaction, taken.size()> before{};
  for (std::size_t i = 0; i < taken.size(); ++i) sigaction(taken[i], nullptr, &before[i]);
  void* library = load_without_memory_hooks(file);
  if (std::getenv("UCX_HANDLE_ERRORS") != nullptr) return library;
  for (std::size_t i = 0; i < taken.size(); ++i) sigaction(taken[i], &before[i], nullptr);
  return library;
}

}  // namespace vb::netmod::ucx
