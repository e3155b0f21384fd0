#include "coll/shm/segment.hpp"

#include <bit>

#include "base/assert.hpp"
#include "base/counter.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"
#include "coll/algorithms.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll {
namespace {

IntegerSetting shared_size{
    Category::coll,
    "coll_shared_size",
    256 << 20,
    {0, std::int64_t{1} << 40},
    "Shared memory for the data of collectives, over all ranks and communicators of a node. "
    "A communicator takes up to half of what is left, but 16 KiB to 2 MiB for each rank."};

// A segment takes one of the process's mappings.
constexpr int most_segments = 32;
constinit std::atomic<int> live_segments{0};
constinit std::atomic<std::size_t> live_data{0};  // The bytes of data in this process's rings.

std::size_t affordable_data() {
  const std::size_t share = shared_size.size() / runtime::ranks_on_host();
  const std::size_t left = share - std::min(share, live_data.load(std::memory_order_relaxed));
  return std::clamp(std::bit_floor(left / 2), ShmCollSegment::least_data, ShmCollSegment::most_data);
}

Counter segments_made{Category::coll, "coll_shared_setups",
                      "Communicators that were given shared memory for their collectives."};

// Returns null if the system refuses. That is no error, because the algorithms over messages take over.
std::unique_ptr<ShmCollSegment> try_to_open(const Team& node, std::size_t data_size, auto memory) {
  try {
    if (live_segments.load(std::memory_order_relaxed) >= most_segments) return nullptr;
    return std::make_unique<ShmCollSegment>(memory(), node.rank, node.size, data_size);
  } catch (const std::runtime_error&) {
    return nullptr;
  }
}

}  // namespace

ShmCollSegment::ShmCollSegment(SharedMemory memory, int rank, int ranks, std::size_t data_size)
    : memory_(std::move(memory)),
      rings_(reinterpret_cast<Ring*>(memory_.data())),
      data_(memory_.data() + data_offset(ranks)),
      rank_(rank),
      ranks_(ranks),
      slot_shift_(std::countr_zero(data_size / slots)),
      sampled_(rank),
      seen_(static_cast<std::size_t>(ranks)) {
  live_segments.fetch_add(1, std::memory_order_relaxed);
  live_data.fetch_add(data_size, std::memory_order_relaxed);
}

ShmCollSegment::~ShmCollSegment() {
  live_segments.fetch_sub(1, std::memory_order_relaxed);
  live_data.fetch_sub(slots << slot_shift_, std::memory_order_relaxed);
}

Task ShmCollSegment::set_up(Team node, bool only_short_data, std::unique_ptr<ShmCollSegment>& segment) {
  const Reducer least(Op::of(Operation::min), dtype::predefined(MPI_UINT64_T));
  std::uint64_t data_size = only_short_data ? least_data : affordable_data();
  auto* const agreed = reinterpret_cast<std::byte*>(&data_size);
  co_await allreduce_recursive_doubling(node, {&least, agreed, agreed, sizeof data_size});

  std::unique_ptr<ShmCollSegment> opened;
  SharedMemory::Name name;
  if (node.rank == 0) {
    opened = try_to_open(node, data_size,
                         [&] { return SharedMemory(data_offset(node.size) + node.size * data_size); });
    if (opened) name = opened->memory_.name();
  }
  co_await bcast_binomial(node, Buffer::raw(&name, sizeof name), 0);
  if (name.size == 0) co_return;
  if (node.rank != 0) opened = try_to_open(node, data_size, [&] { return SharedMemory(name); });

  const Reducer all(Op::of(Operation::band), dtype::predefined(MPI_BYTE));
  auto succeeded = static_cast<std::byte>(opened != nullptr);
  co_await allreduce_recursive_doubling(node, {&all, &succeeded, &succeeded, 1});
  if (succeeded == std::byte{0}) co_return;
  opened->memory_.seal();
  segment = std::move(opened);
  segments_made.add();
  VB_LOG(
      memory,
      "collectives among {} ranks of this node get {} KiB of shared memory for each rank's data, because {}",
      node.size, data_size >> 10,
      only_short_data          ? "they are only a window's barriers"
      : data_size == most_data ? "more would not help"
                               : "VERBENA_COLL_SHARED_SIZE leaves no more");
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
