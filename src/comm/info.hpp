// Info objects: key and value pairs, in the order of their first setting.
#pragma once

#include <deque>
#include <map>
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
  explicit Info(const Entries& entries = {}, Handle predefined = 0);

  // All of these may be called by several threads at once.
  Entries entries() const;
  std::size_t size() const;
  std::optional<std::string> key(std::size_t index) const;
  std::optional<std::string> get(std::string_view key) const;
  void set(std::string_view key, std::string_view value);
  bool erase(std::string_view key);

 private:
  struct Value {
    std::string text;
    std::uint64_t serial;  // Greater for a key that was first set later.
  };
  using Values = std::map<std::string, Value, std::less<>>;

  mutable SpinLock lock_;
  Values values_;
  std::deque<Values::iterator> order_;  // By serial.
  std::uint64_t keys_added_ = 0;
};

}  // namespace vb::comm
