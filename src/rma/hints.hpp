// A window's info keys.
#pragma once

#include "comm/info.hpp"

namespace vb::rma {

class Hints {
 public:
  explicit Hints(const comm::Info* info);
  // Takes the keys that may change after creation. A value that makes no sense is ignored, with a warning.
  void update(const comm::Info& info) { take(info, false); }
  bool is(std::string_view key, std::string_view value = "true") const { return values.get(key) == value; }

  comm::Info values;  // In their plain spelling.

 private:
  void take(const comm::Info& info, bool creating);
};

inline constexpr std::string_view accumulate_lock_key = "verbena_accumulate_lock";

}  // namespace vb::rma
