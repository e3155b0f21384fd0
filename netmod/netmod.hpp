// The contract between the library and whatever moves its bytes. A netmod knows nothing of MPI, and never
// ends the job: it reports a failure, and the layer above decides. tests/netmod holds every netmod to this
// file.
//
// A Netmod exists once for each process, a Context once for each channel, and an Endpoint once for each
// context and peer. The caller serialises the use of a context and its endpoints.
#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/assert.hpp"
#include "base/bytes.hpp"
#include "memory/kind.hpp"
#include "memory/region.hpp"
#include "netmod/multicast.hpp"
#include "netmod/neighbour.hpp"

namespace vb::netmod {

using memory::Access;
using memory::Key;
using memory::MemoryRegion;
using Peer = std::uint32_t;

enum class [[nodiscard]] Post{
    done,    // The operation needs nothing more from the caller.
    posted,  // It has incremented Completion::pending, and a later poll decrements that.
    retry,   // Nothing happened: a queue is full or the connection is not up yet. Poll, then ask again.
    failed,  // Nothing happened, and nothing will: the endpoint has failed or is closed.
};

enum class Status : std::uint8_t {
  ok,
  failed,     // The endpoint failed or was closed first. The operation may have taken effect in part.
  cancelled,  // Set only by the layers above.
  // An atomic has taken effect, but a link failed before its `old` value came back. The endpoint goes on.
  // This never happens if `old` is null or the atomic adds 0.
  reply_lost,
  device_failed,  // Set only by the layers above, for a memory::DeviceError here or at the peer.
  revoked,        // Set only by the layers above.
};

// Counts unfinished operations. `status` keeps the last one that was not ok, until its owner resets it.
struct Completion {
  std::uint32_t pending = 0;
  Status status = Status::ok;
  void (*on_zero)(Completion&) = nullptr;

  void finish(Status result = Status::ok) {
    VB_ASSERT(pending > 0);
    if (result != Status::ok) [[unlikely]]
      status = result;
    if (--pending == 0 && on_zero != nullptr) on_zero(*this);
  }
  // Whether the caller can stop retrying this post. A failed post is recorded in `status`.
  bool settles(Post post) {
    if (post == Post::failed) status = Status::failed;
    return post != Post::retry;
  }
};

struct Failure {
  // The context itself cannot go on, as when its device has died. Its operations may never finish.
  static constexpr Peer all_peers = std::numeric_limits<Peer>::max();
  Peer peer;
  std::string reason;            // "The cause; the remedy", for a user to read.
  std::exception_ptr exception;  // Set instead of `reason` if a poll has thrown.
};

// A message is a type, a header and a payload. Those from one endpoint arrive in order, at the context of
// the same channel.
using MessageType = std::uint8_t;
inline constexpr std::size_t message_types = 32;
struct Header {
  std::uint64_t first, second;
};

struct Receiver {
  // A handler may send, but may not poll or close. Its payload is 8-byte aligned and lasts for the call.
  using Handler = void (*)(Receiver& self, Peer from, Header header, Bytes payload);
  std::array<Handler, message_types> handlers{};
  // The peer-failed event. It comes once for an endpoint, inside `endpoint`, a poll or a post, and before any
  // post answers `failed` or any completion has that status. No message of that peer follows it, and the
  // completions in flight all finish in later polls. It may not call the netmod.
  void (*on_failure)(Receiver& self, const Failure& failure) noexcept = nullptr;
};

struct Remote {
  std::uint64_t address;
  Key key;
};
struct Segment {
  std::uint64_t address, length;  // Never empty.
  Key key;
};

// A Key has room for two rails. These are a range's keys on the third and later ones, with 0 for none.
using FurtherKeys = std::array<std::uint32_t, 6>;

// What an endpoint can do, and the message sizes at which the protocol should change.
struct Capabilities {
  std::size_t max_payload = 0;   // Of a message, put_copy or get_copy.
  std::size_t max_segments = 0;  // In one put or get; 0 if the endpoint has no Rdma.
  std::size_t max_transfer = 0;  // Bytes in one put or get.
  bool atomics = false;
  // Longer data goes in fragments, so that the receiver copies one while the sender copies the next.
  std::size_t max_unfragmented = 8192;
  // Longer data waits for its receive, whatever VERBENA_EAGER_LIMIT allows, because it can then go by RDMA.
  std::size_t max_eager = std::numeric_limits<std::size_t>::max();
};

// Operations that need no help from the target's application. They share one order with the endpoint's
// messages, except that anything may overtake a get or an atomic unless `fence` is called between the two.
// A get from an Access::source region is in no order at all.
class Rdma {
 public:
  // Completion of a put frees the source; only `flush` says that the data is in the target's memory.
  virtual Post put(std::span<const Segment> from, Remote to, Completion& completion) = 0;
  virtual Post get(std::span<const Segment> to, Remote from, Completion& completion) = 0;
  // A get that may also take one of the rails on which both ends have keys.
  virtual Post get_striped(std::span<const Segment> to, const FurtherKeys& /*local*/, Remote from,
                           const FurtherKeys& /*remote*/, Completion& completion) {
    return get(to, from, completion);
  }
  // These are for unregistered memory, which goes through the netmod's buffers.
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
  Endpoint(Peer peer, const Capabilities& capabilities) : peer(peer), capabilities(capabilities) {}
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  virtual ~Endpoint() = default;

