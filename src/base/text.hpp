// Reading text as people type it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace vb {

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string upper(std::string_view text);
// The trimmed, non-empty pieces between separators.
std::vector<std::string> split(std::string_view text, char separator = ',');
std::string join(const std::vector<std::string>& pieces, std::string_view separator = ", ");

// Decimal, with any sign, spaces and leading zeros.
std::optional<std::int64_t> parse_integer(std::string_view text);
// 1, true, yes, on, t, y, .true., enable or enabled, or the opposite of one, in any letter case.
std::optional<bool> parse_flag(std::string_view text);

}  // namespace vb
