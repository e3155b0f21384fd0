#include "io/pieces.hpp"

#include <bit>

#include "dtype/kernels.hpp"
#include "io/sieving.hpp"

namespace vb::io {
namespace {

using dtype::Address;
using dtype::Buffer;

struct StridedRunLister : dtype::Walk<StridedRunLister> {
  std::vector<StridedRuns>& runs;

  bool run(Address at, Count size) {
    runs.push_back({static_cast<Count>(at), size, 0, 1});
    return true;
  }
  bool items(const dtype::Layout& item, Address at, Count stride, Count count) {
    if (item.node) return Walk::items(item, at, stride, count);
    if (count > 0) runs.push_back({static_cast<Count>(at), item.size, stride, count});
    return true;
  }
};

std::vector<StridedRuns> list_runs(const Buffer& place) {
  std::vector<StridedRuns> runs;
  StridedRunLister lister{{}, runs};
  const auto base = reinterpret_cast<Address>(place.base);
  const auto size = static_cast<Count>(place.size);
  place.contiguous() ? lister.run(base, size)
                     : lister.repeated(place.type->layout, base + place.type->origin, place.type->extent,
                                       static_cast<Count>(place.first), size);
  return runs;
}

// The runs of each piece ascend.
std::pair<Count, Count> span_of(std::span<const Piece> pieces) {
  Count first = pieces[0].runs()[0].offset, end = 0;
  for (const Piece& piece : pieces) {
    first = std::min(first, piece.runs().front().offset);
    end = std::max(end, piece.runs().back().end());
  }
  return {first, end};
}

// Between the runs, which lie at `origin` plus their offsets, and their packed bytes.
void move_runs(const Piece& piece, Address origin, const std::byte* stream, bool writing) {
  auto packed = reinterpret_cast<Address>(stream);
  for (const auto& [offset, length, stride, count] : piece.runs()) {
    writing ? dtype::copy_strided(origin + offset, stride, packed, length, length, count)
            : dtype::copy_strided(packed, length, origin + offset, stride, length, count);
    packed += length * count;
  }
}

// The ranges that the pieces cover, from `first` on. The map of covered bytes has one entry for each unit of
// 2^shift bytes, the largest that divides all offsets and lengths.
Ranges covered_ranges(std::span<const Piece> pieces, Count first, Count end) {
  Count bits = 0;
  for (const Piece& piece : pieces) {
    for (const StridedRuns& runs : piece.runs()) bits |= (runs.offset - first) | runs.length | runs.stride;
  }
  const int shift = std::countr_zero(static_cast<std::uint64_t>(bits));
  std::string covered((end - first) >> shift, 0);
  for (const Piece& piece : pieces) {
    for (const auto& [offset, length, stride, count] : piece.runs()) {
      char* mark = &covered[(offset - first) >> shift];
      for (Count i = 0; i < count; ++i)
        length >> shift == 1 ? void(mark[i * stride >> shift] = 1)
                             : void(std::fill_n(mark + (i * stride >> shift), length >> shift, 1));
    }
  }
  Ranges ranges;
  for (std::size_t from = 0, to = 0; from < covered.size(); from = covered.find('\1', to)) {
    to = std::min(covered.find('\0', from), covered.size());
    ranges.emplace_back(first + static_cast<Count>(from << shift), first + static_cast<Count>(to << shift));
  }
  return ranges;
}

Ranges without_narrow_gaps(const Ranges& ranges) {
  Ranges joined;
  for (const auto& [from, to] : ranges) {
    if (joined.empty() || from - joined.back().second > widest_mapped_step) joined.emplace_back(from, to);
    joined.back().second = to;
  }
  return joined;
}

}  // namespace

Piece make_piece(Count aggregator, const Buffer& place, const Buffer& data, bool writing, Arena& arena) {
  const std::vector<StridedRuns> runs = list_runs(place);
  const Piece::Header header{aggregator, std::ssize(runs), static_cast<Count>(data.size)};
  const std::size_t size = Piece::message_size(header, writing);
  std::byte* const message = arena.take(size);
  std::memcpy(message, &header, sizeof header);
  std::byte* const packed = std::ranges::copy(as_bytes(std::span(runs)), message + sizeof header).out;
  if (!writing) return {{message, size}, data};
  data.pack(0, data.size, packed);
  std::fill(packed + data.size, message + size, std::byte{0});
  return {{message, size}, Buffer::raw(packed, data.size)};
}

void read_pieces(File& file, std::span<const Piece> pieces) {
  const auto [first, end] = span_of(pieces);
  const Image image(first, end - first);
  std::ranges::fill(image.bytes().subspan(file.storage.read(image.bytes(), first)), std::byte{0});
  for (const Piece& piece : pieces) {
    const coll::Scratch stage(piece.data.contiguous() ? 0 : piece.data.size);
    move_runs(piece, image.origin(), stage.size == 0 ? piece.data.base : stage.data, false);
    if (stage.size != 0) piece.data.unpack(0, stage.size, stage.data);
  }
}

// Other ranks may be writing to the holes between the pieces.
void write_pieces(File& file, std::span<const Piece> pieces) {
  const auto [first, end] = span_of(pieces);
  const auto fill = [&](Address origin) {
    for (const Piece& piece : pieces) move_runs(piece, origin, piece.data.base, true);
  };
  const auto ranges = covered_ranges(pieces, first, end);
  if (sieves_writes(file, std::ssize(ranges), (end - first) / std::ssize(ranges)))
    return write_sieved(file, without_narrow_gaps(ranges), fill);
  const Image image(first, end - first);
  fill(image.origin());
  const WriteLock lock(file, first, end, false);
  for (const auto& [from, to] : ranges)
    file.storage.write(image.bytes().subspan(from - first, to - from), from);
}

}  // namespace vb::io
