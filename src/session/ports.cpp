#include "session/ports.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <cinttypes>
#include <map>
#include <mutex>

#include "base/setting.hpp"
#include "base/text.hpp"
#include "coll/construct.hpp"
#include "runtime/strangers.hpp"

namespace vb::session {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
namespace tcp = netmod::tcp;

IntegerSetting timeout{"connect_timeout",
                       300,
                       {0, 1'000'000},
                       "Seconds that MPI_Comm_connect waits for an accept; 0 for no limit.",
                       Change::any_time};

constexpr auto never = Clock::time_point::max();
constexpr std::uint64_t join_secret =
    0x316e696f4a627256;  // The user's socket needs none, but may be a mistake.

struct Greeting {
  std::uint64_t secret;
  std::uint64_t nonce = tcp::random_number();
  runtime::Identity identity = runtime::own_identity();
};

struct Listener {
  Descriptor socket;
  std::uint64_t secret;
};
constinit std::mutex mutex;
auto& ports = *new std::map<std::string, std::shared_ptr<Listener>, std::less<>>;

[[noreturn]] void reject_port(std::string_view name) {
  fail(MPI_ERR_PORT, "\"{:.80}\" is no port that this process has open; pass a name from MPI_Open_port",
       name);
}

// False if the connection has ended or the time is up. Other communication goes on meanwhile.
bool pass(int socket, bool sending, void* data, std::size_t size, Clock::time_point deadline) {
  auto* next = static_cast<std::byte*>(data);
  bool broken = false;
  runtime::wait_until(runtime::channel(1), [&] {
    const ssize_t moved = sending ? send(socket, next, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                                  : recv(socket, next, size, MSG_DONTWAIT);
    broken = moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR);
    next += std::max<ssize_t>(moved, 0);
    size -= std::max<ssize_t>(moved, 0);
    return size == 0 || broken || Clock::now() > deadline;
  });
  return size == 0;
}
bool tell(int socket, auto value, Clock::time_point deadline) {
  return pass(socket, true, &value, sizeof value, deadline);
}
bool hear(int socket, auto& value, Clock::time_point deadline) {
  return pass(socket, false, &value, sizeof value, deadline);
}

coll::Bridge bridge(const Greeting& own, const Greeting& other) {
  return {.remote_leader = runtime::admit(other.identity), .nonce = own.nonce ^ other.nonce};
}

Ref<comm::Comm> meet(comm::Comm& comm, int root, const coll::FindBridge& find_bridge) {
  runtime::own_identity();
  return coll::create_intercomm(comm, root, find_bridge);
}

}  // namespace

std::string open_port() {
  tcp::Place place{};
  auto listener = std::make_shared<Listener>(Listener{tcp::listen_anywhere(place), tcp::random_number()});
  std::string name = fmt::format("verbena-{:08x}-{:04x}-{:016x}", place.ip, place.port, listener->secret);
  const std::lock_guard lock(mutex);
  ports.emplace(name, std::move(listener));
  return name;
}

void close_port(std::string_view name) {
  const std::lock_guard lock(mutex);
  if (ports.erase(std::string(trim(name))) == 0) reject_port(name);
}

Ref<comm::Comm> accept(comm::Comm& comm, int root, const Port& port, const std::function<void()>& check) {
  return meet(comm, root, [&] {
    const std::string name = port();
    const auto listener = [&] {
      const std::lock_guard lock(mutex);
      const auto found = ports.find(trim(name));
      if (found == ports.end()) reject_port(name);
      return found->second;
    }();
    for (;;) {
      Descriptor call;
      runtime::wait_until(runtime::channel(1), [&] {
        if (call = tcp::answer(listener->socket); !call && check) check();
        return static_cast<bool>(call);
      });
      // A caller greets at once, and confirms that it has not given up. Anything else is dropped.
      const Greeting own{listener->secret};
      Greeting other{};
      char confirmation = 0;
      if (hear(call.get(), other, Clock::now() + 10s) && other.secret == own.secret &&
          tell(call.get(), own, never) && hear(call.get(), confirmation, never))
        return bridge(own, other);
    }
  });
}

Ref<comm::Comm> connect(comm::Comm& comm, int root, const Port& port, std::optional<std::int64_t> patience) {
  return meet(comm, root, [&] {
    const std::string name = lower(trim(port()));
    tcp::Place place{};
    Greeting own{}, other{};
    int end = 0;
    if (std::sscanf(name.c_str(), "verbena-%8x-%4x-%16" SCNx64 "%n", &place.ip, &place.port, &own.secret,
                    &end) != 3 ||
        end != std::ssize(name))
      fail(MPI_ERR_PORT, "\"{:.80}\" is not the name of a port; pass one from Verbena's MPI_Open_port", name);
    const std::int64_t seconds = patience.value_or(timeout.get());
    const auto deadline =
        seconds > 0 ? Clock::now() + std::chrono::seconds(std::min<std::int64_t>(seconds, INT32_MAX)) : never;
    const Descriptor call = tcp::dial(place);
    if (!tell(call.get(), own, deadline) || !hear(call.get(), other, deadline) ||
        other.secret != own.secret || !tell(call.get(), '!', never)) {
      fail(MPI_ERR_PORT, "port {} {}; check that its job runs and calls MPI_Comm_accept", name,
           Clock::now() > deadline
               ? "has not answered in the time that VERBENA_CONNECT_TIMEOUT or the hint allows"
               : "is closed or out of reach");
    }
    return bridge(own, other);
  });
}

Ref<comm::Comm> join(comm::Comm& alone, int socket) {
  return meet(alone, 0, [&] {
    const Greeting own{join_secret};
    Greeting other{};
    if (!tell(socket, own, never) || !hear(socket, other, never) || other.secret != join_secret)
      fail(MPI_ERR_ARG,
           "fd {} is no socket whose other end is in MPI_Comm_join; connect it, and leave it idle", socket);
    return bridge(own, other);
  });
}

}  // namespace vb::session
