#include "coll/offload/ucc_library.hpp"

#include <dlfcn.h>

#include "base/error.hpp"
#include "base/lock.hpp"
#include "base/setting.hpp"
#include "netmod/ucx/loader.hpp"

namespace vb::coll::offload::ucc {
namespace {

TextSetting file{Category::coll, "ucc_library", "libucc.so.1", "a library's name or path",
                 "The UCC library to load."};

void find_functions(Functions& functions) {
  void* library = netmod::ucx::load_library(file.get());
  if (library == nullptr)
    throw_setup_error("{}; set {} to the path of libucc.so.1", dlerror(), file.variable());
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr)
      throw_setup_error("{} has no {}; set {} to the path of libucc.so.1", file.get(), name, file.variable());
  };
#define FIND(name) find(functions.name, "ucc_" #name)
  FIND(lib_config_read), FIND(lib_config_release), FIND(init_version), FIND(status_string);
  FIND(context_config_read), FIND(context_config_modify);
  FIND(context_create), FIND(context_progress), FIND(context_destroy);
  FIND(team_create_post), FIND(team_create_test), FIND(team_destroy);
  FIND(collective_init), FIND(collective_post), FIND(collective_finalize);
#undef FIND
}

void start(Library& ucc, bool switch_only) {
  const auto check = [&](Status status) {
    if (status != ok)
      throw_setup_error("it did not start: {}; check the UCC_ variables", ucc.status_string(status));
  };
  Handle config = nullptr;
  check(ucc.lib_config_read(nullptr, nullptr, &config));
  // That has loaded UCC's components, and with them its UCX. The service thread needs the mode for threads,
  // but asking for it would leave a UCX that lacks it with no team at all.
  ucc.threads = threaded() || netmod::ucx::loaded_ucx_has_threads();
  const LibraryParameters parameters{.threads = ucc.threads ? LibraryParameters::many_threads
                                                            : LibraryParameters::one_thread};
  const Status started = ucc.init_version(major_version, minor_version, &parameters, config, &ucc.handle);
  ucc.lib_config_release(config);
  check(started);

  check(ucc.context_config_read(ucc.handle, nullptr, &ucc.context_config));
  const auto set = [&](const char* component, const char* name, const char* value) {
    return ucc.context_config_modify(ucc.context_config, component, name, value);
  };
  // An idle context heeds only one poll in so many, and a rank that has waited long polls seldom.
  set(nullptr, "THROTTLE_PROGRESS", "64");
  // Otherwise a rank whose UCX fails gets a context all the same, and its peers crash on its missing address.
  check(set(nullptr, "INTERNAL_OOB", "2"));
  // This cache needs UCX's memory hooks, and the component would not start without them.
  if (!netmod::ucx::memory_hooks_are_chosen()) set("tl/sharp", "USE_RCACHE", "n");
  if (!switch_only) return;
  // The software transport has to stay, because UCC sets teams up over it.
  check(set("tl/ucp", "TUNE", no_collectives));
  if (set("tl/sharp", "TEAM_MAX_PPN", "1") != ok) throw_setup_error("it was built without SHARP");
}

}  // namespace

const Library& Library::get(bool switch_only) {
  static const Library& loaded = *[&] {
    auto* library = new Library{};
    try {
      find_functions(*library);
      start(*library, switch_only);
    } catch (const std::runtime_error& error) {
      library->problem = error.what();
    }
    return library;
  }();
  return loaded;
}

}  // namespace vb::coll::offload::ucc
