// The contract between the library and whatever moves its bytes. A netmod knows nothing of MPI.
//
// A Netmod exists once per process, a Context once per channel, an Endpoint once per context and peer.
// The caller serialises the use of a context and its endpoints. A broken connection ends the job
// (`abort_job`).
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.hpp"

namespace vb::netmod {

using Peer = std::uint32_t;

enum class [[nodiscard]] Post{
    done,    // The operation needs nothing more from the caller.
    posted,  // It added one to the Completion, which a later poll takes off.
    retry,   // Nothing happened: a queue is full or the connection is not up yet. Poll, then ask again.
};

struct Completion {
  std::uint32_t pending = 0;
  void (*on_zero)(Completion&) = nullptr;
  void finish() {
    if (--pending == 0 && on_zero != nullptr) on_zero(*this);
  }
};

// A message is a type, a header and a payload. Those from one endpoint arrive in order, at the context of
// the same channel. A handler may send but not poll; its payload is 8-byte aligned and lasts for the call.
using MessageType = std::uint8_t;
inline constexpr std::size_t message_types = 32;
struct Header {
  std::uint64_t first, second;
};
struct Receiver {
  using Handler = void (*)(Receiver& self, Peer from, Header header, Bytes payload);
  std::array<Handler, message_types> handlers{};
};

// Registered memory, until the last owner lets go.
using Key = std::uint64_t;
struct MemoryRegion {
  Key local_key, remote_key;
};
enum class Access {
  source,       // Read by either side; may be a read-only mapping. May come from a cache.
  destination,  // Written by a local get. May come from a cache.
  window,       // Read, written and updated atomically by peers. Never cached.
};
struct Remote {
  std::uint64_t address;
  Key key;
};
struct Segment {
  std::uint64_t address, length;  // Never empty.
  Key key;
};

struct Limits {
  std::size_t max_payload = 0;   // Of a message, put_copy or get_copy.
  std::size_t max_segments = 0;  // In one put or get; 0 if the netmod has no Rdma.
  std::size_t max_transfer = 0;  // Bytes in one put or get.
  bool atomics = false;
};

// Operations that need no help from the target's application. They share one order with the endpoint's
// messages, except that anything may overtake a get or an atomic unless `fence` is called between the two.
// A get from an Access::source region is in no order at all.
class Rdma {
 public:
  // Completion of a put frees the source; only `flush` says that the data is in the target's memory.
  virtual Post put(std::span<const Segment> from, Remote to, Completion& completion) = 0;
  virtual Post get(std::span<const Segment> to, Remote from, Completion& completion) = 0;
  // The same for unregistered memory, through the netmod's buffers.
  virtual Post put_copy(Bytes from, Remote to) = 0;
  virtual Post get_copy(std::span<std::byte> to, Remote from, Completion& completion) = 0;
  // On an aligned 64-bit word. `old` receives its earlier value; it may be unaligned, unregistered or null.
  virtual Post fetch_add(Remote word, std::uint64_t add, void* old, Completion& completion) = 0;
  virtual Post compare_swap(Remote word, std::uint64_t expected, std::uint64_t desired, void* old,
                            Completion& completion) = 0;
  virtual void fence() = 0;
  // Completes when every earlier put is in the target's memory; `done` at once if that is already known.
  virtual Post flush(Completion& completion) = 0;

 protected:
  ~Rdma() = default;
};

class Endpoint {
 public:
  virtual ~Endpoint() = default;
  // Copies the payload: done or retry.
  virtual Post send(MessageType type, Header header, const void* payload, std::size_t size) = 0;
  // The same in two steps, to build the payload in place. Null means retry; otherwise `commit` comes next.
  virtual std::byte* reserve(std::size_t size) = 0;
  virtual void commit(MessageType type, Header header, std::size_t size) = 0;
  virtual Rdma* rdma() { return nullptr; }
  // Whether the peer is known to have ended. Only a process of another job can end before this one.
  virtual bool closed() const { return false; }

  bool streaming = false;  // Whether the last reservation had better be written past the caches.
};

class Context {
 public:
  virtual ~Context() = default;
  // Starts to connect if need be. The peer answers without the help of its application.
  virtual Endpoint& endpoint(Peer peer) = 0;
  // Whether that peer is known to have chosen this netmod for its messages to this channel.
  virtual bool called_by(Peer /*peer*/) { return false; }
  // Runs handlers and completions; true if there were any.
  virtual bool poll() = 0;
  // After `arm`, the next message, completion or new connection makes `descriptor` readable.
  // To sleep: arm, poll once more, wait, disarm.
  virtual void arm() = 0;
  virtual void disarm() = 0;
  virtual int descriptor() const = 0;
  // Whether everything sent would still arrive if this process ended now. Poll and ask again until it is.
  virtual bool drained() { return true; }
};

struct Job {
  Peer self;
  std::uint32_t size;
  std::span<const Peer> neighbours;             // The processes on this host, this one too, in rising order.
  unsigned channels;                            // Of this process. Channel 0 is the service thread's.
  std::function<std::string(Peer)> address_of;  // What `address` of this netmod gave there. Slow.
};

inline constexpr const char *infiniband = "InfiniBand", *roce = "RoCE";

class Netmod {
 public:
  virtual ~Netmod() = default;
  virtual std::string_view name() const = 0;
  virtual const Limits& limits() const = 0;
  virtual std::string address() const = 0;  // Any bytes: up to 128, except for UCX.
  // For verbs, one of the two above. Ports of different kinds cannot talk.
  virtual std::string_view fabric() const { return {}; }
  // The device, and why it was chosen, for people to read.
  virtual std::string device_text() const { return {}; }
  // Called for every channel, in order, before the address is published.
  virtual std::unique_ptr<Context> open(unsigned channel, Receiver& receiver) = 0;
  // From any thread. Null if the memory cannot be registered. If the range spans pages that are not the
  // caller's, `layout` is a nonzero hash of those that are, and a cache reuses the region for no other.
  virtual std::shared_ptr<const MemoryRegion> register_memory(const void* /*address*/, std::size_t /*length*/,
                                                              Access, std::uint64_t /*layout*/ = 0) {
    return {};
  }
  // The service thread calls `serve` whenever this descriptor (-1: none) is readable.
  virtual int service_descriptor() const { return -1; }
  virtual void serve() {}
  // From now on a peer that ends is no fault, unless something for it is left undone.
  virtual void expect_departures() {}
  // The last call, as the process exits.
  virtual void close() {}
};

// These throw if a setting is wrong or the system refuses.
std::unique_ptr<Netmod> open_shm(Job job);
// Null, and `why_not`, if the host has no usable device, or if the job has no `need` of one. A device that
// the user named is checked even then.
std::unique_ptr<Netmod> open_verbs(Job job, bool need, std::string& why_not);
std::unique_ptr<Netmod> open_ucx(Job job);

}  // namespace vb::netmod
