// The signals that chain the steps of offloaded collectives. Each is a send on the service channel, so it
// wakes the service thread there, which a read, a write or an atomic would not.
//
//   short step        data ->
//   long step         offer or ready ->    (the receiver reads by RDMA)    <- taken
//   no registration   offer ->    <- pull    piece, piece, ... ->
#pragma once

#include <limits>

#include "runtime/runtime.hpp"

namespace vb::coll::async {

using netmod::Peer;

// Up to here the data rides in the signal, where it arrives a round trip sooner than a read could fetch it.
// Every netmod's messages are that long.
inline constexpr std::size_t short_step = 8192;

enum class Kind : std::uint32_t {
  // The subject is the call's context.
  data,     // The payload is the step's data.
  release,  // A barrier has ended. The receiver does not know who will say so.
  offer,    // Offer.
  ready,    // The same with a Name for an address and no key: the receiver has those since the init call.
  // The subject is a Name.
  key,     // netmod::Remote.
  forget,  // The persistent request is gone.
  // The subject is a Token of the process that gets the signal.
  taken,
  pull,   // Pull.
  piece,  // The next bytes.
};

struct Signal {
  std::uint64_t subject;
  std::int32_t tag;
  Kind kind;
};

// Addresses in the process that made them: of a step under way, and of a step in a plan.
using Token = std::uint64_t;
using Name = std::uint64_t;

struct Offer {
  Token sender;
  std::uint64_t size;
  netmod::Remote source;  // The address is 0 if the data is not registered.
};
struct Pull {
  Token receiver;
  std::uint64_t size;
};

inline constexpr Peer anyone = std::numeric_limits<Peer>::max();  // The sender of a release.

inline std::uint64_t address_of(const void* place) { return reinterpret_cast<std::uintptr_t>(place); }

// Needs the service channel's guard.
inline void signal(Peer to, Signal header, Bytes payload = {}) {
  runtime::service_channel().vc(to).send(runtime::Message::coll_signal, header, payload);
}

}  // namespace vb::coll::async
