// A window's info keys.
#pragma once

#include "comm/info.hpp"

namespace vb::rma {

class Hints {
 public:
  explicit Hints(const comm::Info* info);
  // Takes the keys that may change after creation. A hint that cannot be followed is ignored, with a warning.
  void update(const comm::Info& info) { take(info, false); }
  bool is(std::string_view key, std::string_view value = "true") const { return values.get(key) == value; }
  std::size_t alignment() const;  // For the memory that the window allocates.

  comm::Info values;  // In canonical form, such as "true" for any spelling of it.

 private:
  void take(const comm::Info& info, bool creating);
};

inline constexpr std::string_view accumulate_lock_key = "verbena_accumulate_lock";
inline constexpr std::string_view adapter_only_key = "verbena_adapter_only";
inline constexpr std::string_view alignment_key = "mpi_minimum_memory_alignment";
// Parses a value of `alignment_key`: a power of two, which may have a unit such as K or M.
std::optional<std::size_t> parse_alignment(std::string_view text);

}  // namespace vb::rma
