#include "base/hint.hpp"

#include <mutex>
#include <set>

#include "base/error.hpp"

namespace vb {

void warn_of_hint(std::string_view key, std::string_view value, std::string_view outcome) {
  static constinit std::mutex mutex;
  // It is never destroyed, since an exit handler may still open a file.
  static auto& warned = *new std::set<std::pair<std::string, std::string>>;
  const std::lock_guard lock(mutex);
  if (warned.emplace(key, outcome).second) warn("the hint {}=\"{:.100}\" {}", key, value, outcome);
}

}  // namespace vb
