// The PMI-1 wire protocol, which Verbena's mpiexec and Hydra speak: one line of key=value fields each way.
#include <netdb.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <map>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/unix_socket.hpp"
#include "runtime/bootstrap/death_watch.hpp"
#include "runtime/bootstrap/launcher.hpp"

namespace vb::runtime {
namespace {

using Reply = std::map<std::string, std::string>;

// A job that Hydra has spawned finds its parent's port under this key.
constexpr const char* parent_key = "verbena-parent";

bool succeeded(const Reply& reply) { return !reply.contains("rc") || reply.at("rc") == "0"; }

std::optional<int> number_in(Reply reply, const char* key) {
  const std::int64_t number = parse_integer(reply[key]).value_or(-1);
  return number >= 0 && number <= INT_MAX ? std::optional(static_cast<int>(number)) : std::nullopt;
}

class Wire {
 public:
  explicit Wire(int descriptor) : descriptor(descriptor) {}

  // If the launcher has gone, the next `receive` says so.
  void tell(const std::string& request) const {
    const std::string line = request + '\n';
    TEMP_FAILURE_RETRY(send(descriptor, line.data(), line.size(), MSG_NOSIGNAL));
  }

  Reply receive(std::string_view command) {
    const std::string line = next_line();
    Reply reply;
    for (const std::string& field : split(line, ' ')) {
      if (const std::size_t equals = field.find('='); equals != std::string::npos)
        reply[field.substr(0, equals)] = field.substr(equals + 1);
    }
    if (reply["cmd"] != command) {
      throw_setup_error("the launcher sent \"{}\" in place of {}; use Verbena's mpiexec", line.substr(0, 80),
                        command);
    }
    return reply;
  }

  Reply require(const std::string& request, std::string_view answer) {
    tell(request);
    Reply reply = receive(answer);
    if (!succeeded(reply))
      throw_setup_error("the launcher refused \"{}\" ({}); use Verbena's mpiexec", request, reply["msg"]);
    return reply;
  }

  const int descriptor;

 private:
  std::string next_line() {
    constexpr std::size_t longest = 1 << 16;
    std::size_t end = 0;
    while ((end = received_.find('\n')) == std::string::npos) {
      if (received_.size() > longest)
        throw_setup_error("the launcher does not answer in PMI; use Verbena's mpiexec");
      std::array<char, 1024> buffer{};
      const ssize_t got = TEMP_FAILURE_RETRY(read(descriptor, buffer.data(), buffer.size()));
      if (got <= 0) throw_setup_error("the launcher has gone; see its own message for the cause");
      received_.append(buffer.data(), static_cast<std::size_t>(got));
    }
    std::string line = received_.substr(0, end);
    received_.erase(0, end + 1);
    return line;
  }

  std::string received_;
};

class Pmi1 final : public Launcher {
 public:
  Pmi1(Wire wire, std::optional<int> given_rank, std::optional<int> given_size) : wire_(std::move(wire)) {
    if (!given_rank || !given_size || *given_rank >= *given_size) {
      throw_setup_error(
          "the launcher gave no valid PMI_RANK and PMI_SIZE; start the job with mpiexec, or unset PMI_FD and "
          "PMI_PORT");
    }
    rank = static_cast<std::uint32_t>(*given_rank);
    size = static_cast<std::uint32_t>(*given_size);
    announce(true);
    store_ = wire_.require("cmd=get_my_kvsname", "my_kvsname")["kvsname"];
    app_number = number_in(wire_.require("cmd=get_appnum", "appnum"), "appnum").value_or(0);
    // Hydra ends the job when the socket closes, but names only a process id.
    if (!is_verbena_mpiexec() && size > 1) start_death_watch(rank, wire_.descriptor);
    if (!is_verbena_mpiexec()) return;
    // When mpiexec is killed, the kernel ends its children, but not a rank that a wrapper script has started.
    hangup_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
    epoll_event event{.events = EPOLLRDHUP};
    epoll_ctl(hangup_.get(), EPOLL_CTL_ADD, wire_.descriptor, &event);
  }

