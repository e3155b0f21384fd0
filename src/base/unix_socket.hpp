// Unix datagram sockets, and passing descriptors through them with SCM_RIGHTS. Nothing here blocks, except
// where it says so.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "base/descriptor.hpp"

namespace vb {

class UnixAddress {
 public:
  // A name in no file system. It is looked up in the network namespace in which the socket was made,
  // whichever process holds the socket now.
  static UnixAddress abstract(std::uint64_t number);
  // Nothing if the path is too long for a socket.
  static std::optional<UnixAddress> file(std::string_view path);

  sockaddr* get() const { return reinterpret_cast<sockaddr*>(const_cast<sockaddr_un*>(&address_)); }
  socklen_t size() const { return size_; }

 private:
  explicit UnixAddress(std::string_view name);
  sockaddr_un address_{AF_UNIX};
  socklen_t size_;
};

// Throws if the system refuses.
Descriptor make_unix_socket();

// One message of a word and a descriptor. `to` is null for a connected socket. False, with errno, on failure.
bool send_descriptor(int socket, int passed, std::uint64_t word = 0, const UnixAddress* to = nullptr);
// Waits for such a message. Empty if the connection ends first.
Descriptor await_descriptor(int socket, const std::function<void()>& meanwhile = {});

// Asks the process at `server` for the descriptor that it knows by `key`, and waits for the answer, calling
// `meanwhile` every millisecond. Empty, with errno, if the server cannot be reached, ends or has none.
Descriptor request_descriptor(int socket, const UnixAddress& server, std::uint64_t key,
                              const std::function<void()>& meanwhile = {});
// The other side: answers some of the requests that wait. Anyone can send one, so keys must be secret.
void answer_descriptor_requests(int socket, const std::function<Descriptor(std::uint64_t key)>& find);

}  // namespace vb
