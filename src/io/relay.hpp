// Carries ranks' requests towards their aggregators, and the data of reads back. Each rank sends one message
// to each next rank, however many requests it has for it, and nothing to the others.
#pragma once

#include <map>

#include "io/collective.hpp"

namespace vb::io {

// `count` runs of the file, each `length` bytes long, whose starts are `stride` bytes apart.
struct StridedRuns {
  Count offset, length, stride, count;
  Count end() const { return offset + (count - 1) * stride + length; }
};

// What one rank wants of one aggregator in a round. It travels as a header, its runs and, for a write, their
// data.
struct Piece {
  struct Header {
    Count aggregator, runs, bytes;
  };
  static std::size_t message_size(const Header& header, bool writing) {
    return sizeof header + header.runs * sizeof(StridedRuns) + (writing ? round_up(header.bytes, 8) : 0);
  }
  const Header& header() const { return *reinterpret_cast<const Header*>(message.data()); }
  std::span<const StridedRuns> runs() const {
    return {reinterpret_cast<const StridedRuns*>(&header() + 1), static_cast<std::size_t>(header().runs)};
  }

  std::span<const std::byte> message;
  dtype::Buffer data;  // The bytes of the runs, one after another: for a write inside `message`.
};

// Keeps memory for as long as a round lasts.
class Arena {
 public:
  std::byte* take(std::size_t size) {
    return blocks_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(size)).get();
  }

 private:
  std::vector<std::unique_ptr<std::byte[]>> blocks_;
};

// One hop of one round. Both functions are collective.
class Relay {
 public:
  Relay(Collective& collective, coll::Call& call, Arena& arena, bool writing)
      : collective_(collective), call_(call), arena_(arena), writing_(writing) {}

  // Sends each piece to the rank that `next` gives for its aggregator, and returns those that are now here.
  std::vector<Piece> forward(const std::vector<Piece>& pieces, const std::function<int(Count)>& next);
  // For a read, once the data of those has been filled: fills that of the pieces that were sent.
  void answer();

 private:
  dtype::Buffer joined(const std::vector<Piece>& pieces);
  void take_apart(int source, std::span<const std::byte> message, std::vector<Piece>& pieces);
  runtime::Task exchange_answers(std::vector<dtype::Buffer> places);

  Collective& collective_;
  coll::Call& call_;
  Arena& arena_;
  const bool writing_;
  std::map<int, std::vector<Piece>> sent_;              // By destination.
  std::vector<std::pair<int, dtype::Buffer>> answers_;  // For each source.
};

}  // namespace vb::io
