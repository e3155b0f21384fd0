#include "base/log.hpp"

#include <algorithm>
#include <array>
#include <ctime>

#include "base/error.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"

namespace vb {
namespace {

// In the order of Topic.
constexpr std::array<std::string_view, 6> topic_names{"device",   "path",      "connect",
                                                      "protocol", "algorithm", "memory"};

class TopicsSetting final : public Setting {
 public:
  using Setting::Setting;
  std::string value_text() const override {
    std::vector<std::string> names;
    for (std::size_t index = 0; index < topic_names.size(); ++index) {
      if (logs(static_cast<Topic>(index))) names.emplace_back(topic_names[index]);
    }
    return names.empty() ? "none" : join(names, ",");
  }
  std::string accepted_text() const override {
    return fmt::format("a list of {}; or all, or none", join({topic_names.begin(), topic_names.end()}));
  }
  bool parse(std::string_view text) override {
    std::string listed = lower(text);
    std::ranges::replace(listed, ' ', ',');
    unsigned topics = 0;
    for (const std::string& name : split(listed)) {
      if (const auto* known = std::ranges::find(topic_names, name); known != topic_names.end()) {
        topics |= 1U << (known - topic_names.begin());
      } else if (name == "all" || name == "on" || name == "1") {
        topics = (1U << topic_names.size()) - 1;
      } else if (name != "none" && name != "off" && name != "0") {
        return false;
      }
    }
    logged_topics = topics;
    return true;
  }
};

TopicsSetting log_topics{Category::runtime, "log",
                         "The topics on which each rank prints, with the time, what it chooses and why.",
                         Change::any_time};

}  // namespace

// The time is UTC by the wall clock, so that the lines of different nodes can be merged.
void write_log(Topic topic, fmt::string_view text, fmt::format_args arguments) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  print_line(fmt::format("{:02}:{:02}:{:02}.{:06} {}: {}", now.tv_sec / 3600 % 24, now.tv_sec / 60 % 60,
                         now.tv_sec % 60, now.tv_nsec / 1000, topic_names[static_cast<std::size_t>(topic)],
                         fmt::vformat(text, arguments)));
}

}  // namespace vb
