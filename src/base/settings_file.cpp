#include "base/settings_file.hpp"

#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vb {
namespace {

// Word processors and web pages put in the last two pairs.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> quotes{
    {{"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}}};

bool only_comment(std::string_view text) { return trim(text).empty() || trim(text).starts_with('#'); }

// Whether the # at `at` of a trimmed path starts a comment. It does if it comes first or has a blank beside
// it, unless it is inside the name of a folder that exists, as in "run #4/a" or "C# runs/a".
bool starts_comment(std::string_view path, std::size_t at) {
  const std::string_view before = path.substr(0, at), after = path.substr(at + 1);
  if (before.empty()) return true;
  if (trim(before) == before && trim(after) == after) return false;
  std::error_code unreadable;
  return !std::filesystem::is_directory(path.substr(0, path.find('/', at)), unreadable);
}

}  // namespace

std::string Assignment::value(bool path) const {
  std::string_view text = trim(rest);
  for (const auto& [opening, closing] : quotes) {
    if (!text.starts_with(opening)) continue;
    text.remove_prefix(opening.size());
    for (std::size_t end = 0; (end = text.find(closing, end)) != std::string_view::npos; ++end) {
      if (only_comment(text.substr(end + closing.size()))) return std::string(trim(text.substr(0, end)));
    }
    throw_setup_error("{}: the value of {} opens with {} but does not end with {}; quote all of it or none",
                      place, name, opening, closing);
  }
  std::size_t comment = text.find('#');
  while (path && comment != std::string_view::npos && !starts_comment(text, comment))
    comment = text.find('#', comment + 1);
  return std::string(trim(text.substr(0, comment)));
}

std::vector<Assignment> read_settings_file(const std::string& path) {
  if (path.empty()) return {};
  constexpr std::size_t longest = 64 << 10;
  std::ifstream file(path);
  std::string text(longest + 1, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  if (!file.is_open() || file.bad())
    throw_setup_error("cannot read {}: {}; correct VERBENA_SETTINGS_FILE", path, errno_text(errno));
  if (text.size() > longest || text.find('\0') != std::string::npos)
    throw_setup_error("{} is not UTF-8 text of at most 64 KiB; save it so, or correct VERBENA_SETTINGS_FILE",
                      path);

  std::vector<Assignment> assignments;
  std::string_view rest = text;
  for (int number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : rest.empty() ? 0 : 1);
    if (only_comment(line)) continue;
    const std::size_t sign = line.substr(0, line.find('#')).find('=');
    Assignment found{fmt::format("{}, line {}", path, number), upper(trim(line.substr(0, sign))),
                     std::string(line.substr(sign + 1))};
    if (sign == std::string_view::npos)
      throw_setup_error("{}: \"{:.60}\" has no =; write NAME = VALUE", found.place, trim(line));
    if (found.name != "FORMAT") {
      assignments.push_back(std::move(found));
    } else if (parse_integer(found.value(false)) != 1) {
      throw_setup_error("{}: the format is \"{}\", and this release reads 1; tune again with this release",
                        found.place, found.value(false));
    }
  }
  return assignments;
}

}  // namespace vb
