#include "base/tcp_sockets.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>

#include "base/text.hpp"

namespace vb {

std::set<int> tcp_sockets(const std::set<int>& older) {
  std::set<int> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const auto open = static_cast<int>(parse_integer(entry.path().filename().native()).value_or(-1));
    int protocol = 0;
    socklen_t size = sizeof protocol;
    if (!older.contains(open) && getsockopt(open, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
        protocol == IPPROTO_TCP)
      found.insert(open);
  }
  return found;
}

}  // namespace vb
