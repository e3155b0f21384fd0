#include "io/hints.hpp"

#include <algorithm>
#include <charconv>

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

}  // namespace

void FileHints::take(const comm::Info& info, int ranks, bool warn) {
  for (const auto& [key, value] : info.entries()) {
    std::string outcome;
    if (key == "cb_buffer_size") {
      outcome = take_size(value, cb_buffer_size, 4096, 1 << 30);
    } else if (key == "cb_nodes") {
      outcome = take_size(value, cb_nodes, 1, ranks);
    } else if (key == "collective_buffering") {
      outcome = take_flag(value, collective_buffering);
    } else if (key != "file_perm" && meant_for_mpi(key)) {
      outcome = "is ignored; files take collective_buffering, cb_buffer_size, cb_nodes and file_perm";
    }
    if (warn && !outcome.empty()) warn_of_hint(key, value, outcome);
  }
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