  // Copies the payload, so it never answers `posted`.
  virtual Post send(MessageType type, Header header, const void* payload, std::size_t size) = 0;
  // Sends in two steps, so that the payload can be built in place. If `reserve` returns null, `refusal` says
  // why. Otherwise `commit` must come next, and returns `done` or `failed`.
  virtual std::byte* reserve(std::size_t size) = 0;
  virtual Post commit(MessageType type, Header header, std::size_t size) = 0;
  Post refusal() const { return usable() ? Post::retry : Post::failed; }
  virtual Rdma* rdma() { return nullptr; }
  virtual Neighbour* neighbour() { return nullptr; }

  // False once the endpoint has failed or is closed, and then for good.
  bool usable() const { return usable_; }
  // Gives the connection up and frees what it holds, with no event; the object stays until its context goes.
  // What was sent may be lost, completions in flight finish in later polls, and the peer's messages are
  // dropped. The peer is not told, and may later find its own endpoint failed. It may be called again.
  void close() {
    usable_ = false;
    release();
  }
  // Whether the peer is known to have ended. A process of this job can end only after `expect_departures`.
  virtual bool peer_exited() const { return false; }

  const Peer peer;
  bool streaming = false;  // Whether to fill the last reservation with non-temporal stores.

 private:
  friend class Context;
  // Frees the endpoint's resources after a failure or a close, and may be called several times. From then on
  // every post must return `failed`.
  virtual void release() = 0;
  bool usable_ = true;

 public:
  // The netmod keeps them; endpoints that are alike may share one. They stand last to avoid padding.
  const Capabilities& capabilities;
};

class Context {
 public:
  explicit Context(Receiver& receiver) : receiver(receiver) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  virtual ~Context() = default;

  // It connects now or at the first post that needs to. The peer answers without the help of its application.
  // A peer that cannot be reached gets an endpoint that fails; this throws only if the process is out of
  // memory or descriptors.
  virtual Endpoint& endpoint(Peer peer) = 0;
  // Whether that peer is known to have chosen this netmod for its messages to this channel.
  virtual bool called_by(Peer /*peer*/) { return false; }
  // Says that a process has ended. It runs the handlers of the messages that have arrived from
  // it, and then closes its endpoint. It may throw, and may be called again.
  virtual void peer_ended(Peer /*peer*/) {}
  // Runs handlers and completions; true if there were any. An exception, the netmod's or a handler's, becomes
  // a failure of all peers, since a message may be half handled.
  [[gnu::always_inline]] bool poll() noexcept {
    try {
      return progress();
    } catch (...) {
      report_exception();
      return true;
    }
  }
  // After `arm`, the next message, completion, failure or new connection makes `descriptor` readable.
  // To sleep: arm, poll once more, wait, disarm.
  virtual void arm() = 0;
  virtual void disarm() = 0;
  virtual int descriptor() const = 0;
  // Makes `descriptor` readable if the context is armed. Only a netmod of the role `node` must have it.
  virtual void interrupt() {}
  // Whether the caller should arm again soon even if nothing arrives, for a request that may need repeating.
  virtual bool needs_timeout() const { return false; }
  // Whether everything sent would still arrive if this process ended now, leaving out the endpoints that are
  // not usable. Poll and ask again until it is.
  virtual bool drained() { return true; }
  // From any thread. Whether a peer or a timer needs a poll even if the caller expects nothing, for instance
  // to repeat a lost message. The service thread is woken after this has become true.
  virtual bool wants_poll() const { return false; }

