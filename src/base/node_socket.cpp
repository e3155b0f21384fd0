#include "base/node_socket.hpp"

#include <fcntl.h>

#include <cerrno>
#include <mutex>
#include <vector>

#include "base/error.hpp"
#include "base/random.hpp"

namespace vb {
namespace {

constinit std::mutex mutex;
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
  return true;
}

}  // namespace vb
