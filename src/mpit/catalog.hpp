// The variables, events and categories of MPI_T. They follow from the library's declarations alone, never
// from a value or a device, so every process has the same ones at the same indices.
#pragma once

#include <string>
#include <vector>

#include "base/probe.hpp"
#include "base/setting.hpp"
#include "mpit/interface.hpp"

namespace vb::mpit {

struct Described {
  std::string_view name;
  std::string help;
  int verbosity = MPI_T_VERBOSITY_TUNER_BASIC;
};

// A control variable. An integer setting has the type MPI_COUNT; any other is text, as in the environment.
struct Control : Described {
  static constexpr int text_capacity = 4096;
  Setting* setting;
  const IntegerSetting* number;  // Null for text.
  int scope;
  void read(void* buffer) const;
  void write(const void* buffer) const;
};

// A performance variable. It has one value, of the type MPI_UNSIGNED_LONG_LONG.
struct Performance : Described {
  int variable_class;
  const Counter* counter;  // Either this or the next is null.
  const Level* level;
  // A level can only be read. The others are started, stopped, written and reset.
  bool fixed() const { return variable_class == MPI_T_PVAR_CLASS_LEVEL; }
};

struct Event : Described {
  MessageEvent* probe;
};

struct CategoryInfo : Described {
  std::vector<int> controls, performances, events, categories;
};

struct Catalog {
  std::vector<Control> controls;
  std::vector<Performance> performances;
  std::vector<Event> events;
  std::vector<CategoryInfo> categories;
};
const Catalog& catalog();

template <class T>
const T& at(const std::vector<T>& items, int index) {
  if (index < 0 || index >= std::ssize(items)) reject(MPI_T_ERR_INVALID_INDEX);
  return items[static_cast<std::size_t>(index)];
}

template <class T, class Fits>
int index_of(const std::vector<T>& items, Fits fits) {
  for (const T& item : items) {
    if (fits(item)) return static_cast<int>(&item - items.data());
  }
  reject(MPI_T_ERR_INVALID_NAME);
}

Handles<MPI_T_cvar_handle, const Control>& control_handles();

}  // namespace vb::mpit
