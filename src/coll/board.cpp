#include "coll/board.hpp"

#include "base/counter.hpp"
#include "coll/algorithms.hpp"

namespace vb::coll {
namespace {

// A board takes up to 2 MiB for each rank, and one of the process's mappings.
constexpr int most_boards = 32;
constinit std::atomic<int> live_boards{0};

Counter boards_made{Category::coll, "coll_shared_setups",
                    "Communicators that were given shared memory for their collectives."};

// Null if the system refuses: messages do the same work.
std::unique_ptr<Board> try_to_open(const Team& node, auto memory) {
  try {
    if (live_boards.load(std::memory_order_relaxed) >= most_boards) return nullptr;
    return std::make_unique<Board>(memory(), node.rank, node.size);
  } catch (const std::runtime_error&) {
    return nullptr;
  }
}

}  // namespace

Board::Board(SharedMemory memory, int rank, int ranks)
    : memory_(std::move(memory)),
      rings_(reinterpret_cast<Ring*>(memory_.data())),
      rank_(rank),
      ranks_(ranks),
      sampled_(rank),
      seen_(static_cast<std::size_t>(ranks)) {
  live_boards.fetch_add(1, std::memory_order_relaxed);
}

Board::~Board() { live_boards.fetch_sub(1, std::memory_order_relaxed); }

Task Board::set_up(Team node, std::unique_ptr<Board>& board) {
  std::unique_ptr<Board> opened;
  SharedMemory::Name name;
  if (node.rank == 0) {
    opened =
        try_to_open(node, [&] { return SharedMemory(static_cast<std::size_t>(node.size) * sizeof(Ring)); });
    if (opened) name = opened->memory_.name();
  }
  co_await bcast_tree(node, Buffer::raw(&name, sizeof name), 0);
  if (name.size == 0) co_return;
  if (node.rank != 0) opened = try_to_open(node, [&] { return SharedMemory(name); });

  const Reducer all(Op::of(Operation::band), dtype::predefined(MPI_BYTE));
  auto succeeded = static_cast<std::byte>(opened != nullptr);
  co_await allreduce_doubling(node, {&all, &succeeded, &succeeded, 1});
  if (succeeded == std::byte{0}) co_return;
  opened->memory_.seal();
  board = std::move(opened);
  boards_made.add();
}

void Board::put_long(const Buffer& data, std::byte* to) {
  prefault(data.size);
  const bool streaming = distance_.calls_for_streaming(data.size, [&] {
    do {
      if (++sampled_ == ranks_) sampled_ = 0;
    } while (sampled_ == rank_);
    const std::uint64_t now = rings_[sampled_].finished.load(std::memory_order_relaxed);
    return std::exchange(seen_[sampled_], now) != now;
  });
  data.share(0, data.size, to, streaming);
}

bool Board::others_have_finished(std::uint64_t slot) {
  std::uint64_t least = next_;
  for (int rank = 0; rank < ranks_; ++rank) {
    if (rank != rank_)
      least = std::min(least, seen_[rank] = rings_[rank].finished.load(std::memory_order_acquire));
  }
  finished_ = least;
  return least >= slot;
}

}  // namespace vb::coll
