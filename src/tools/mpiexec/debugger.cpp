#include "tools/mpiexec/debugger.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "base/error.hpp"
#include "tools/mpiexec/mpir.h"

namespace vb::mpiexec {

// The first field is the number of ranks. Then each executable has three: the host, its path, and the ranks
// that run it, each followed by its process id.
Frame frame_of_processes(const NodeRanks& node, const std::map<pid_t, int>& processes) {
  std::map<std::string, std::string> ranks_by_path;
  for (const auto& [pid, index] : processes) {
    std::error_code has_exited;
    ranks_by_path[std::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid), has_exited)] +=
        fmt::format("{} {} ", node.ranks[index], pid);
  }
  utsname self{};
  uname(&self);
  Frame frame{Frame::processes, {std::to_string(processes.size())}};
  for (const auto& [path, ranks] : ranks_by_path)
    frame.fields.insert(frame.fields.end(),
                        {node.name == "localhost" ? self.nodename : node.name, path, ranks});
  return frame;
}

ProcessTable::ProcessTable(int size) : size_(size) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_setup_error("cannot make a socket: {}; raise ulimit -n", errno_text(errno));
  ends_ = {Descriptor(ends[0]), Descriptor(ends[1])};
}

void ProcessTable::add(const Frame& part) {
  for (std::size_t i = 1; i < part.fields.size(); ++i) text_ += part.fields[i] + '\0';
  if ((known_ += part.number(0)) < size_) return;
  const Descriptor socket = std::move(ends_[1]);
  const std::string text = std::move(text_);
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t sent = send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0) return;
    rest.remove_prefix(sent);
  }
  shutdown(socket.get(), SHUT_WR);
  char none = 0;
  recv(socket.get(), &none, 1, 0);  // It returns when the parent closes its end.
}

void ProcessTable::publish() {
  // This copy keeps the supervisor waiting until the function returns.
  const Descriptor hold(fcntl(descriptor(), F_DUPFD_CLOEXEC, 3));
  text_ += read_some(ends_[0]);
  if (ends_[0] || text_.empty()) return;
  static std::vector<MPIR_PROCDESC> table(size_);
  const auto next = [](char* field) { return field + std::strlen(field) + 1; };
  text_.append(2, '\0');  // A supervisor that is killed as it sends may leave the last fields out.
  for (char* host = text_.data(); host < &text_[text_.size() - 2];) {
    char* const path = next(host);
    std::istringstream ranks(next(path));
    for (int rank = 0, pid = 0; ranks >> rank >> pid;) table.at(rank) = {host, path, pid};
    host = next(next(path));
  }
  MPIR_proctable = table.data();
  MPIR_proctable_size = size_;
  MPIR_debug_state = MPIR_DEBUG_SPAWNED;
  if (MPIR_being_debugged != 0) MPIR_Breakpoint();
}

void refuse_debugger_for_srun() {
  if (MPIR_being_debugged == 0) return;
  throw_setup_error(
      "in this allocation srun starts the ranks, so only srun can list them for a debugger; have the "
      "debugger "
      "run \"srun --mpi=pmi2\" in place of mpiexec");
}

}  // namespace vb::mpiexec