  // The rest is for the netmod, on the thread that is using the context.

  // Raises the peer-failed event and releases the endpoint, unless it is no longer usable.
  void report_failure(Endpoint& endpoint, std::string reason);
  void report_failure_of_all(std::string reason);
  Receiver& receiver;

 private:
  virtual bool progress() = 0;
  [[gnu::cold]] void report_exception() noexcept;
};

struct Job {
  Peer self;
  std::uint32_t size;
  std::span<const Peer> neighbours;  // The processes on this host, this one too, in rising order.
  unsigned channels;                 // Of this process. Channel 0 is the service thread's.
  // Returns what this netmod's `address` returned in that peer. It is slow, since it asks the launcher.
  std::function<std::string(Peer)> address_of;
  std::uint32_t most_remote_job_peers = 0;  // Their numbers follow the ranks, and are valid only here.
  bool outlives_peers = false;              // The process goes on when a peer dies.
};

class Netmod {
 public:
  virtual ~Netmod() = default;
  virtual std::string_view name() const = 0;  // Of its row in netmod/table.hpp.
  // What every endpoint supports at least. A window needs to know that before it has any endpoint.
  virtual const Capabilities& capabilities() const = 0;
  // What a peer needs to connect: any bytes. The launcher carries them, so they should be few.
  virtual std::string address() const = 0;
  // For the role `fabric`, one of the words in netmod/table.hpp. Ports of different fabrics cannot talk.
  virtual std::string_view fabric() const { return {}; }
  // For the role `fabric`. Processes of different jobs can connect only if this is the same for both.
  virtual std::string compatibility() const { return std::string(fabric()); }
  // From any thread. Introduces a process of another job, with its `address`. Both must have met the other
  // before either asks for an endpoint.
  virtual void meet(Peer /*peer*/, std::string_view /*address*/) {}
  // From any thread, for such a process that calls this too. Sends it a packet that may be lost, and returns
  // whether one of its own has arrived. A netmod that has no such packets returns true.
  virtual bool probe(Peer /*peer*/) { return true; }
  // The rate of its ports together, in megabits a second; 0 if that is not known.
  virtual std::uint32_t megabits() const { return 0; }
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
  // The same for the rail with that place in FurtherKeys. Null if there is none, or if it is not worth it.
  virtual std::shared_ptr<const MemoryRegion> register_on_further_rail(std::size_t /*place*/,
                                                                       const void* /*address*/,
                                                                       std::size_t /*length*/, Access,
                                                                       std::uint64_t /*layout*/) {
    return {};
  }
  // From any thread. Whether RDMA works on that kind of memory. The first call for a kind may try that out.
  virtual bool reaches(const memory::MemoryKind& /*kind*/) { return false; }
  // As `register_memory`, for such memory. A window's region takes no atomics.
  virtual std::shared_ptr<const MemoryRegion> register_device_memory(const memory::MemoryKind& /*kind*/,
                                                                     const void* /*address*/,
                                                                     std::size_t /*length*/, Access) {
    return {};
  }
  // Starts to join the multicast group that `choice` picks. Throws if it cannot.
  virtual std::unique_ptr<Multicast> join_multicast(std::uint64_t choice);
  // The service thread calls `serve` whenever this descriptor (-1: none) is readable. A failure that it finds
  // reaches the contexts concerned in their own polls.
  virtual int service_descriptor() const { return -1; }
  virtual void serve() {}
  // Called as the job finalizes. From then on a peer's exit is a failure only if an operation still needs
  // that peer.
  virtual void expect_departures() {}
  // The last call, as the process exits.
  virtual void close() {}
};

}  // namespace vb::netmod
