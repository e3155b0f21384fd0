#include "base/node_socket.hpp"

#include <fcntl.h>

#include <cerrno>
#include <filesystem>
#include <mutex>
#include <vector>

#include "base/error.hpp"
#include "base/random.hpp"

namespace vb {
namespace {

constinit std::mutex mutex;
constinit bool replaced = false;
std::vector<const NodeSocket*>& all() {
  static auto& sockets = *new std::vector<const NodeSocket*>;
  return sockets;
}

}  // namespace

NodeSocket::NodeSocket() : name(random_number()), socket_(make_unix_socket()) {
  bind_name();
  const std::lock_guard lock(mutex);
  all().push_back(this);
}

NodeSocket::~NodeSocket() {
  const std::lock_guard lock(mutex);
  std::erase(all(), this);
}

void NodeSocket::bind_name() const {
  const UnixAddress address = UnixAddress::abstract(name);
  if (bind(get(), address.get(), address.size()) != 0)
    throw_setup_error("cannot name a Unix socket: {}; allow abstract sockets in the security policy",
                      errno_text(errno));
}

bool NodeSocket::replace_all(const std::function<Descriptor()>& make) {
  const std::lock_guard lock(mutex);
  std::vector<Descriptor> made;
  while (made.size() < all().size()) {
    if (!made.emplace_back(make())) return false;
  }
  for (std::size_t i = 0; i < made.size(); ++i) {
    dup3(made[i].get(), all()[i]->get(), O_CLOEXEC);
    all()[i]->bind_name();
  }
  replaced = true;
  return true;
}

// The namespace of a socket that came from another process is not known.
std::uint64_t NodeSocket::network() {
  std::error_code unknown;
  const std::string name = std::filesystem::read_symlink("/proc/self/ns/net", unknown);
  const std::lock_guard lock(mutex);
  return unknown || replaced ? random_number() : std::hash<std::string>{}(name);
}

}  // namespace vb
