#include "tools/mpiexec/tree.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <filesystem>
#include <iomanip>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "tools/mpiexec/process.hpp"

namespace vb::mpiexec {
namespace {

// Two levels reach 1,056 nodes.
constexpr std::size_t fanout = 32;

// ssh gives the command to a shell, but agents such as blaunch do not, so a plain path stays plain.
std::string for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::strchr("/._-+", c) != nullptr;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

Program agent_for(const Options& options, const std::string& host) {
  Program agent;
  std::istringstream words(options.agent.empty() ? text_in("MPIEXEC_AGENT") : options.agent);
  for (std::string word; words >> std::quoted(word);) agent.arguments.push_back(word);
  // A master connection that this job had opened would end with it, and with that its other users' sessions.
  if (agent.arguments.empty())
    agent.arguments = {"ssh", "-xT", "-oBatchMode=yes", "-oControlMaster=no", "-oServerAliveInterval=20"};
  agent.arguments.insert(agent.arguments.end(),
                         {host, for_shell(std::filesystem::read_symlink("/proc/self/exe")), node_option});
  return agent;
}

}  // namespace

Frame frame_of(const Failure& failure, bool interrupts) {
  return {Frame::failure, {interrupts ? "1" : "0", std::to_string(failure.status), failure.message}};
}

void Tree::start_child(const Options& options, std::span<const NodeRanks> nodes,
                       std::vector<Stream>& streams) {
  Pipe down, up, errors, output;
  const pid_t agent = start_process(agent_for(options, nodes[0].name), [&] {
    setsid();  // Ctrl-C must reach the ranks, and not end the link.
    dup2(down.reader.get(), STDIN_FILENO);
    dup2(up.writer.get(), STDOUT_FILENO);
    dup2(errors.writer.get(), STDERR_FILENO);
  });
  children_.push_back({nodes[0].name, agent, Link(std::move(up.reader), std::move(down.writer)),
                       Outbox(std::move(output.writer))});
  children_.back().link.send(plan_.start_frame(options, nodes));
  streams.push_back({std::move(output.reader), STDOUT_FILENO});
  streams.push_back({std::move(errors.reader), STDERR_FILENO});
}

void Tree::start(const Options& options, std::vector<Stream>& streams) {
  const std::span<const NodeRanks> below = plan_.below;
  const std::size_t parts = std::min(fanout, below.size());
  for (std::size_t part = 0; part < parts; ++part) {
    const std::size_t first = part * below.size() / parts, end = (part + 1) * below.size() / parts;
    start_child(options, below.subspan(first, end - first), streams);
  }
  const bool has_rank_0 = !plan_.own.ranks.empty() && plan_.own.ranks[0] == 0;
  if (is_root()) {
    if (has_rank_0) return;
    input_ = Descriptor(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3));
    input_child_ = &children_.front();
    return;
  }
  Pipe output;
  dup2(output.writer.get(), STDOUT_FILENO);
  output_ = std::move(output.reader);
  if (!has_rank_0) return;
  Pipe input;
  dup2(input.reader.get(), STDIN_FILENO);
  ranks_input_ = Outbox(std::move(input.writer));
}

