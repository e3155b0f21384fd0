#include "base/unix_socket.hpp"

#include <poll.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>

#include "base/error.hpp"

namespace vb {
namespace {

struct Message {
  Message() = default;
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  std::uint64_t word = 0;
  iovec data{&word, sizeof word};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  // With CMSG_LEN and not CMSG_SPACE, the kernel delivers one descriptor, and closes any more that an unknown
  // sender has attached.
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = CMSG_LEN(sizeof(int))};
};

struct Received {
  std::uint64_t word;
  Descriptor passed;
};

std::optional<Received> receive(int socket) {
  Message message;
  if (recvmsg(socket, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) return std::nullopt;
  int passed = -1;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS)
    std::memcpy(&passed, CMSG_DATA(rights), sizeof passed);
  // For a caller that expects a descriptor.
  errno = (message.header.msg_flags & MSG_CTRUNC) != 0 ? EMFILE : ECONNRESET;
  return Received{message.word, Descriptor(passed)};
}

// Waits for a millisecond, or until `socket` (-1: none) is readable.
void pause_for(int socket, const std::function<void()>& meanwhile) {
  if (meanwhile) meanwhile();
  pollfd answer{socket, POLLIN};
  poll(&answer, 1, 1);
}

}  // namespace

UnixAddress::UnixAddress(std::string_view name)
    : size_(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size())) {
  name.copy(address_.sun_path, name.size());
}

UnixAddress UnixAddress::abstract(std::uint64_t number) {
  return UnixAddress(fmt::format("{}verbena-{:016x}", '\0', number));
}

std::optional<UnixAddress> UnixAddress::file(std::string_view path) {
  return path.size() < sizeof(sockaddr_un::sun_path) ? std::optional(UnixAddress(path)) : std::nullopt;
}

Descriptor make_unix_socket() {
  Descriptor made(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!made)
    throw_setup_error("cannot make a Unix socket: {}; check the limit on open files", errno_text(errno));
  return made;
}

bool send_descriptor(int socket, int passed, std::uint64_t word, const UnixAddress* to) {
  Message message;
  message.word = word;
  if (to != nullptr) {
    message.header.msg_name = to->get();
    message.header.msg_namelen = to->size();
  }
  const cmsghdr rights{
      .cmsg_len = CMSG_LEN(sizeof passed), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(message.control.data(), &rights, sizeof rights);
  std::memcpy(&message.control[CMSG_LEN(0)], &passed, sizeof passed);
  return sendmsg(socket, &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

Descriptor await_descriptor(int socket, const std::function<void()>& meanwhile) {
  for (;; pause_for(socket, meanwhile)) {
    if (auto answer = receive(socket)) return std::move(answer->passed);
    if (errno != EAGAIN) return {};
  }
}

// The request carries one end of a new connection for the answer. So nobody else can answer, and the
// connection ends if the server drops the request or dies with it.
Descriptor request_descriptor(int socket, const UnixAddress& server, std::uint64_t key,
                              const std::function<void()>& meanwhile) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return {};
  const Descriptor own(ends[0]);
  for (const Descriptor theirs(ends[1]); !send_descriptor(socket, theirs.get(), key, &server);) {
    // The server's queue is full, or this user has too many descriptors on their way.
    if (errno != EAGAIN && errno != ETOOMANYREFS) return {};
    pause_for(-1, meanwhile);
  }
  return await_descriptor(own.get(), meanwhile);
}

void answer_descriptor_requests(int socket, const std::function<Descriptor(std::uint64_t key)>& find) {
  constexpr int most_at_once = 64;  // A flood must not keep the caller from its other work.
  for (int answered = 0; answered < most_at_once; ++answered) {
    const auto request = receive(socket);
    if (!request) return;
    if (const Descriptor found = find(request->word)) send_descriptor(request->passed.get(), found.get());
  }
}

}  // namespace vb
