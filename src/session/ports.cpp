#include "session/ports.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <cinttypes>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "coll/construct.hpp"
#include "netmod/tcp/listener.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::session {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
namespace tcp = netmod::tcp;

IntegerSetting timeout{Category::runtime,
                       "connect_timeout",
                       300,
                       {0, 1'000'000},
                       "Seconds that MPI_Comm_connect waits for an accept; 0 for no limit.",
                       Change::any_time};

constexpr auto never = Clock::time_point::max();
// The user's socket needs no secret, but this detects one whose other end is not in MPI_Comm_join.
constexpr std::uint64_t join_secret = 0x316e696f4a627256;

struct Greeting {
  std::uint64_t secret;
  std::uint64_t nonce = tcp::random_number();
  std::uint64_t card_size = runtime::own_card().size();
};

constinit std::mutex mutex;
auto& ports = *new std::map<std::string, std::shared_ptr<tcp::Listener>, std::less<>>;

// A port's name without its secret, since a job's output is often there for all to read.
std::string for_message(std::string_view name) {
  const std::size_t start = lower(name).find("verbena-");
  constexpr std::size_t open_part = std::string_view("verbena-00000000-0000-").size();
  if (start == std::string::npos || name.size() <= start + open_part) return std::string(name.substr(0, 80));
  return fmt::format("{:.80}...", name.substr(0, start + open_part));
}

[[noreturn]] void reject_port(std::string_view name) {
  throw_mpi_error(MPI_ERR_PORT,
                  "\"{}\" is no port that this process has open; pass a name from MPI_Open_port",
                  for_message(name));
}

// Sends or receives all of `data`, and makes MPI progress meanwhile. Returns false if the time is up or the
// connection has ended; errno then says how, or is 0.
bool transfer(int socket, bool sending, void* data, std::size_t size, Clock::time_point deadline) {
  auto* next = static_cast<std::byte*>(data);
  bool broken = false;
  int error = 0;
  runtime::wait_until(runtime::channel(1), [&] {
    const ssize_t moved = sending ? send(socket, next, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                                  : recv(socket, next, size, MSG_DONTWAIT);
    error = moved < 0 ? errno : 0;
    broken = moved <= 0 && error != EAGAIN && error != EINTR;
    next += std::max<ssize_t>(moved, 0);
    size -= std::max<ssize_t>(moved, 0);
    return size == 0 || broken || Clock::now() > deadline;
  });
  errno = error;
  return size == 0;
}
bool send_value(int socket, auto value, Clock::time_point deadline) {
  return transfer(socket, true, &value, sizeof value, deadline);
}
bool receive_value(int socket, auto& value, Clock::time_point deadline) {
  return transfer(socket, false, &value, sizeof value, deadline);
}

// Connects to a port, and returns the connection and its `answer`. A port that is flooded with other
// connections may drop this one, or leave it unanswered until the next accept.
Descriptor greet(tcp::SocketAddress place, const Greeting& own, Greeting& answer,
                 Clock::time_point deadline) {
  for (int dials = 0; dials < tcp::most_dials; ++dials) {
    Descriptor connection = tcp::dial(place);
    if (send_value(connection.get(), own, deadline) && receive_value(connection.get(), answer, deadline))
      return connection;
    if (!tcp::was_dropped(errno) && errno != ETIMEDOUT) break;
  }
  return {};
}

// Returns the other leader's, or nothing if the connection has ended.
template <class T>
std::optional<T> swap_value(int socket, T own) {
  T other{};
  return send_value(socket, own, never) && receive_value(socket, other, never) ? std::optional(other)
                                                                               : std::nullopt;
}

// Both leaders probe until each has heard the other, or one gives up. So they come to the same result.
bool fabric_joins(int socket, runtime::Peer leader) {
  enum class Heard : std::uint8_t { no, not_yet, yes };
  constexpr auto patience = 5s;
  for (const auto deadline = Clock::now() + patience;; std::this_thread::sleep_for(1ms)) {
    const Heard own = runtime::probe_fabric(leader) ? Heard::yes
                      : Clock::now() < deadline     ? Heard::not_yet
                                                    : Heard::no;
    const Heard both = std::min(own, swap_value(socket, own).value_or(Heard::no));
    if (both != Heard::not_yet) return both == Heard::yes;
  }
}

// Follows the greetings. The leaders swap their cards, and return once each is ready for the other's
// messages. Gives nothing if the other has given up meanwhile.
std::optional<coll::Bridge> meet_leader(int socket, const Greeting& own, const Greeting& other) {
  constexpr std::size_t longest_card = 1 << 16;
  std::string ours = runtime::own_card(), theirs(std::min<std::size_t>(other.card_size, longest_card), '\0');
  if (!transfer(socket, true, ours.data(), ours.size(), never) ||
      !transfer(socket, false, theirs.data(), theirs.size(), never))
    return std::nullopt;
  const runtime::Peer leader = runtime::admit(theirs);
  auto joining = runtime::begin_joining(leader);
  if (!swap_value(socket, '!')) return std::nullopt;
  if (!fabric_joins(socket, leader)) {
    runtime::take_off_fabric(leader);
    if (!swap_value(socket, '!')) return std::nullopt;
    warn(
        "the other job's RDMA port and this one's do not reach each other, so messages between the jobs go "
        "over TCP; check VERBENA_DEVICE in both");
  }
  // A job ends if any of its processes dies, so this one lifeline is enough for the death to be noticed.
  if (runtime::in_remote_job(leader)) runtime::await_lifeline(leader);
  return coll::Bridge{
      .remote_leader = leader, .nonce = own.nonce ^ other.nonce, .joining = std::move(joining)};
}

Ref<comm::Comm> join_groups(comm::Comm& comm, int root, const coll::FindBridge& find_bridge) {
  runtime::own_card();
  return coll::create_intercomm(comm, root, find_bridge);
}

}  // namespace

