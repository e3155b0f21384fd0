#include "io/view.hpp"

#include <limits>
#include <unordered_set>

#include "base/error.hpp"
#include "mpi_types.h"

namespace vb::io {
namespace {

using dtype::Buffer;
using dtype::Layout;

constexpr Count largest = std::numeric_limits<Count>::max();

// True if each run starts after the one before it has ended, or with `overlapping`, has started.
bool ascends(const Layout& layout, bool overlapping) {
  // Nodes are nested deeply and shared often, so they wait in a list, and each is examined once.
  std::vector<const dtype::LayoutNode*> pending;
  std::unordered_set<const dtype::LayoutNode*> seen;
  const auto add = [&](const Layout& part) {
    if (part.node && seen.insert(part.node.get()).second) pending.push_back(part.node.get());
  };
  for (add(layout); !pending.empty();) {
    const dtype::LayoutNode& node = *pending.back();
    pending.pop_back();
    if (node.strided() && node.stride < (overlapping ? 0 : node.item.end)) return false;
    add(node.item);
    const bool nested = !node.entries.empty();
    Count end = 0;
    for (std::size_t i = 0; i < node.offsets.size(); ++i) {
      if (node.offsets[i] < end) return false;
      if (nested) add(node.entries[i]);
      end = node.offsets[i];
      if (!overlapping) end += nested ? node.entries[i].end : node.starts[i + 1] - node.starts[i];
    }
  }
  return true;
}

}  // namespace

View::View(Count displacement, const dtype::Datatype& tile, bool writable)
    : displacement(displacement),
      ascending(tile.extent >= tile.true_extent && ascends(tile.layout, false)),
      tile_(&tile) {
  if (tile.true_lb < 0 || tile.extent < 0)
    throw_mpi_error(MPI_ERR_IO,
                    "filetype has a negative displacement or extent; shift it, and lower disp instead");
  if (!ascending && !ascends(tile.layout, !writable)) {
    throw_mpi_error(
        MPI_ERR_IO,
        "filetype's blocks go backwards{}; sort them, and reorder the data with the datatype in memory",
        writable ? " or overlap" : "");
  }
}

Buffer View::bytes(Count from, Count size) const {
  if (size == 0) return {};
  const dtype::Datatype& tile = *tile_;
  if (tile.size == 0)
    throw_mpi_error(MPI_ERR_IO, "the view's file type is empty; set one that has room for the data");
  const __int128_t last = __int128_t{from} + size - 1;
  if (last >= largest ||
      last / tile.size * tile.extent + displacement + tile.true_lb + tile.true_extent > largest)
    throw_mpi_error(MPI_ERR_ARG, "the data would lie beyond byte 2^63 of the file; check the offset");
  const Buffer all = tile.contiguous ? Buffer::raw(Buffer::offset(nullptr, displacement + tile.true_lb), 0)
                                     : Buffer{Buffer::offset(nullptr, displacement), 0, &tile};
  return all.slice(from, size);
}

Count View::offset_of(Count byte) const {
  if (tile_->size == 0) return displacement;
  iovec run{};
  bytes(byte, 1).iov(0, {&run, 1});
  return reinterpret_cast<std::intptr_t>(run.iov_base);
}

Count View::before(Count offset) const {
  const Count past_first = offset - displacement - tile_->true_lb;
  if (past_first <= 0 || tile_->size == 0 || tile_->extent == 0) return 0;
  Count low = dtype::product(past_first / tile_->extent, tile_->size);
  for (Count high = dtype::sum(low, tile_->size); low < high;) {
    const Count middle = low + (high - low) / 2;
    if (offset_of(middle) < offset) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

Count View::mean_step() const {
  return tile_->contiguous || tile_->size == 0 ? largest
                                               : std::max<Count>(tile_->extent / tile_->layout.runs, 1);
}

Count View::listed_runs(Count size) const {
  const dtype::Layout* inner = &tile_->layout;
  if (!inner->node || size == 0) return 0;
  while (inner->node->strided() && inner->node->item.node) inner = &inner->node->item;
  return size / (inner->node->strided() ? inner->size : std::max<Count>(mean_run(), 1));
}

}  // namespace vb::io
