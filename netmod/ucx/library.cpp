#include "netmod/ucx/library.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/error.hpp"
#include "base/log.hpp"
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

// Returns the lines that `print(stream)` writes.
std::vector<std::string> lines_of(auto print) {
  char* text = nullptr;
  std::size_t size = 0;
  FILE* stream = open_memstream(&text, &size);
  if (stream == nullptr) throw std::bad_alloc();
  print(stream);
  std::fclose(stream);
  const std::unique_ptr<char, decltype(&std::free)> owned(text, std::free);
  return split(text, '\n');
}

// Long messages go by ucp_get_nbx, which would use one rail. UCX 1.13 lacks the setting, and every later
// version has room for 16 lanes.
void use_all_rails(const Library& ucp, ucp_config_t* config) {
  if (std::getenv("UCX_MAX_RMA_RAILS") != nullptr || std::getenv("UCX_MAX_RMA_LANES") != nullptr) return;
  const auto settings =
      lines_of([&](FILE* stream) { ucp.config_print(config, stream, "", UCS_CONFIG_PRINT_CONFIG); });
  if (std::ranges::count(settings, "UCX_MAX_RMA_RAILS=1") == 0) return;  // Another value is from ucx.conf.
  ucp.check(ucp.config_modify(config, "MAX_RMA_RAILS", "16"), "ucp_config_modify");
  VB_LOG(device, "UCX may use all rails, because UCX_MAX_RMA_RAILS is not set");
}

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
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

ucp_context_h Library::make_context(std::size_t ranks, std::size_t ranks_on_host) const {
  ucp_config_t* config = nullptr;
  check(config_read(nullptr, nullptr, &config), "ucp_config_read");
  const std::unique_ptr<ucp_config_t, decltype(config_release)> owned(config, config_release);
  use_all_rails(*this, config);
  // UCX itself lets UCX_NUM_EPS and UCX_NUM_PPN override the two estimates.
  const ucp_params_t wanted{.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS |
                                          UCP_PARAM_FIELD_ESTIMATED_NUM_PPN,
                            .features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP,
                            .estimated_num_eps = ranks,
                            .estimated_num_ppn = ranks_on_host};
  ucp_context_h context = nullptr;
  check(init_version(1, oldest_minor_version, &wanted, config, &context), "ucp_init");
  return context;
}

std::vector<std::string> Library::resources(ucp_context_h context) const {
  std::vector<std::string> resources;
  for (const std::string& line : lines_of([&](FILE* stream) { context_print_info(context, stream); })) {
    if (line.find(" resource ") != std::string::npos) resources.push_back(split(line, ' ').back());
  }
  return resources;
}

std::string Library::describe(ucp_context_h context) const {
  return fmt::format("UCX {} with {}", version, join(resources(context)));
}

bool Library::has_adapter(ucp_context_h context) const {
  return std::ranges::any_of(resources(context), [](const std::string& resource) {
    return starts_with_any(resource, {"rc_", "dc_", "srd/"});
  });
}

// UCP does not tell which transports have events, and ucp_worker_arm passes over those without, such as EFA's
// SRD. So only those count that are known to have events or to bring no messages from another process. UD has
// events on adapters that also have RC or DC, but not on EFA.
bool Library::needs_polling(ucp_context_h context) const {
  const std::vector<std::string> all = resources(context);
  return !std::ranges::all_of(all, [&](std::string_view resource) {
    if (!resource.starts_with("ud_")) {
      return starts_with_any(resource, {"tcp/", "rc_", "dc_", "gga_", "posix/", "sysv/", "xpmem/", "self/",
                                        "cma/", "knem/", "cuda_", "gdr_", "rocm_", "ze_"});
    }
    return std::ranges::any_of(all, [&](std::string_view other) {
      return starts_with_any(other, {"rc_", "dc_"}) && other.ends_with(resource.substr(resource.find('/')));
    });
  });
}

}  // namespace vb::netmod::ucx
