#include "base/host.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <functional>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/lock.hpp"
#include "base/unix_socket.hpp"

namespace vb {
namespace {

std::size_t warning_group = 0;

}  // namespace

std::string host_name() {
  utsname host{};
  uname(&host);
  return host.nodename;
}

std::size_t host_cache_line() {
  static const long bytes = sysconf(_SC_LEVEL1_DCACHE_LINESIZE);
  return bytes > 0 ? bytes : cache_line;
}

void share_warnings(std::string_view group) { warning_group = std::hash<std::string_view>{}(group); }

// Only one process can bind a socket to an abstract name, and that one warns.
void warn_once_on_host(std::string_view subject, const std::string& text) {
  static constinit std::mutex mutex;
  static auto& claims = *new std::map<std::size_t, Descriptor>;
  const std::size_t name =
      std::hash<std::string_view>{}(subject) + (warning_group != 0 ? warning_group : getpid());
  const std::lock_guard guard(mutex);
  if (claims.contains(name)) return;
  const Descriptor& claim = claims[name] = Descriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const UnixAddress address = UnixAddress::abstract(name);
  if (bind(claim.get(), address.get(), address.size()) == 0 || errno != EADDRINUSE) warn("{}", text);
}

}  // namespace vb
