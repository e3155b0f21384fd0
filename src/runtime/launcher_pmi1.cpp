// The PMI-1 wire, which Verbena's mpiexec speaks: one line of key=value fields each way.
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/launcher.hpp"

namespace vb::runtime {
namespace {

class Pmi1 final : public Launcher {
 public:
  explicit Pmi1(int descriptor) : descriptor_(descriptor) {
    const auto given_rank = launcher_number("PMI_RANK");
    const auto given_size = launcher_number("PMI_SIZE");
    if (!given_rank || !given_size || *given_rank >= *given_size) {
      refuse(
          "PMI_FD is set without a valid PMI_RANK and PMI_SIZE; start the job with mpiexec, or unset PMI_FD");
    }
    rank = static_cast<std::uint32_t>(*given_rank);
    size = static_cast<std::uint32_t>(*given_size);
    announce(true);
    store_ = require("cmd=get_my_kvsname")["kvsname"];
    app_number = static_cast<int>(parse_integer(require("cmd=get_appnum")["appnum"]).value_or(0));
  }

  void put(const std::string& key, const std::string& value) override {
    require(fmt::format("cmd=put kvsname={} key={} value={}", store_, key, value));
  }
  void fence() override { require("cmd=barrier_in"); }
  std::string get(const std::string& key) override { return require(get_request(key))["value"]; }
  std::optional<std::string> process_mapping() override {
    Reply reply = ask(get_request("PMI_process_mapping"));
    return succeeded(reply) ? std::optional(reply["value"]) : std::nullopt;
  }
  // Other launchers take `finalize` as the end of the conversation.
  void set_in_use(bool in_use) override {
    if (store_.starts_with("verbena")) announce(in_use);
  }
  void finalize() override { announce(false); }
  void abort(int status) override { write_line(fmt::format("cmd=abort exitcode={}", status)); }

 private:
  using Reply = std::map<std::string, std::string>;

  void announce(bool in_use) {
    if (std::exchange(in_use_, in_use) == in_use) return;
    require(in_use ? "cmd=init pmi_version=1 pmi_subversion=1" : "cmd=finalize");
  }
  std::string get_request(const std::string& key) const {
    return fmt::format("cmd=get kvsname={} key={}", store_, key);
  }
  static bool succeeded(const Reply& reply) { return !reply.contains("rc") || reply.at("rc") == "0"; }

  bool write_line(const std::string& request) const {
    const std::string line = request + '\n';
    return TEMP_FAILURE_RETRY(send(descriptor_, line.data(), line.size(), MSG_NOSIGNAL)) == std::ssize(line);
  }

  Reply ask(const std::string& request) const {
    std::string line;
    for (bool open = write_line(request); !line.ends_with('\n');) {
      std::array<char, 1024> piece{};
      const ssize_t got = open ? TEMP_FAILURE_RETRY(read(descriptor_, piece.data(), piece.size())) : 0;
      if (got <= 0) refuse("the launcher has gone; see its own message for the cause");
      line.append(piece.data(), static_cast<std::size_t>(got));
    }
    Reply reply;
    for (const std::string& field : split(line, ' ')) {
      const std::size_t equals = field.find('=');
      reply[field.substr(0, equals)] = field.substr(equals + 1);
    }
    return reply;
  }

  Reply require(const std::string& request) const {
    Reply reply = ask(request);
    if (!succeeded(reply))
      refuse("the launcher refused \"{}\" ({}); use Verbena's mpiexec", request, reply["msg"]);
    return reply;
  }

  int descriptor_;
  std::string store_;
  bool in_use_ = false;
};

}  // namespace

std::unique_ptr<Launcher> connect_pmi1(int descriptor) { return std::make_unique<Pmi1>(descriptor); }

}  // namespace vb::runtime
