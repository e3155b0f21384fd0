// The overlay's links as TCP connections. The kernel closes one however its process ends, and refuses a new
// one.
#pragma once

#include <string>

#include "netmod/tcp/listener.hpp"
#include "runtime/fault/overlay.hpp"

namespace vb::runtime {

// Two processes that dial each other at once have two connections for their link.
class Links {
 public:
  void dial(ProcessName name, netmod::tcp::SocketAddress place, std::uint64_t secret);
  // It only queues the notice, so that a burst takes one packet.
  void send(ProcessName to, const Notice& notice);
  void hang_up(ProcessName name);
  bool is_acknowledged(ProcessName name, Overlay::Clock::duration within) const;
  void flush();
  // Flushes, sleeps until something arrives, `wake` is readable or the time is `due`, and tells the overlay.
  void serve(Overlay& overlay, int wake, Overlay::Clock::time_point due);

  ProcessName own{};
  netmod::tcp::Listener listener{sizeof(Greeting)};

 private:
  struct Greeting {
    std::uint64_t secret;
    ProcessName from;
  };
  struct Connection {
    Descriptor socket;  // Closed once the connection has ended.
    ProcessName name;
    netmod::tcp::SocketAddress place{};
    int dials = 0;  // 0 once it has been answered. Until then `out` keeps all, for the next try.
    std::string out{}, in{};
    std::size_t sent = 0;
    int error = 0;  // Of a send.
  };
  static void flush(Connection& connection);
  static void read(Connection& connection, Overlay& overlay);

  std::multimap<ProcessName, Connection> connections_;
};

}  // namespace vb::runtime
