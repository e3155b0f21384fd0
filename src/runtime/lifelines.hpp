// Tells when a process of another job has ended. Within a job the launcher sees to that, and neither shared
// memory nor an idle queue pair shows it. So two processes of different jobs that talk keep a TCP connection,
// on which each says only whether it is using MPI. The kernel closes it however the process ends.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "netmod/netmod.hpp"
#include "netmod/tcp/listener.hpp"

namespace vb::runtime {

// Any thread may call it.
class Lifelines {
 public:
  using Peer = netmod::Peer;
  struct Name {
    std::uint64_t job, rank;
  };
  struct Address {
    netmod::tcp::SocketAddress place;
    std::uint64_t secret;
  };
  struct Callbacks {
    std::optional<Peer> (*peer_named)(Name name);
    // `has_died` says that it was still using MPI. This may come twice for a peer.
    void (*on_end)(Peer peer, bool has_died);
  };

  // Throws if the system refuses.
  Lifelines(Name own, Callbacks callbacks);
  Address address() const { return {listener_.place, listener_.secret}; }

  // Starts to connect, unless one of the two has done so. Unless it is `essential`, it does nothing once
  // lifelines take a quarter of the descriptors.
  void watch(Peer peer, const Address& address, bool essential);
  // Whether the death of that peer could not yet be told from an orderly end.
  bool is_connecting(Peer peer);
  void set_in_use(bool in_use);
  // The service thread calls `serve` whenever the descriptor is readable.
  int descriptor() const { return poller_.get(); }
  void serve();
  // Makes the peers see this process as ended.
  void close();

 private:
  enum class Stage : std::uint8_t { dialled, greeted, answered };
  struct Greeting {
    std::uint64_t secret;
    Name from;
  };
  struct Line {
    Descriptor socket;
    Peer peer;
    Address address{};
    Stage stage = Stage::dialled;
    int dials = 0;
    bool peer_in_use = false;
  };

  void add(Line line);
  void dial(Line line);
  void greet(Line& line);
  void announce(const Line& line) const;
  // Returns the line if its peer has ended.
  std::optional<Line> advance(int socket);

  const Name own_;
  const Callbacks callbacks_;
  netmod::tcp::Listener listener_{sizeof(Greeting)};
  const Descriptor poller_;
  std::mutex mutex_;
  std::map<int, Line> lines_;        // By descriptor.
  std::map<Peer, bool> connecting_;  // It has every peer that has had a line.
  bool in_use_ = true;
};

}  // namespace vb::runtime
