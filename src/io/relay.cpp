#include "io/relay.hpp"

#include "base/counter.hpp"
#include "coll/launch.hpp"
#include "coll/sparse.hpp"

namespace vb::io {
namespace {

using dtype::Buffer;

Counter between_nodes{Category::io, "io_remote_requests",
                      "Messages with requests that this rank has sent to aggregators on other nodes."};

}  // namespace

Buffer Relay::joined(const std::vector<Piece>& pieces) {
  if (pieces.size() == 1) return Buffer::raw(pieces[0].message.data(), pieces[0].message.size());
  std::size_t size = 0;
  for (const Piece& piece : pieces) size += piece.message.size();
  std::byte* const message = arena_.take(size);
  std::byte* next = message;
  for (const Piece& piece : pieces) next = std::ranges::copy(piece.message, next).out;
  return Buffer::raw(message, size);
}

void Relay::take_apart(int source, std::span<const std::byte> message, std::vector<Piece>& pieces) {
  const std::size_t first = pieces.size();
  std::size_t bytes = 0;
  while (!message.empty()) {
    Piece& piece = pieces.emplace_back(Piece{message});
    piece.message = message.first(Piece::message_size(piece.header(), writing_));
    piece.data = Buffer::raw(piece.runs().data() + piece.runs().size(), piece.header().bytes);
    bytes += piece.data.size;
    message = message.subspan(piece.message.size());
  }
  if (writing_) return;
  std::byte* next = answers_.emplace_back(source, Buffer::raw(arena_.take(bytes), bytes)).second.base;
  for (Piece& piece : std::span(pieces).subspan(first))
    piece.data.base = std::exchange(next, next + piece.data.size);
}

std::vector<Piece> Relay::forward(const std::vector<Piece>& pieces, const std::function<int(Count)>& next) {
  std::vector<Piece> here;
  for (const Piece& piece : pieces) {
    const int rank = next(piece.header().aggregator);
    (rank == call_.rank ? here : sent_[rank]).push_back(piece);
  }
  std::vector<std::pair<int, Buffer>> arrived;
  coll::SparseExchange exchange{.place = [&](int source, std::size_t size) {
    return arrived.emplace_back(source, Buffer::raw(arena_.take(size), size)).second;
  }};
  for (const auto& [rank, listed] : sent_) {
    exchange.messages.push_back({rank, joined(listed)});
    if (call_.nodes != nullptr && call_.nodes->node_of(rank) != call_.nodes->own) between_nodes.add();
  }
  collective_.run(coll::perform<const coll::SparseExchange&>(call_, exchange));
  for (const auto& [source, message] : arrived) take_apart(source, {message.base, message.size}, here);
  return here;
}

runtime::Task Relay::exchange_answers(std::vector<Buffer> places) {
  const coll::Team team = coll::Team::of(call_);
  pt2pt::Batch batch(*call_.channel);
  auto place = places.begin();
  for (const auto& [rank, listed] : sent_) batch.receive(team.envelope(rank), *place++);
  for (const auto& [rank, data] : answers_) batch.send(team.vc(rank), team.envelope(call_.rank), data);
  co_await batch;
  batch.check();
}

void Relay::answer() {
  std::vector<Buffer> places;
  for (const auto& [rank, listed] : sent_) {
    std::size_t size = 0;
    for (const Piece& piece : listed) size += piece.data.size;
    places.push_back(listed.size() == 1 ? listed[0].data : Buffer::raw(arena_.take(size), size));
  }
  collective_.run(exchange_answers(places));
  auto place = places.begin();
  for (const auto& [rank, listed] : sent_) {
    const std::byte* next = place++->base;
    if (listed.size() == 1) continue;
    for (const Piece& piece : listed)
      piece.data.unpack(0, piece.data.size, std::exchange(next, next + piece.data.size));
  }
}

}  // namespace vb::io
