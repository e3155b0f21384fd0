// Makes a rank's requests, and carries them out at an aggregator.
#pragma once

#include "io/file.hpp"
#include "io/relay.hpp"

namespace vb::io {

// `place` is a part of the view, and `data` as long.
Piece make_piece(Count aggregator, const dtype::Buffer& place, const dtype::Buffer& data, bool writing,
                 Arena& arena);

// The pieces lie within one round's share of one domain, and there is at least one.
void read_pieces(File& file, std::span<const Piece> pieces);
void write_pieces(File& file, std::span<const Piece> pieces);

}  // namespace vb::io
