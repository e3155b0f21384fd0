// Whether a rail's port is up, and the warnings about its link.
#pragma once

#include <atomic>
#include <optional>

#include "netmod/verbs/device.hpp"

namespace vb::netmod::verbs {

// Any thread may call it, but `refresh` and `note_link_down` need the pool's mutex.
class PortWatch {
 public:
  explicit PortWatch(const Device& device) : device_(device) {}

  // A port that is active but has lost its GID counts as down.
  bool down() const { return down_.load(std::memory_order_relaxed); }
  // Reads the port's state again. Returns true if its GID has another index now, as on RoCE after the
  // interface has been down. Queue pairs and address handles that have the old index are of no more use.
  bool refresh();
  void note_link_down();
  // Whether the port is down or `route` has an old GID index. The event that says so may be yet to come.
  bool has_changed(const ibv_ah_attr& route) const;

  // Warns, unless a rank of this node has done so about this port.
  void warn(const std::string& text);
  // Whether the user has been told of a fault here, so that peers need not warn of what follows from it.
  bool has_warned() const { return warned_.load(std::memory_order_relaxed); }
  std::string port_and_host() const;
  bool has_other_rail() const { return device_.rail != 0 || second_rail != nullptr; }

  const Device* second_rail = nullptr;  // Set at the start, in a first rail that has one in use.

 private:
  // Nothing if the port is down.
  std::optional<std::uint8_t> find_gid() const;

  const Device& device_;
  std::atomic<bool> down_{false}, warned_{false};
};

}  // namespace vb::netmod::verbs
