// What depends on a datatype's sequence of elements alone, and not on where they lie.
#pragma once

#include <optional>

#include "dtype/buffer.hpp"

namespace vb::dtype {

// How many elements the first `bytes` of consecutive items hold; nothing if they end inside one.
std::optional<Count> elements_in(const Datatype& type, Count bytes);
// How many bytes the first `elements` take. The type is not empty, unless `elements` is 0.
Count bytes_in(const Datatype& type, Count elements);

// Converts `count` items to or from `count * type.external_size` bytes of external32.
void pack_external(const Buffer& items, Count count, const Datatype& type, const Buffer& out);
void unpack_external(const Buffer& in, const Buffer& items, Count count, const Datatype& type);

inline bool is_element(const Datatype& type) { return type.basic == &type && type.element != Element::pair; }

// Calls `visit(member, count)` for the next level of the signature of a type that is not an element.
template <class Visit>
void each_member(const Datatype& type, Visit visit) {
  if (type.element == Element::pair) {
    visit(*type.pair_value, 1);
    visit(*type.pair_index, 1);
  } else if (type.basic != nullptr) {
    visit(*type.basic, type.size / type.basic->size);
  } else {
    for (const auto& [member, count] : type.contents->members) {
      if (count > 0 && member->size > 0) visit(*member, count);
    }
  }
}

// Calls `visit(element, count)` along the signature of `count` items of a type that is made of one predefined
// type.
template <class Visit>
void each_basic_element(const Datatype& type, Count count, const Visit& visit) {
  const Datatype& basic = *type.basic;
  if (&basic != &type) count *= type.size / basic.size;
  if (is_element(basic)) return visit(basic, count);
  for (; count > 0; --count) each_member(basic, visit);
}

// The same for any type. It does not recurse, since the user chooses how deeply types are nested.
template <class Visit>
void each_element(const Datatype& type, Count count, const Visit& visit) {
  if (type.size == 0 || count == 0) return;
  if (type.basic != nullptr) return each_basic_element(type, count, visit);
  struct Level {
    const std::vector<Contents::Member>* members;
    Count items_left;
    std::size_t next = 0;
  };
  for (std::vector<Level> levels{{&type.contents->members, count}}; !levels.empty();) {
    Level& level = levels.back();
    const auto& [member, items] = (*level.members)[level.next];
    if (++level.next == level.members->size()) {
      level.next = 0;
      if (--level.items_left == 0) levels.pop_back();
    }
    if (items == 0 || member->size == 0) continue;
    member->basic != nullptr ? each_basic_element(*member, items, visit)
                             : levels.push_back({&member->contents->members, items});
  }
}

}  // namespace vb::dtype
