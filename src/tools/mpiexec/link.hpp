// Messages between the mpiexecs of two nodes, over the standard input and output of ssh.
#pragma once

#include <poll.h>

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace vb::mpiexec {

// Bytes for a pipe, which wait here while it is full.
class Outbox {
 public:
  Outbox() = default;
  explicit Outbox(Descriptor pipe);
  // Several outboxes may share the bytes. They are dropped if the reader has gone.
  void push(std::shared_ptr<const std::string> bytes);
  void push(std::string bytes) { push(std::make_shared<const std::string>(std::move(bytes))); }
  void flush();
  bool is_empty() const { return queue_.empty(); }
  bool is_open() const { return static_cast<bool>(pipe_); }
  pollfd source() const { return {is_empty() ? -1 : pipe_.get(), POLLOUT}; }

 private:
  Descriptor pipe_;
  std::deque<std::shared_ptr<const std::string>> queue_;
  std::size_t written_ = 0;  // Of the first in the queue.
};

struct Frame {
  enum Kind : char {
    // Away from the first mpiexec.
    start,      // See plan.cpp.
    release,    // The barrier is over. It has the keys and values that the whole job has put.
    signal,     // Its number.
    key,        // The same from the terminal, which signals the ranks' children too.
    end,        // A rank has failed. It says whether to interrupt the others.
    input,      // Bytes for rank 0, or none at the end. The next waits for `more_input`.
    no_reader,  // Nobody reads the standard output any longer.
    no_error_reader,
    // Towards it.
    barrier,    // All ranks of the subtree are in the barrier. It has their keys and values.
    failure,    // Whether to interrupt the other ranks, the exit status and the message.
    processes,  // A node's ranks have started. See debugger.cpp.
    output,
    more_input,
    death,  // A failure that the job outlives, in the same form.
    done,   // Whether a rank of the subtree has finished in good order.
    // Up, and then down: a rank that has exited, so that no barrier can end.
    absent,
  };

  std::shared_ptr<const std::string> encode() const;
  int number(std::size_t field) const { return std::stoi(fields.at(field)); }

  Kind kind;
  std::vector<std::string> fields;
};

// What a pipe has now, without waiting. At its end the descriptor is closed.
std::string read_some(Descriptor& pipe);

// Each side starts with a greeting. What precedes that is the output of a login script, and is dropped.
class Link {
 public:
  Link(Descriptor from, Descriptor to);
  void send(const Frame& frame) { outbox.push(frame.encode()); }
  // It never waits. Without `may_read` it gives only a frame that has been read already.
  std::optional<Frame> receive(bool may_read = true);
  bool is_open() const { return static_cast<bool>(from_); }
  bool is_greeted() const { return is_greeted_; }
  pollfd source() const { return {from_.get(), POLLIN}; }

  Outbox outbox;

 private:
  std::optional<Frame> take_frame();

  Descriptor from_;
  std::string received_;
  bool is_greeted_ = false;
};

}  // namespace vb::mpiexec
