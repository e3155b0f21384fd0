// VERBENA_LOG: lines on standard error, with rank and time, that say what the library chose and why.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/format.hpp"

namespace vb {

enum class Topic : std::uint8_t {
  device,     // Each port that was considered, and the limits of the one that was opened.
  path,       // The netmod that reaches a peer, and how a window reaches a target.
  connect,    // Each change of a connection's state.
  protocol,   // How a message is sent, and flow control.
  algorithm,  // The algorithm of a collective.
  memory,     // Registrations with the adapter, and the GPUs in use.
};

inline constinit std::atomic<unsigned> logged_topics{0};  // A bit for each Topic.

inline bool logs(Topic topic) {
  return (logged_topics.load(std::memory_order_relaxed) >> static_cast<unsigned>(topic) & 1) != 0;
}

[[gnu::cold]] void write_log(Topic topic, fmt::string_view text, fmt::format_args arguments);

template <class... Args>
[[gnu::cold, gnu::noinline]] void format_log(Topic topic, fmt::format_string<Args...> text, Args... args) {
  write_log(topic, text_of_format(text), fmt::make_format_args(args...));
}

}  // namespace vb

// A macro, so that the arguments cost nothing while the topic is off.
#define VB_LOG(topic, ...)                               \
  do {                                                   \
    if (::vb::logs(::vb::Topic::topic)) [[unlikely]]     \
      ::vb::format_log(::vb::Topic::topic, __VA_ARGS__); \
  } while (false)
