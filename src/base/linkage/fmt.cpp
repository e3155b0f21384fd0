// The part of fmt that is not in its headers, so that libfmt.so is not loaded ahead of a program's own. Only
// this file has FMT_HEADER_ONLY: otherwise each file that has a message would compile all this again.
#include <fmt/format.h>

[[gnu::used]] static constexpr std::string (*kept)(fmt::string_view, fmt::format_args) = fmt::vformat;
