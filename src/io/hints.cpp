#include "io/hints.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

#include "base/error.hpp"
#include "base/hint.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "mpi_types.h"

namespace vb::io {
namespace {

// The prefixes of the keys that the standard reserves for files, and of those of other MPI libraries. Any
// other key belongs to a library above MPI, such as PnetCDF, which passes its whole info object down.
constexpr std::array prefixes{"access_style", "cb_",         "chunked", "collective_buf", "direct_",
                              "file_p",       "ind_",        "io_node", "nb_proc",        "num_io_",
                              "romio_",       "start_iodev", "strip"};

bool meant_for_mpi(std::string_view key) {
  const std::string word = lower(trim(key));
  return std::ranges::any_of(prefixes, [&](const char* prefix) { return word.starts_with(prefix); });
}

// These two return what to tell the user, which is nothing if the value was taken as it is.
std::string take_size(std::string_view text, Count& value, Count least, Count most) {
  const Count given = parse_size(trim(text)).value_or(0);
  if (given <= 0) return "is ignored; give a whole number above 0, with K, M or G if need be";
  value = std::clamp(given, least, most);
  return value == given ? "" : fmt::format("is taken as {}; give {} to {}", value, least, most);
}

std::string take_flag(std::string_view text, bool& value) {
  const std::optional<bool> given = parse_flag(text);
  value = given.value_or(value);
  return given ? "" : "is ignored; give true or false";
}

constexpr std::array choice_names{"automatic", "enable", "disable"};

std::string take_choice(std::string_view text, Choice& value) {
  const std::optional<bool> given = parse_flag(text);
  if (!given && lower(trim(text)) != choice_names[0]) return "is ignored; give enable, disable or automatic";
  value = !given ? Choice::automatic : *given ? Choice::enable : Choice::disable;
  return "";
}

std::string take_config_list(std::string_view text, Count& per_node, int ranks) {
  const std::vector<std::string> parts = split(text, ':');
  const Count given = parts.size() == 1   ? 1
                      : parts.size() != 2 ? 0
                      : parts[1] == "*"   ? ranks
                                          : parse_integer(parts[1]).value_or(0);
  if (given <= 0 || parts[0] != "*") return "is ignored; give *:COUNT or *:*, without names of hosts";
  per_node = given;
  return "";
}

constexpr std::array<std::pair<const char*, Choice FileHints::*>, 4> choices{
    {{"romio_cb_read", &FileHints::romio_cb_read},
     {"romio_cb_write", &FileHints::romio_cb_write},
     {"romio_ds_read", &FileHints::romio_ds_read},
     {"romio_ds_write", &FileHints::romio_ds_write}}};
constexpr std::array<std::pair<const char*, Count FileHints::*>, 3> buffer_sizes{
    {{"cb_buffer_size", &FileHints::cb_buffer_size},
     {"ind_rd_buffer_size", &FileHints::ind_rd_buffer_size},
     {"ind_wr_buffer_size", &FileHints::ind_wr_buffer_size}}};

// Each line has a key and a value, or a comment.
comm::Info::Entries read_hints_file() {
  const char* named = std::getenv("ROMIO_HINTS");
  const std::string path(trim(named != nullptr ? named : ""));
  std::ifstream file(path.empty() ? "/etc/romio-hints" : path);
  file.peek();  // A folder opens, and fails only here.
  if (!file && !path.empty()) warn("cannot read \"{}\": {}; check ROMIO_HINTS", path, errno_text(errno));
  comm::Info::Entries entries;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
    std::istringstream words(line.substr(0, line.find('#')));
    std::string key, value, more;
    if (!(words >> key)) continue;
    const char* remedy = !(words >> value) || words >> more ? "write a hint, a space and its value"
                         : lower(key) == "file_perm"        ? "give file_perm to MPI_File_open"
                         : !meant_for_mpi(key) ? "MPI_File_get_info lists the hints that files take"
                                               : nullptr;
    if (remedy == nullptr) {
      entries.push_back({lower(key), value});
    } else {
      warn("the line \"{:.100}\" of ROMIO's hints file is ignored; {}", trim(line), remedy);
    }
  }
  return entries;
}

}  // namespace

void FileHints::take(const comm::Info::Entries& given, int ranks, bool warn) {
  for (const auto& [key, value] : given) {
    const auto has_key = [&key = key](const auto& row) { return key == row.first; };
    std::string outcome;
    if (const auto* choice = std::ranges::find_if(choices, has_key); choice != choices.end()) {
      outcome = take_choice(value, this->*choice->second);
    } else if (const auto* size = std::ranges::find_if(buffer_sizes, has_key); size != buffer_sizes.end()) {
      outcome = take_size(value, this->*size->second, 4096, 1 << 30);
    } else if (key == "cb_nodes") {
      outcome = take_size(value, cb_nodes, 1, ranks);
    } else if (key == "cb_config_list") {
      outcome = take_config_list(value, per_node, ranks);
    } else if (key == "collective_buffering") {
      outcome = take_flag(value, collective_buffering);
    } else if (key == "romio_no_indep_rw") {
      outcome = take_flag(value, romio_no_indep_rw);
    } else if (key == "striping_unit") {
      outcome = take_size(value, striping.unit, 4096, (Count{1} << 32) - lustre_least_unit);
    } else if (key == "striping_factor") {
      outcome = parse_integer(value) == -1 ? (striping.factor = -1, "")
                                           : take_size(value, striping.factor, 1, lustre_most_factor);
    } else if (key != "file_perm" && meant_for_mpi(key)) {
      outcome = "is ignored; MPI_File_get_info lists the hints that files take";
    }
    if (warn && !outcome.empty()) warn_of_hint(key, value, outcome);
  }
}

comm::Info::Entries FileHints::entries() const {
  comm::Info::Entries all{{"collective_buffering", collective_buffering ? "true" : "false"},
                          {"romio_no_indep_rw", romio_no_indep_rw ? "true" : "false"},
                          {"cb_nodes", std::to_string(cb_nodes)}};
  for (const auto& [key, member] : buffer_sizes) all.push_back({key, std::to_string(this->*member)});
  FileHints used = *this;
  used.romio_cb_read = aggregating(false), used.romio_cb_write = aggregating(true);
  for (const auto& [key, member] : choices)
    all.push_back({key, choice_names[static_cast<std::size_t>(used.*member)]});
  if (per_node != 0) all.push_back({"cb_config_list", fmt::format("*:{}", per_node)});
  if (striping.unit != 0) all.push_back({"striping_unit", std::to_string(striping.unit)});
  if (striping.factor != 0) all.push_back({"striping_factor", std::to_string(striping.factor)});
  return all;
}

const comm::Info::Entries& site_hints() {
  static const auto& entries = *new comm::Info::Entries(read_hints_file());
  return entries;
}

unsigned file_permissions(const comm::Info* info) {
  const std::optional<std::string> given = info != nullptr ? info->get("file_perm") : std::nullopt;
  if (!given) return 0666;
  const std::string_view text = trim(*given);
  unsigned mode = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), mode, 8);
  if (error != std::errc{} || end != text.end() || mode > 07777)
    throw_mpi_error(MPI_ERR_INFO_VALUE, "file_perm is \"{}\"; give it in octal, up to 7777, such as 0640",
                    text);
  return mode;
}

}  // namespace vb::io