  int death_descriptor() const override { return hangup_.get(); }
  void put(const std::string& key, const std::string& value) override {
    wire_.require(fmt::format("cmd=put kvsname={} key={} value={}", store_, key, value), "put_result");
  }
  void fence() override { wire_.require("cmd=barrier_in", "barrier_out"); }
  std::string get(const std::string& key) override {
    return wire_.require(get_request(key), "get_result")["value"];
  }
  std::optional<std::string> process_mapping() override {
    wire_.tell(get_request("PMI_process_mapping"));
    Reply reply = wire_.receive("get_result");
    return succeeded(reply) ? std::optional(reply["value"]) : std::nullopt;
  }
  Descriptor make_socket() override {
    if (!is_verbena_mpiexec()) return {};
    wire_.tell("cmd=get_socket");
    return await_descriptor(wire_.descriptor);
  }
  HasEnded spawn(std::span<const Program> programs, const std::string& port) override {
    if (is_verbena_mpiexec()) return spawn_here(programs, port);
    std::vector<std::string> lines;
    const auto add = [&](std::string_view name, const auto& value) {
      if (lines.emplace_back(fmt::format("{}={}", name, value)).find('\n') != std::string::npos)
        throw_setup_error("this launcher cannot pass on a line break, as in {}; leave it out", name);
    };
    for (const auto& [words, ranks, hints] : programs) {
      add("mcmd", "spawn");
      add("nprocs", ranks);
      add("execname", words[0]);
      add("totspawns", programs.size());
      add("spawnssofar", std::ranges::count(lines, "mcmd=spawn"));
      add("argcnt", words.size() - 1);
      for (std::size_t i = 1; i < words.size(); ++i) add(fmt::format("arg{}", i), words[i]);
      add("preput_num", 1);
      add("preput_key_0", parent_key);
      add("preput_val_0", port);
      add("info_num", hints.size());
      for (std::size_t i = 0; i < hints.size(); ++i) {
        add(fmt::format("info_key_{}", i), hints[i].first);
        add(fmt::format("info_val_{}", i), hints[i].second);
      }
      lines.emplace_back("endcmd");
    }
    wire_.tell(join(lines, "\n"));
    if (!succeeded(wire_.receive("spawn_result")))
      throw_setup_error("the launcher has refused to spawn; see its output");
    return {};
  }
  std::optional<std::string> parent_port() override {
    const auto port = parent_port_here();
    return !port && std::getenv("PMI_SPAWNED") != nullptr ? find(parent_key) : port;
  }
  // Other launchers take `finalize` as the end of the conversation.
  void set_in_use(bool in_use) override {
    arm_death_watch(in_use);
    if (is_verbena_mpiexec()) announce(in_use);
  }
  void finalize() override {
    arm_death_watch(false);
    announce(false);
  }
  void abort(int status) override {
    arm_death_watch(false);
    // Hydra drops the output that it has not read when it takes the command.
    if (!is_verbena_mpiexec()) std::this_thread::sleep_for(slurm_output_delay);
    wire_.tell(fmt::format("cmd=abort exitcode={}", status));
  }

 private:
  bool is_verbena_mpiexec() const { return store_.starts_with("verbena"); }
  void announce(bool in_use) {
    if (std::exchange(in_use_, in_use) == in_use) return;
    if (in_use) {
      wire_.require("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init");
    } else {
      wire_.require("cmd=finalize", "finalize_ack");
    }
  }
  std::string get_request(const std::string& key) const {
    return fmt::format("cmd=get kvsname={} key={}", store_, key);
  }

  Wire wire_;
  Descriptor hangup_;
  std::string store_;
  bool in_use_ = false;
};

int dial(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = colon == std::string::npos
                        ? EAI_SERVICE
                        : getaddrinfo(address.substr(0, colon).c_str(), &address[colon + 1], &wanted, &found);
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    const int descriptor = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(descriptor, found->ai_addr, found->ai_addrlen) == 0) return descriptor;
    if (descriptor >= 0) close(descriptor);
  }
  throw_setup_error("cannot reach the launcher at \"{}\": {}; if none started this program, unset PMI_PORT",
                    address, error != 0 ? gai_strerror(error) : errno_text(errno));
}

}  // namespace

std::unique_ptr<Launcher> connect_pmi1(int descriptor) {
  return std::make_unique<Pmi1>(Wire(descriptor), launcher_number("PMI_RANK"), launcher_number("PMI_SIZE"));
}

std::unique_ptr<Launcher> connect_pmi1_port(const std::string& address) {
  Wire wire(dial(address));
  wire.require(fmt::format("cmd=initack pmiid={}", launcher_number("PMI_ID").value_or(0)), "initack");
  Reply facts;
  for (int line = 0; line < 3; ++line) facts.merge(wire.receive("set"));  // Size, rank and a debug flag.
  return std::make_unique<Pmi1>(std::move(wire), number_in(facts, "rank"), number_in(facts, "size"));
}

}  // namespace vb::runtime
