#include "netmod/ucx/loader.hpp"

#include <dlfcn.h>
#include <ucp/api/ucp.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>

namespace vb::netmod::ucx {
namespace {

constexpr const char* hooks_variable = "UCX_MEM_EVENTS";

// The dynamic linker would look for UCX's other libraries in the program's run path first, and in a conda
// environment it would find those of another version. So if `file` is a path, they are loaded from its
// folder.
void* load_whole(const std::filesystem::path& file) {
  if (file.has_parent_path()) {
    for (const char* part : {"libucm.so.0", "libucs.so.0", "libuct.so.0"})
      dlopen((file.parent_path() / part).c_str(), RTLD_LAZY | RTLD_LOCAL);
  }
  return dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
}

// UCX's memory hooks break a program's mremap to a fixed address. The registration caches that rest on them
// miss pages that a bare system call drops or that are cut out of a file, and keep freed memory pinned.
// Without the hooks UCX registers for each transfer. It reads the variable once, as it loads.
void* load_without_memory_hooks(const std::string& file) {
  const bool chosen = memory_hooks_are_chosen();
  if (!chosen) setenv(hooks_variable, "no", 0);
  void* library = load_whole(file);
  if (!chosen) unsetenv(hooks_variable);
  return library;
}

}  // namespace

bool memory_hooks_are_chosen() { return std::getenv(hooks_variable) != nullptr; }

bool loaded_ucx_has_threads() {
  void* library = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  const auto query = reinterpret_cast<decltype(&ucp_lib_query)>(dlsym(library, "ucp_lib_query"));
  ucp_lib_attr_t attributes{.field_mask = UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL};
  return query != nullptr && query(&attributes) == UCS_OK &&
         attributes.max_thread_level == UCS_THREAD_MODE_MULTI;
}

// Loading UCX installs its handlers for these signals, so the process would even survive SIGHUP. This
// restores the application's.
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
