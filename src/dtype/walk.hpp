// Visits any part of a layout's stream, in order, and keeps no state between visits.
#pragma once

#include <cstdint>

#include "dtype/layout.hpp"

namespace vb::dtype {

// An address is a number and no pointer, since a layout may describe another process's memory, or a file.
using Address = std::uintptr_t;

// `Visitor` derives from this and has `bool run(Address, Count size)`, which returns false to stop the walk.
// Pieces that touch may come separately. It may hide `items` and `flat_entries` with faster ones.
template <class Visitor>
class Walk {
 public:
  // Bytes `from` to `from + length` of a layout that begins at `at`. The length is not 0.
  bool part(const Layout& layout, Address at, Count from, Count length) {
    const LayoutNode* node = layout.node.get();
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
  bool flat_entries(const LayoutNode& node, Address at, Count first, Count last) {
    for (Count i = first; i < last; ++i) {
      if (!self().run(at + node.offsets[i], node.starts[i + 1] - node.starts[i])) return false;
    }
    return true;
  }

 private:
  Visitor& self() { return static_cast<Visitor&>(*this); }

  bool list(const LayoutNode& node, Address at, Count from, Count length) {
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
    if (depth_ == deepest_recursion) [[unlikely]]
      return deep_list(node, at, from, to);
    ++depth_;
    bool going = true;
    for (Count i = first; going && i <= last; ++i) {
      const Count stop = std::min(to, node.starts[i + 1]);
      going = part(node.entries[i], at + node.offsets[i], from - node.starts[i], stop - from);
      from = stop;
    }
    --depth_;
    return going;
  }

  // Lists of lists keep their place on the heap from here on. Strides still recurse, but each at least
  // doubles the size, so there are fewer than 64 inside each other.
  [[gnu::noinline]] bool deep_list(const LayoutNode& outermost, Address at, Count from, Count to) {
    struct Range {
      const LayoutNode* node;
      Address at;
      Count from, to;
    };
    for (std::vector<Range> pending{{&outermost, at, from, to}}; !pending.empty();) {
      const Range range = pending.back();
      const LayoutNode& node = *range.node;
      const Count i = node.entry_at(range.from), stop = std::min(range.to, node.starts[i + 1]);
      stop == range.to ? pending.pop_back() : void(pending.back().from = stop);
      const Range inner{node.entries[i].node.get(), range.at + node.offsets[i], range.from - node.starts[i],
                        stop - node.starts[i]};
      if (inner.node != nullptr && !inner.node->entries.empty()) {
        pending.push_back(inner);
      } else if (!part(node.entries[i], inner.at, inner.from, inner.to - inner.from)) {
        return false;
      }
    }
    return true;
  }

  static constexpr int deepest_recursion = 16;
  int depth_ = 0;  // How many nested lists are being walked by recursion.
};

}  // namespace vb::dtype
