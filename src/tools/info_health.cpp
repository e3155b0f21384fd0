#include "tools/info_health.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/shared_memory.hpp"
#include "base/text.hpp"
#include "memory/drivers.hpp"
#include "memory/registration_cache.hpp"
#include "memory/watch.hpp"
#include "netmod/ucx/library.hpp"
#include "netmod/verbs/device.hpp"
#include "runtime/bootstrap/launcher.hpp"

namespace vb {
namespace {

constexpr rlim_t enough_memlock = rlim_t{1} << 30, enough_files = 256;

std::string command_path(const char* command) {
  const char* path = std::getenv("PATH");
  for (const std::string& folder : split(path != nullptr ? path : "", ':')) {
    if (const std::string file = folder + '/' + command; access(file.c_str(), X_OK) == 0) return file;
  }
  return "not in PATH";
}

rlim_t limit(int resource) {
  rlimit found{};
  getrlimit(resource, &found);
  return found.rlim_cur;
}

std::string amount(rlim_t value, rlim_t unit, const char* name) {
  return value == RLIM_INFINITY ? "unlimited" : fmt::format("{}{}", value / unit, name);
}

class Health {
 public:
  // The answer of `find`, or "no" and one more problem.
  std::string attempt(std::string_view consequence, auto find) {
    try {
      return find();
    } catch (const std::runtime_error& error) {
      problems.push_back(fmt::format("{}: {}", consequence, error.what()));
      return "no";
    }
  }
  std::vector<std::string> problems;
};

}  // namespace

void print_health() {
  Health health;
  const auto show = [](const char* name, const std::string& value) {
    fmt::print("  {:22}{}\n", name, value);
  };
  const bool rdma = health.attempt("Jobs on several nodes need UCX and are slower", []() -> std::string {
    std::string why_not;
    if (!netmod::verbs::Device::open(why_not)) throw_setup_error("{}; see docs/administration.md", why_not);
    return "yes";
  }) == "yes";

  fmt::print("\nOther netmods\n");
  show("shm", health.attempt("No job can start", []() -> std::string {
    const SharedMemory made(1), attached(made.name());
    return "yes";
  }));
  show("ucx", health.attempt("There is no fallback where verbs cannot reach", [] {
    const auto& ucp = netmod::ucx::Library::get();
    ucp_context_h context = ucp.make_context();
    std::string text = ucp.describe(context);
    ucp.cleanup(context);
    return text;
  }));

  fmt::print("\nGPU buffers\n");
  show("CUDA", memory::supports(memory::cuda_maker)
                   ? "yes"
                   : "no: it needs NVIDIA's driver for CUDA 12.1 or later, and VERBENA_GPU not off");

  fmt::print("\nLaunchers\n");
  for (const char* command : {"srun", "mpiexec.hydra", "prterun"}) show(command, command_path(command));
  show("PMI-1 and PMI-2", "built in");
  show("PMIx", health.attempt("srun --mpi=pmix and prterun will not work", runtime::pmix_version));

  fmt::print("\nLimits\n");
  show("Locked memory", amount(limit(RLIMIT_MEMLOCK), 1024, " KiB"));
  show("Open files", amount(limit(RLIMIT_NOFILE), 1, ""));
  show("userfaultfd", memory::MemoryWatch::system_has_events() ? "yes" : "no");
  show("Page", fmt::format("{} bytes", getpagesize()));
  show("Cache line", fmt::format("{} bytes; built for {}", host_cache_line(), cache_line));
  if (host_cache_line() > cache_line) {
    health.problems.push_back(
        fmt::format("Ranks on a node slow each other by sharing cache lines: build with -DCACHE_LINE={}",
                    host_cache_line()));
  }
  if (rdma && limit(RLIMIT_MEMLOCK) < enough_memlock)
    health.problems.push_back("Large messages may be copied: " + netmod::verbs::memlock_remedy());
  if (const std::string shortfall = memory::RegistrationCache::shortfall(); rdma && !shortfall.empty())
    health.problems.push_back("On this system, " + shortfall);
  if (limit(RLIMIT_NOFILE) < enough_files)
    health.problems.emplace_back("Jobs may run out of file descriptors: raise the limit with ulimit -n 1024");

  fmt::print("\nProblems\n  {}\n", health.problems.empty() ? "None found." : join(health.problems, "\n  "));
}

}  // namespace vb
