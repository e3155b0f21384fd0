#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <utility>

namespace vb {
namespace {

std::string mapped(std::string_view text, int (*convert)(int)) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(convert(static_cast<unsigned char>(c)));
  return result;
}

// In UTF-8. Text that is pasted from a web page or a document brings those after the first six: the no-break,
// figure, thin, zero-width, narrow no-break and ideographic spaces, and the byte order mark.
constexpr std::array<std::string_view, 13> blanks{
    " ", "\t", "\r", "\n", "\f", "\v", "\u00a0", "\u2007", "\u2009", "\u200b", "\u202f", "\u3000", "\ufeff"};

}  // namespace

std::string_view trim(std::string_view text) {
  for (std::size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    for (const std::string_view blank : blanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string lower(std::string_view text) { return mapped(text, std::tolower); }
std::string upper(std::string_view text) { return mapped(text, std::toupper); }

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (const auto piece = trim(text.substr(0, end)); !piece.empty()) pieces.emplace_back(piece);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string text;
  for (const std::string& piece : pieces) {
    if (&piece != pieces.data()) text += separator;
    text += piece;
  }
  return text;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::int64_t value = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc{} || end != last) return std::nullopt;
  return value;
}

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = lower(trim(text));
  constexpr std::array<std::pair<std::string_view, std::string_view>, 9> spellings{{{"1", "0"},
                                                                                    {"true", "false"},
                                                                                    {"yes", "no"},
                                                                                    {"on", "off"},
                                                                                    {"t", "f"},
                                                                                    {"y", "n"},
                                                                                    {".true.", ".false."},
                                                                                    {"enable", "disable"},
                                                                                    {"enabled", "disabled"}}};
  for (const auto& [on, off] : spellings) {
    if (word == on || word == off) return word == on;
  }
  return std::nullopt;
}

}  // namespace vb
