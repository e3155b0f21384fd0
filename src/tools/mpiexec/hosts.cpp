#include "tools/mpiexec/hosts.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vb::mpiexec {
namespace {

// The names that a pattern such as rack[1-2]n[01-16,20] stands for. Empty if it is malformed or absurdly
// long.
std::vector<std::string> expand(std::string_view pattern) {
  std::vector<std::string> names{""};
  for (std::size_t open = 0; (open = pattern.find('[')) != std::string_view::npos;) {
    const std::size_t close = pattern.find(']', open);
    if (close == std::string_view::npos) return {};
    std::vector<std::string> longer;
    for (const std::string& start : names) {
      for (const std::string& range : split(pattern.substr(open + 1, close - open - 1))) {
        const std::string first = range.substr(0, range.find('-'));
        const std::int64_t from = parse_integer(first).value_or(-1);
        const std::int64_t to = parse_integer(range.substr(range.find('-') + 1)).value_or(-1);
        if (from < 0 || to < from || to > INT32_MAX || to - from + std::ssize(longer) >= max_ranks) return {};
        for (std::int64_t number = from; number <= to; ++number)
          longer.push_back(fmt::format("{}{}{:0{}}", start, pattern.substr(0, open), number, first.size()));
      }
    }
    names = std::move(longer);
    pattern.remove_prefix(close + 1);
  }
  for (std::string& name : names) name += pattern;
  return names;
}

// False if the entry is malformed.
bool append(std::string entry, std::vector<Host>& hosts) {
  if (entry.find("::") != std::string::npos) return false;                      // An IPv6 address.
  if (trim(entry).find('=') < trim(entry).find_first_of(": \t")) return false;  // It has no name.
  std::ranges::replace_if(
      entry, [](char c) { return c == ':' || c == '=' || c == '\t'; }, ' ');
  std::vector<std::string> words = split(entry, ' ');
  if (words.size() == 2) words.insert(words.begin() + 1, "slots");
  if (words.size() % 2 == 0) return false;
  Host host;
  for (std::size_t i = 1; i < words.size(); i += 2) {
    const std::string key = lower(words[i]);
    const std::int64_t count = parse_integer(words[i + 1]).value_or(0);
    if (count < 1 || count > max_ranks || (key != "slots" && key != "max_slots" && key != "max-slots"))
      return false;
    (key == "slots" ? host.slots : host.max_slots) = static_cast<int>(count);
  }
  if (host.slots == 0) host.slots = host.max_slots;
  const std::vector<std::string> names = expand(words[0]);
  for (const std::string& name : names) hosts.push_back({name, host.slots, host.max_slots});
  return !names.empty() && hosts.size() <= max_ranks;
}

}  // namespace

std::vector<Host> parse_hosts(std::string_view list, std::string_view source) {
  std::vector<Host> hosts;
  std::string entry;
  const auto finish_entry = [&] {
    if (!trim(entry).empty() && !append(entry, hosts))
      throw_setup_error("{} has \"{}\"; write NAME, NAME:SLOTS or NAME slots=SLOTS", source, trim(entry));
    entry.clear();
  };
  bool in_brackets = false;
  for (const char c : list) {
    if (c == '[' || c == ']') in_brackets = c == '[';
    if (c == '\n' || (c == ',' && !in_brackets)) {
      finish_entry();
    } else {
      entry += c;
    }
  }
  finish_entry();
  if (hosts.empty()) throw_setup_error("{} names no host; name one, or leave it out", source);
  return hosts;
}

std::vector<Host> select_hosts(const std::vector<Host>& listed, const std::vector<Host>& named) {
  if (listed.empty() || named.empty()) return listed.empty() ? named : listed;
  std::multimap<std::string, Host> by_name;
  for (const Host& host : listed) by_name.emplace(lower(host.name), host);
  std::vector<Host> hosts;
  for (const Host& host : named) {
    const auto [first, end] = by_name.equal_range(lower(host.name));
    if (first == end)
      throw_setup_error("-host names {}, which -hostfile does not; add it there, or give only one of them",
                        host.name);
    if (host.slots != 0) hosts.push_back({host.name, host.slots, first->second.max_slots});
    for (auto entry = first; host.slots == 0 && entry != end; ++entry) hosts.push_back(entry->second);
  }
  return hosts;
}

}  // namespace vb::mpiexec
