// The part of a file that a rank sees, as a stream of bytes.
#pragma once

#include "dtype/buffer.hpp"

namespace vb::io {

class View {
 public:
  // `tile` repeats from `displacement` on. It is the file type, with the sizes that elements have in the
  // file.
  View(Count displacement, const dtype::Datatype& tile, bool writable);

  // Describes `size` bytes of the stream by a Buffer whose addresses are offsets in the file. Throws if any
  // is out of range.
  dtype::Buffer bytes(Count from, Count size) const;
  Count offset_of(Count byte) const;
  // How many bytes of the stream lie before that offset. Exact only if the view is `ascending`.
  Count before(Count offset) const;
  // The mean distance from the start of one run to the start of the next.
  Count mean_step() const;
  Count mean_run() const {
    return tile_->contiguous ? mean_step() : tile_->size / std::max<Count>(tile_->layout.runs, 1);
  }
  // Whether all runs start `mean_step` apart.
  bool is_even() const { return tile_->layout.runs <= 1; }
  // About how many entries it takes to list the runs of so many bytes, if evenly spaced runs take one.
  Count listed_runs(Count size) const;

  Count displacement;
  bool ascending;  // Each byte lies after the one before it.

 private:
  Ref<const dtype::Datatype> tile_;
};

}  // namespace vb::io
