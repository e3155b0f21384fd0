// Info objects: key and value pairs, in the order of their first setting.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/object.hpp"

namespace vb::comm {

class Info : public Object {
 public:
  static constexpr Kind object_kind = Kind::info;
  using Entries = std::vector<std::pair<std::string, std::string>>;
  explicit Info(Entries entries = {}, Handle predefined = 0)
      : Object(object_kind, predefined), entries_(std::move(entries)) {}

  // All of these may be called by several threads at once.
  Entries entries() const;
  std::size_t size() const;
  std::optional<std::string> key(std::size_t index) const;
  std::optional<std::string> get(std::string_view key) const;
  void set(std::string_view key, std::string_view value);
  bool erase(std::string_view key);

 private:
  mutable SpinLock lock_;
  Entries entries_;
};

}  // namespace vb::comm
