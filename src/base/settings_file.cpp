#include "base/settings_file.hpp"

#include <cerrno>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vb {

std::vector<Assignment> read_settings_file(const std::string& path) {
  if (path.empty()) return {};
  constexpr std::size_t longest = 64 << 10;
  std::ifstream file(path);
  std::string text(longest + 1, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  if (!file.is_open() || file.bad())
    refuse("cannot read {}: {}; correct VERBENA_SETTINGS_FILE", path, errno_text(errno));
  if (text.size() > longest || text.find('\0') != std::string::npos)
    refuse("{} is not UTF-8 text of at most 64 KiB; save it so, or correct VERBENA_SETTINGS_FILE", path);

  std::vector<Assignment> assignments;
  std::string_view rest = std::string_view(text).substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
  for (int number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : rest.empty() ? 0 : 1);
    if ((line = trim(line.substr(0, line.find('#')))).empty()) continue;
    const std::size_t sign = line.find('=');
    Assignment found{fmt::format("{}, line {}", path, number), upper(trim(line.substr(0, sign))),
                     std::string(trim(line.substr(sign + 1)))};
    if (sign == std::string_view::npos)
      refuse("{}: \"{:.60}\" has no =; write NAME = VALUE", found.place, line);
    if (found.name != "FORMAT") {
      assignments.push_back(std::move(found));
    } else if (parse_integer(found.value) != 1) {
      refuse("{}: the format is \"{}\", and this release reads 1; tune again with this release", found.place,
             found.value);
    }
  }
  return assignments;
}

}  // namespace vb