std::string open_port() {
  auto listener = std::make_shared<tcp::Listener>(sizeof(Greeting));
  const tcp::SocketAddress place = listener->place;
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
  return join_groups(comm, root, [&] {
    const std::string name = port();
    const auto listener = [&] {
      const std::lock_guard lock(mutex);
      const auto found = ports.find(trim(name));
      if (found == ports.end()) reject_port(name);
      return found->second;
    }();
    for (;;) {
      Descriptor connection;
      Greeting other{};
      runtime::wait_until(runtime::channel(1), [&] {
        if (connection = listener->answer(&other); !connection && check) check();
        return static_cast<bool>(connection);
      });
      const Greeting own{listener->secret};
      if (!send_value(connection.get(), own, never)) continue;
      if (const auto bridge = meet_leader(connection.get(), own, other)) return *bridge;
    }
  });
}

Ref<comm::Comm> connect(comm::Comm& comm, int root, const Port& port,
                        std::optional<std::int64_t> timeout_seconds) {
  return join_groups(comm, root, [&] {
    const std::string name = lower(trim(port()));
    tcp::SocketAddress place{};
    Greeting own{}, other{};
    int end = 0;
    if (std::sscanf(name.c_str(), "verbena-%8x-%4x-%16" SCNx64 "%n", &place.ip, &place.port, &own.secret,
                    &end) != 3 ||
        end != std::ssize(name))
      throw_mpi_error(MPI_ERR_PORT, "\"{}\" is not the name of a port; pass one from Verbena's MPI_Open_port",
                      for_message(name));
    const std::int64_t seconds = timeout_seconds.value_or(timeout.get());
    const auto deadline =
        seconds > 0 ? Clock::now() + std::chrono::seconds(std::min<std::int64_t>(seconds, INT32_MAX)) : never;
    const Descriptor connection = greet(place, own, other, deadline);
    const auto bridge =
        connection && other.secret == own.secret ? meet_leader(connection.get(), own, other) : std::nullopt;
    if (!bridge) {
      throw_mpi_error(MPI_ERR_PORT, "port {} {}; check that its job runs and calls MPI_Comm_accept",
                      for_message(name),
                      Clock::now() > deadline
                          ? "has not answered in the time that VERBENA_CONNECT_TIMEOUT or the hint allows"
                          : "is closed or out of reach");
    }
    return *bridge;
  });
}

Ref<comm::Comm> join(comm::Comm& alone, int socket) {
  return join_groups(alone, 0, [&] {
    const Greeting own{join_secret};
    const auto other = swap_value(socket, own);
    const auto bridge =
        other && other->secret == join_secret ? meet_leader(socket, own, *other) : std::nullopt;
    if (!bridge)
      throw_mpi_error(MPI_ERR_ARG,
                      "fd {} is no socket whose other end is in MPI_Comm_join; connect it, and leave it idle",
                      socket);
    return *bridge;
  });
}

}  // namespace vb::session
