// What tool_variables.cpp and tool_events.cpp share.
#pragma once

#include "api/strings.hpp"
#include "mpit/catalog.hpp"

namespace vb::api {

// A tool's buffer for a string, and its length. Either may be null.
struct Text {
  void set(std::string_view text) const {
    if (length == nullptr) return;
    if (buffer == nullptr) *length = 0;
    return_string(text, buffer, *length);
  }
  char* buffer;
  int* length;
};

template <class T>
int index_named(const std::vector<T>& items, std::string_view name) {
  return mpit::index_of(items, [&](const T& item) { return item.name == name; });
}

template <class T>
int count_of(const std::vector<T>& items) {
  return static_cast<int>(items.size());
}

}  // namespace vb::api
