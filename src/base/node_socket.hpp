// A datagram socket by which the processes of a node reach each other. It has a random abstract name, so it
// leaves no file behind. It works between containers as long as all such sockets are in one network
// namespace, which runtime/bootstrap/namespaces.hpp ensures.
#pragma once

#include "base/unix_socket.hpp"

namespace vb {

class NodeSocket {
 public:
  // Throws if the system refuses.
  NodeSocket();
  NodeSocket(const NodeSocket&) = delete;
  NodeSocket& operator=(const NodeSocket&) = delete;
  ~NodeSocket();

  int get() const { return socket_.get(); }

  // Replaces every NodeSocket of this process by a socket from `make`, under the same name and descriptor.
  // None may be in use yet. False, with nothing changed, if `make` gives none.
  static bool replace_all(const std::function<Descriptor()>& make);
  // Equal for the processes of a host whose sockets reach each other.
  static std::uint64_t network();

  const std::uint64_t name;  // For UnixAddress::abstract. Any user can list these.

 private:
  void bind_name() const;
  Descriptor socket_;
};

}  // namespace vb
