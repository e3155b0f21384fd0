// Visits any part of a layout's stream, in order, with no state but the stack.
#pragma once

#include <cstdint>

#include "dtype/layout.hpp"

namespace vb::dtype {

// A number, since a layout may describe another process's memory, or a file.
using Address = std::uintptr_t;

// `Visitor` derives from this and has `bool run(Address, Count size)`, which returns false to stop the walk.
// Pieces that touch may come separately. It may hide `items` and `flat_entries` with faster ones.
template <class Visitor>
class Walk {
 public:
  // Bytes `from` to `from + length` of a layout that begins at `at`. The length is not 0.
  bool part(const Layout& layout, Address at, Count from, Count length) {
    const Node* node = layout.node.get();
    if (node == nullptr) return self().run(at + from, length);
    return node->strided() ? repeated(node->item, at, node->stride, from, length)
                           : list(*node, at, from, length);
  }

  // The same for endless repetitions of `item`.
  bool repeated(const Layout& item, Address at, Count stride, Count from, Count length) {
    const auto step = static_cast<Address>(stride);
    if (from >= item.size) {
      at += from / item.size * step;
      from %= item.size;
    }
    if (length <= item.size - from) return part(item, at, from, length);
    if (from > 0) {
      if (!part(item, at, from, item.size - from)) return false;
      length -= item.size - from;
      at += step;
    }
    const Count count = length / item.size, rest = length % item.size;
    return self().items(item, at, stride, count) && (rest == 0 || part(item, at + count * step, 0, rest));
  }

  bool items(const Layout& item, Address at, Count stride, Count count) {
    for (; count > 0; --count, at += stride) {
      if (!part(item, at, 0, item.size)) return false;
    }
    return true;
  }

  // Entries `first` up to `last` of a list whose entries are one run each.
  bool flat_entries(const Node& node, Address at, Count first, Count last) {
    for (Count i = first; i < last; ++i) {
      if (!self().run(at + node.offsets[i], node.starts[i + 1] - node.starts[i])) return false;
    }
    return true;
  }

 private:
  Visitor& self() { return static_cast<Visitor&>(*this); }

  bool list(const Node& node, Address at, Count from, Count length) {
    const Count to = from + length;
    const Count first = from == 0 ? 0 : node.entry_at(from);
    const Count last = to == node.starts.back() ? std::ssize(node.offsets) - 1 : node.entry_at(to - 1);
    if (node.entries.empty()) {
      const Address head = at + node.offsets[first] + (from - node.starts[first]);
      if (first == last) return self().run(head, length);
      return self().run(head, node.starts[first + 1] - from) &&
             self().flat_entries(node, at, first + 1, last) &&
             self().run(at + node.offsets[last], to - node.starts[last]);
    }
    for (Count i = first; i <= last; ++i) {
      const Count stop = std::min(to, node.starts[i + 1]);
      if (!part(node.entries[i], at + node.offsets[i], from - node.starts[i], stop - from)) return false;
      from = stop;
    }
    return true;
  }
};

}  // namespace vb::dtype
