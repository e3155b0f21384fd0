// Joins two groups that share no communicator. Their leaders exchange cards over a TCP connection, and
// then close it.
#pragma once

#include <functional>
#include <optional>

#include "comm/comm.hpp"

namespace vb::session {

std::string open_port();
void close_port(std::string_view name);

// Collective over `comm`. Only the root calls `port`; if that throws, all do. Accepting goes on until
// `check` throws.
using Port = std::function<std::string()>;
Ref<comm::Comm> accept(comm::Comm& comm, int root, const Port& port, const std::function<void()>& check = {});
// Gives up after `timeout_seconds`, unless that is 0. The default is VERBENA_CONNECT_TIMEOUT.
Ref<comm::Comm> connect(comm::Comm& comm, int root, const Port& port,
                        std::optional<std::int64_t> timeout_seconds = {});
// `alone` holds just this process, and `socket` leads to another that calls this too.
Ref<comm::Comm> join(comm::Comm& alone, int socket);

}  // namespace vb::session
