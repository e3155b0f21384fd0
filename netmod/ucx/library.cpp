#include "netmod/ucx/library.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "netmod/ucx/loader.hpp"

namespace vb::netmod::ucx {
namespace {

TextSetting file{Category::ucx, "ucx_library", "libucp.so.0", "a library's name or path",
                 "The UCX library to load."};

constexpr unsigned oldest_minor_version = 13;

Library find_functions() {
  const std::string remedy =
      fmt::format("install UCX 1.{} or later, or set {} to the path of its libucp.so.0", oldest_minor_version,
                  file.variable());
  void* library = load_library(file.get());
  if (library == nullptr) throw_setup_error("{}; {}", dlerror(), remedy);
  Library ucp{};
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) throw_setup_error("{} has no {}; {}", file.get(), name, remedy);
  };
#define X(name) find(ucp.name, "ucp_" #name);
  VERBENA_UCP_FUNCTIONS(X)
#undef X
  find(ucp.status_string, "ucs_status_string");
  unsigned major = 0, minor = 0, release = 0;
  ucp.get_version(&major, &minor, &release);
  ucp.version = fmt::format("{}.{}.{}", major, minor, release);
  if (major != 1 || minor < oldest_minor_version)
    throw_setup_error("{} is UCX {}; {}", file.get(), ucp.version, remedy);
  return ucp;
}

}  // namespace

const Library& Library::get() {
  static const Library& loaded = *new Library(find_functions());
  return loaded;
}

void Library::check(ucs_status_t status, const char* call) const {
  if (status == UCS_OK) return;
  throw_setup_error("{} failed: {}; check UCX_TLS and UCX_NET_DEVICES against ucx_info -d", call,
                    status_string(status));
}

ucp_context_h Library::make_context() const {
  ucp_config_t* config = nullptr;
  check(config_read(nullptr, nullptr, &config), "ucp_config_read");
  const ucp_params_t wanted{.field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  const ucs_status_t status = init_version(1, oldest_minor_version, &wanted, config, &context);
  config_release(config);
  check(status, "ucp_init");
  return context;
}

std::vector<std::string> Library::resources(ucp_context_h context) const {
  char* text = nullptr;
  std::size_t size = 0;
  FILE* stream = open_memstream(&text, &size);
  if (stream == nullptr) throw std::bad_alloc();
  context_print_info(context, stream);
  std::fclose(stream);
  std::vector<std::string> resources;
  for (const std::string& line : split(text, '\n')) {
    if (line.find(" resource ") != std::string::npos) resources.push_back(split(line, ' ').back());
  }
  std::free(text);
  return resources;
}

std::string Library::describe(ucp_context_h context) const {
  return fmt::format("UCX {} with {}", version, join(resources(context)));
}

bool Library::has_adapter(ucp_context_h context) const {
  return std::ranges::any_of(resources(context), [](const std::string& resource) {
    return resource.starts_with("rc_") || resource.starts_with("dc_") || resource.starts_with("srd/");
  });
}

}  // namespace vb::netmod::ucx
