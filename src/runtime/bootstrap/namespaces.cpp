#include "runtime/bootstrap/namespaces.hpp"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <future>
#include <map>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/node_socket.hpp"
#include "base/random.hpp"

namespace vb::runtime {
namespace {

// Flags for Directory::mark, which the whole job sees.
constexpr const char* left_launcher = "own-network";
constexpr const char* cut_off = "no-way-to-neighbours";

// PMIx reaches its server over the loopback device, and so works only in the launcher's network namespace.
bool may_leave_launcher() { return std::getenv("PMI_FD") != nullptr || std::getenv("PMI_PORT") != nullptr; }

// The launcher made the socket in PMI_FD. Binding it and a new socket to one abstract name conflicts only if
// both are in the same network namespace.
bool in_launchers_namespace() {
  const UnixAddress name = UnixAddress::abstract(random_number());
  const Descriptor own(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return bind(own.get(), name.get(), name.size()) == 0 &&
         bind(launcher_number("PMI_FD").value_or(-1), name.get(), name.size()) != 0 && errno == EADDRINUSE;
}

// Equal for the processes of a host that are in one network namespace.
std::uint64_t own_namespace() {
  std::error_code unknown;
  const std::string name = std::filesystem::read_symlink("/proc/self/ns/net", unknown);
  return unknown ? random_number() : std::hash<std::string>{}(name);
}

// How the other ranks of a node reach the SocketServer of its first rank.
struct ServerAddress {
  std::uint64_t network = own_namespace();
  std::uint64_t name = random_number(), key = random_number();

  // Containers differ in what they share.
  std::vector<std::string> paths() const {
    std::vector<std::string> found;
    const char* temporary = std::getenv("TMPDIR");
    for (const char* folder : {temporary, "/tmp", "/dev/shm", "."}) {
      if (folder != nullptr && *folder != '\0')
        found.push_back(fmt::format("{}/.verbena-{:x}", folder, name));
    }
    return found;
  }
};

// Makes sockets in this network namespace for ranks that send the key. Its files exist only from one fence to
// the next.
class SocketServer {
 public:
  explicit SocketServer(const ServerAddress& server_address) : key_(server_address.key) {
    for (const std::string& path : server_address.paths()) {
      Descriptor socket = make_unix_socket();
      const auto address = UnixAddress::file(path);
      if (address && bind(socket.get(), address->get(), address->size()) == 0)
        sockets_.emplace(path, std::move(socket));
    }
  }
  SocketServer(const SocketServer&) = delete;
  SocketServer& operator=(const SocketServer&) = delete;
  ~SocketServer() {
    for (const auto& [path, socket] : sockets_) unlink(path.c_str());
  }

  void serve_during(const std::function<void()>& fence) const {
    std::vector<pollfd> watched;
    watched.reserve(sockets_.size());
    for (const auto& [path, socket] : sockets_) watched.push_back({socket.get(), POLLIN});
    auto passed = std::async(std::launch::async, fence);
    while (passed.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      poll(watched.data(), watched.size(), 1);
      for (const pollfd& each : watched) {
        answer_descriptor_requests(
            each.fd, [this](std::uint64_t key) { return key == key_ ? make_unix_socket() : Descriptor(); });
      }
    }
    passed.get();
  }

 private:
  const std::uint64_t key_;
  std::map<std::string, Descriptor> sockets_;  // By path.
};

bool take_sockets_from(const ServerAddress& first) {
  const Descriptor asking = make_unix_socket();
  return std::ranges::any_of(first.paths(), [&](const std::string& path) {
    const auto address = UnixAddress::file(path);
    return address &&
           NodeSocket::replace_all([&] { return request_descriptor(asking.get(), *address, first.key); });
  });
}

std::string as_text(const auto& value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

// Two fences, after which each rank has published the "network" that its sockets are in.
void join_first_rank(Directory& directory, std::span<const std::uint32_t> neighbours) {
  const ServerAddress own;
  if (directory.launcher->rank == neighbours.front()) {
    const SocketServer server(own);
    directory.publish("rendezvous", as_text(own));
    return server.serve_during([&] { directory.publish("network", as_text(own.network)); });
  }
  directory.fence();
  const auto first = load<ServerAddress>(directory.look_up("rendezvous", neighbours.front()).data());
  const bool joined = first.network == own.network || take_sockets_from(first);
  if (!joined) directory.mark(cut_off);
  directory.publish("network", as_text(joined ? first.network : own.network));
}

// One fence. Each node's first rank sums up its node, so that a rank makes a look-up for each node and not
// for each rank.
NodeMap cut_by_network(Directory& directory, std::span<const std::uint32_t> neighbours, const NodeMap& hosts,
                       const NodeMap& nodes) {
  if (directory.launcher->rank == neighbours.front()) {
    std::vector<std::string> networks;
    for (const std::uint32_t peer : neighbours) networks.push_back(directory.look_up("network", peer));
    directory.publish("parts", NodeMap::from_labels(networks).text());
  } else {
    directory.fence();
  }
  struct Host {
    NodeMap parts;
    std::uint32_t ranks_seen = 0;
  };
  std::vector<Host> seen;
  std::vector<std::string> labels;
  for (std::uint32_t peer = 0; peer < directory.launcher->size; ++peer) {
    if (hosts[peer] == seen.size()) {
      const auto parts = NodeMap::parse(directory.look_up("parts", peer));
      if (!parts)
        throw_setup_error("rank {} runs another version of Verbena; link all programs to the same", peer);
      seen.push_back({*parts});
    }
    Host& host = seen[hosts[peer]];
    labels.push_back(fmt::format("{} {}", nodes[peer], host.parts[host.ranks_seen++]));
  }
  return NodeMap::from_labels(labels);
}

}  // namespace

void prepare_node_sockets(Directory& directory, std::span<const std::uint32_t> neighbours) {
  if (neighbours.size() == 1 || !may_leave_launcher() || in_launchers_namespace()) return;
  if (!NodeSocket::replace_all([&] { return directory.socket_from_launcher(); }))
    directory.mark(left_launcher);
}

bool connect_node_sockets(Directory& directory, std::span<const std::uint32_t> neighbours, NodeMap& nodes) {
  if (directory.launcher->size == 1 || !may_leave_launcher() || !directory.someone_with(left_launcher))
    return true;
  join_first_rank(directory, neighbours);
  const auto apart = directory.someone_with(cut_off);
  if (!apart) return true;
  if (directory.launcher->rank == 0) {
    warn(
        "rank {} has neither a network namespace nor a folder in common with its node's first rank, so they "
        "talk over the network in place of shared memory; let the containers share /tmp or /dev/shm",
        *apart);
  }
  nodes = cut_by_network(directory, neighbours, directory.hosts, nodes);
  return false;
}

}  // namespace vb::runtime
