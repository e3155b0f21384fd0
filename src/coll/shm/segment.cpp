#include "coll/shm/segment.hpp"

#include "base/assert.hpp"
#include "base/counter.hpp"
#include "coll/algorithms.hpp"

namespace vb::coll {
namespace {

// A segment takes up to 2 MiB for each rank, and one of the process's mappings.
constexpr int most_segments = 32;
constinit std::atomic<int> live_segments{0};

Counter segments_made{Category::coll, "coll_shared_setups",
                      "Communicators that were given shared memory for their collectives."};

// Returns null if the system refuses. That is no error, because the algorithms over messages take over.
std::unique_ptr<ShmCollSegment> try_to_open(const Team& node, auto memory) {
  try {
    if (live_segments.load(std::memory_order_relaxed) >= most_segments) return nullptr;
    return std::make_unique<ShmCollSegment>(memory(), node.rank, node.size);
  } catch (const std::runtime_error&) {
    return nullptr;
  }
}

}  // namespace

ShmCollSegment::ShmCollSegment(SharedMemory memory, int rank, int ranks)
    : memory_(std::move(memory)),
      rings_(reinterpret_cast<Ring*>(memory_.data())),
      rank_(rank),
      ranks_(ranks),
      sampled_(rank),
      seen_(static_cast<std::size_t>(ranks)) {
  live_segments.fetch_add(1, std::memory_order_relaxed);
}

ShmCollSegment::~ShmCollSegment() { live_segments.fetch_sub(1, std::memory_order_relaxed); }

Task ShmCollSegment::set_up(Team node, std::unique_ptr<ShmCollSegment>& segment) {
  std::unique_ptr<ShmCollSegment> opened;
  SharedMemory::Name name;
  if (node.rank == 0) {
    opened =
        try_to_open(node, [&] { return SharedMemory(static_cast<std::size_t>(node.size) * sizeof(Ring)); });
    if (opened) name = opened->memory_.name();
  }
  co_await bcast_binomial(node, Buffer::raw(&name, sizeof name), 0);
  if (name.size == 0) co_return;
  if (node.rank != 0) opened = try_to_open(node, [&] { return SharedMemory(name); });

  const Reducer all(Op::of(Operation::band), dtype::predefined(MPI_BYTE));
  auto succeeded = static_cast<std::byte>(opened != nullptr);
  co_await allreduce_recursive_doubling(node, {&all, &succeeded, &succeeded, 1});
  if (succeeded == std::byte{0}) co_return;
  opened->memory_.seal();
  segment = std::move(opened);
  segments_made.add();
}

void ShmCollSegment::put_long(const Buffer& data, std::byte* to) {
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

bool ShmCollSegment::others_have_finished(std::uint64_t slot) {
  std::uint64_t least = next_;
  for (int rank = 0; rank < ranks_; ++rank) {
    if (rank != rank_)
      least = std::min(least, seen_[rank] = rings_[rank].finished.load(std::memory_order_acquire));
  }
  VB_ASSERT(finished_ <= least);
  finished_ = least;
  return least >= slot;
}

}  // namespace vb::coll
