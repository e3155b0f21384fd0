// Whether a rail's port is up, and the warnings about its link.
#pragma once

#include <atomic>
#include <optional>

#include "netmod/verbs/device.hpp"
#include "netmod/verbs/retry_timer.hpp"

namespace vb::netmod::verbs {

// Any thread may call it, but `refresh`, `note_link_down` and `excuses_failure` need the pool's mutex.
class PortWatch {
 public:
  explicit PortWatch(const Device& device) : device_(device) {}

  // A port that is active but has lost its GID counts as down.
  bool down() const { return down_.load(std::memory_order_relaxed); }
  // Reads the port's state again. Returns true if its GID has another index now, as on RoCE after the
  // interface has been down. Queue pairs and address handles that have the old index are of no more use.
  bool refresh();
  void note_link_down();
  // Whether a queue pair's failure to connect by `route` may be due to the link, and so may pass.
  bool excuses_failure(const ibv_ah_attr& route);

  // Warns, unless a rank of this node has done so about this port.
  void warn(const std::string& text);
  // Whether the user has been told of a fault here, so that peers need not warn of what follows from it.
  bool has_warned() const { return warned_.load(std::memory_order_relaxed); }
  std::string port_and_host() const;
  bool has_other_rail() const { return stand_in != nullptr; }

  // Set at the start: the second rail for the first, if it has one, and the first for the others.
  const PortWatch* stand_in = nullptr;

 private:
  // Nothing if the port is down.
  std::optional<std::uint8_t> find_gid() const;

  const Device& device_;
  std::atomic<bool> down_{false}, warned_{false};
  Clock::time_point last_event_{};
  std::optional<Clock::time_point> first_failure_;  // Since the last event.
};

}  // namespace vb::netmod::verbs