void Tree::close_ranks_input() const {
  if (!is_root()) dup2(Descriptor(open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);
}

// A process in the background that reads its terminal is stopped.
bool Tree::reads_input() const {
  if (!input_ || is_input_in_flight_ || input_child_ == nullptr) return false;
  const pid_t foreground = tcgetpgrp(input_.get());
  return foreground < 0 || foreground == getpgrp();
}

// Output is read only when what came before has left, so a slow reader holds up the ranks and not memory.
Clock::time_point Tree::add_sources(std::vector<pollfd>& sources) const {
  for (const Child& child : children_) {
    sources.push_back(child.link.outbox.source());
    sources.push_back(child.output.is_empty() ? child.link.source() : child.output.source());
  }
  if (reads_input()) sources.push_back({input_.get(), POLLIN});
  if (is_root()) {
    if (has_children() && has_error_reader_) sources.push_back({STDERR_FILENO, 0});
    // Nothing tells a process that it has come to the foreground.
    return input_ && !is_input_in_flight_ && !reads_input() ? Clock::now() + std::chrono::milliseconds(300)
                                                            : never;
  }
  const Outbox& up = plan_.parent->outbox;
  sources.insert(sources.end(), {plan_.parent->source(), ranks_input_.source(),
                                 up.is_empty() ? pollfd{output_.get(), POLLIN} : up.source()});
  return never;
}

bool Tree::is_logging_in() const {
  return std::ranges::any_of(children_, [](const Child& child) { return !child.link.is_greeted(); });
}

// ssh drops what it cannot write. So each node gets a pipe with no reader, as its ranks would have here.
void Tree::close_errors() {
  has_error_reader_ = false;
  tell_children({Frame::no_error_reader});
  if (!is_root()) dup2(Pipe().writer.get(), STDERR_FILENO);
}

void Tree::tell_parent(const Frame& frame) {
  if (plan_.parent) plan_.parent->send(frame);
}

void Tree::tell_children(const Frame& frame) {
  if (children_.empty()) return;
  const auto bytes = frame.encode();
  for (Child& child : children_) child.link.outbox.push(bytes);
}

void Tree::note_exit(pid_t process) {
  if (const auto found = std::ranges::find(children_, process, &Child::agent); found != children_.end())
    found->agent = 0;
}

// It goes by way of the root, so that it cannot overtake the release of a barrier that the rank has passed.
void Tree::report_absent(const Frame& frame, std::vector<Frame>& for_job) {
  if (std::exchange(has_reported_absent_, true)) return;
  is_root() ? spread_absent(frame, for_job) : tell_parent(frame);
}

void Tree::spread_absent(const Frame& frame, std::vector<Frame>& for_job) {
  tell_children(frame);
  if (const auto failure = pmi_.note_absent(frame.number(0))) for_job.push_back(frame_of(*failure, true));
}

void Tree::hear_parent(std::vector<Frame>& for_job) {
  plan_.parent->outbox.flush();
  while (std::optional<Frame> frame = plan_.parent->receive()) {
    if (frame->kind == Frame::release) {
      tell_children(*frame);
      pmi_.release(frame->fields);
      awaits_release_ = false;
    } else if (frame->kind == Frame::absent) {
      spread_absent(*frame, for_job);
    } else if (frame->kind == Frame::input) {
      is_input_in_flight_ = !frame->fields.empty();
      is_input_in_flight_ ? ranks_input_.push(std::move(frame->fields[0])) : void(ranks_input_ = {});
    } else if (frame->kind == Frame::no_reader) {
      output_ = {};
    } else if (frame->kind == Frame::no_error_reader) {
      close_errors();
    } else {
      for_job.push_back(std::move(*frame));
    }
  }
}

void Tree::hear(Child& child, std::vector<Frame>& for_job) {
  child.link.outbox.flush();
  child.output.flush();
  // One child's flood of output must not keep signals waiting, but what has been read must be used up.
  for (bool may_read = true; child.output.is_empty(); may_read = false) {
    std::optional<Frame> frame = child.link.receive(may_read);
    if (!frame) return;
    if (frame->kind == Frame::output) {
      child.output.push(std::move(frame->fields.at(0)));
      if (!child.output.is_open()) child.link.send({Frame::no_reader});
    } else if (frame->kind == Frame::barrier) {
      std::ranges::move(frame->fields, std::back_inserter(values_));
      child.is_in_barrier = true;
    } else if (frame->kind == Frame::absent) {
      report_absent(*frame, for_job);
    } else if (frame->kind == Frame::processes) {
      report_processes(*frame);
    } else if (frame->kind == Frame::more_input) {
      is_input_in_flight_ = false;
    } else if (frame->kind == Frame::done) {
      child.is_done = true;
      has_survivor |= frame->number(0) != 0;
    } else {
      for_job.push_back(std::move(*frame));
    }
  }
}

void Tree::pass_input() {
  if (!is_root()) {
    ranks_input_.flush();
    if (ranks_input_.is_open() && ranks_input_.is_empty() && std::exchange(is_input_in_flight_, false))
      tell_parent({Frame::more_input});
  } else if (reads_input()) {
    std::string bytes = read_some(input_);
    is_input_in_flight_ = !bytes.empty();
    if (is_input_in_flight_) children_.front().link.send({Frame::input, {std::move(bytes)}});
    if (!input_) children_.front().link.send({Frame::input});
  }
}

void Tree::send_output() {
  if (is_root() || !plan_.parent->outbox.is_empty()) return;
  if (std::string bytes = read_some(output_); !bytes.empty())
    tell_parent({Frame::output, {std::move(bytes)}});
}

void Tree::advance_barrier() {
  if (awaits_release_ || !pmi_.all_are_in_barrier() || has_lost_child_ ||
      !std::ranges::all_of(children_, &Child::is_in_barrier))
    return;
  for (Child& child : children_) child.is_in_barrier = false;
  Frame frame{is_root() ? Frame::release : Frame::barrier, std::exchange(values_, {})};
  std::ranges::move(pmi_.take_new_values(), std::back_inserter(frame.fields));
  awaits_release_ = !is_root();
  if (awaits_release_) return tell_parent(frame);
  tell_children(frame);
  pmi_.release(frame.fields);
}

std::vector<Frame> Tree::exchange() {
  std::vector<Frame> for_job;
  if (!is_root()) hear_parent(for_job);
  for (Child& child : children_) hear(child, for_job);
  children_.remove_if([&](const Child& child) {
    if (child.link.is_open() || !child.output.is_empty() || child.agent != 0) return false;
    if (!child.is_done) {
      const std::string cause = fmt::format(
          "the link to {} has ended; {}", child.name,
          child.link.is_greeted() ? "see above, or check that node and the network"
                                  : "check that ssh or the agent logs in there with no prompt, and "
                                    "finds this mpiexec at the same path");
      for_job.push_back(frame_of({1, cause}, true));
      if (pmi_.tolerates_deaths()) for_job.back().kind = Frame::death;
    }
    if (&child == input_child_) input_child_ = nullptr;
    return has_lost_child_ = true;
  });
  if (pollfd errors{STDERR_FILENO, 0};
      is_root() && has_children() && has_error_reader_ && poll(&errors, 1, 0) > 0)
    close_errors();
  pass_input();
  send_output();
  advance_barrier();
  if (const auto rank = pmi_.absent()) report_absent({Frame::absent, {std::to_string(*rank)}}, for_job);
  return for_job;
}

void Tree::flush_to_parent() {
  for (Outbox& up = plan_.parent->outbox; !up.is_empty(); up.flush()) {
    pollfd source = up.source();
    poll(&source, 1, -1);
  }
}

void Tree::send_remaining_output() {
  while (output_) {
    flush_to_parent();
    pollfd source{output_.get(), POLLIN};
    poll(&source, 1, -1);
    send_output();
  }
}

void Tree::say_done() {
  tell_parent({Frame::done, {has_survivor ? "1" : "0"}});
  flush_to_parent();
}

}  // namespace vb::mpiexec
