#include "coll/shm/segment.hpp"

#include <bit>

#include "base/assert.hpp"
#include "base/backtrace.hpp"
#include "base/counter.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"
#include "coll/algorithms.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll {

Counter shared_flag_reads{Category::coll, "coll_shared_flag_reads",
                          "Cache lines with other ranks' flags that collectives have read in shared memory."};

namespace {

IntegerSetting shared_size{
    Category::coll,
    "coll_shared_size",
    128 << 20,
    {0, std::int64_t{1} << 40},
    "Shared memory for the data of collectives, over all ranks and communicators of a node. "
    "A communicator takes up to a quarter of what is left, but 16 KiB to 2 MiB for each rank."};

// A segment takes one of the process's mappings.
constexpr int most_segments = 128;
constinit std::atomic<int> live_segments{0};
constinit std::atomic<std::size_t> live_data{0};  // The bytes of data in this process's rings.

std::size_t affordable_data() {
  const std::size_t share = shared_size.size() / runtime::ranks_on_host();
  const std::size_t left = share - std::min(share, live_data.load(std::memory_order_relaxed));
  return std::clamp(std::bit_floor(left / 4), ShmCollSegment::least_data, ShmCollSegment::most_data);
}

Counter segments_made{Category::coll, "coll_shared_setups",
                      "Times that a communicator's collectives were given shared memory."};

// Returns null if the system refuses. That is no error, because the algorithms over messages take over.
std::unique_ptr<ShmCollSegment> try_to_open(const Team& node, std::size_t data_size,
                                            std::span<const Place> places, auto memory) {
  try {
    if (live_segments.load(std::memory_order_relaxed) >= most_segments) return nullptr;
    return std::make_unique<ShmCollSegment>(memory(), node, data_size,
                                            std::vector(places.begin(), places.end()));
  } catch (const std::runtime_error&) {
    return nullptr;
  }
}

}  // namespace

ShmCollSegment::ShmCollSegment(SharedMemory memory, const Team& node, std::size_t data_size,
                               std::vector<Place> places)
    : places(std::move(places)),
      hardware(Hierarchy::of_hardware(this->places, node.rank)),
      subtrees(Hierarchy::of_subtrees(this->places, node.rank)),
      memory_(std::move(memory)),
      sleepers_(*reinterpret_cast<Sleepers*>(memory_.data())),
      rings_(reinterpret_cast<Ring*>(memory_.data() + rings_offset(node.size))),
      data_(memory_.data() + data_offset(node.size)),
      rank_(node.rank),
      ranks_(node.size),
      slot_shift_(std::countr_zero(data_size / slots)),
      has_relays_(std::ranges::any_of(hardware.levels, &Hierarchy::Level::is_hardware)),
      is_in_background_(node.call->channel->index == runtime::Channel::service_index),
      channel_(*node.call->channel) {
  for (int rank = 0; rank < ranks_; ++rank) peers_.push_back(node.peer(rank));
  if (is_in_background_) ++sleepers_.count;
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

  // After a failure the steps go on, so that the others hear of it, but what they bring is not used.
  const auto is_whole = [&] { return node.call->status == netmod::Status::ok; };

  // Two ranks do the same wherever they lie.
  std::vector<Place> places(node.size);
  if (node.size > 2) {
    const Binding own = Binding::of_this_thread();
    std::vector<Binding> bindings(node.rank == 0 ? node.size : 0);
    const Parts all{Buffer::raw(bindings.data(), node.size * sizeof own), sizeof own};
    co_await gather_knomial(node, Buffer::raw(&own, sizeof own), all, 0);
    if (node.rank == 0 && is_whole()) find_places(bindings, places);
    co_await bcast_knomial(node, Buffer::raw(places.data(), std::span(places).size_bytes()), 0);
  }

  std::unique_ptr<ShmCollSegment> opened;
  SharedMemory::Name name;
  if (node.rank == 0 && is_whole()) {
    opened = try_to_open(node, data_size, places,
                         [&] { return SharedMemory(data_offset(node.size) + node.size * data_size); });
    if (opened) name = opened->memory_.name();
  }
  co_await bcast_knomial(node, Buffer::raw(&name, sizeof name), 0);
  if (name.size == 0) co_return;
  if (node.rank != 0 && is_whole())
    opened = try_to_open(node, data_size, places, [&] { return SharedMemory(name); });

  const Reducer all(Op::of(Operation::band), dtype::predefined(MPI_BYTE));
  auto succeeded = static_cast<std::byte>(opened != nullptr);
  co_await allreduce_recursive_doubling(node, {&all, &succeeded, &succeeded, 1});
  if (succeeded == std::byte{0} || !is_whole()) co_return;
  opened->memory_.seal();
  segment = std::move(opened);
  segments_made.add();
  VB_LOG(
      memory,
      "collectives among {} ranks of this node get {} KiB of shared memory for each rank's data, because {}",
      node.size, data_size >> 10,
      only_short_data          ? "their data is short"
      : data_size == most_data ? "more would not help"
                               : "VERBENA_COLL_SHARED_SIZE leaves no more");
}

void ShmCollSegment::put_long(const Buffer& data, std::byte* to, std::size_t offset, TimedPut& timed) {
  prefault(data.size);
  CopyTuner::Plan plan = tuner_.plan(data.size, rings_[rank_].read_costs);
  // A header can tell of only one sample.
  if (timed.sample != CopyTuner::untimed) plan = {tuner_.best(), CopyTuner::untimed};
  if (plan.sample != CopyTuner::untimed) tuner_.start_sample();
  data.share(0, data.size, to, plan.method == CopyTuner::Method::streaming);
  if (plan.sample == CopyTuner::untimed) return;
  tuner_.end_sample(plan.sample, data.size);
  timed = {static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(data.size), plan.sample};
}

// The algorithm's own reads are mixed with other work, so this loads the lines ahead of them.
void ShmCollSegment::time_reading(int rank, const std::byte* data, const TimedPut& timed) const {
  const std::size_t size = std::min<std::size_t>(timed.size, 32 << 10);
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t at = 0; at < size; at += cache_line)
    static_cast<void>(*reinterpret_cast<const volatile char*>(data + timed.offset + at));
  rings_[rank].read_costs[timed.sample].store(cost_since(start, size), std::memory_order_relaxed);
}

int ShmCollSegment::rank_short_of(std::uint64_t slot) {
  // While it waits, this rank reads the line of one other only.
  if (lagging_ >= 0 && rings_[lagging_].finished.load(std::memory_order_relaxed) < slot) return lagging_;
  std::uint64_t least = next_;
  for (int rank = 0; rank < ranks_; ++rank) {
    if (rank == rank_) continue;
    least = std::min(least, rings_[rank].finished.load(std::memory_order_acquire));
    shared_flag_reads.add_on(channel_.index);
    if (least < slot) return lagging_ = rank;
  }
  finished_ = least;
  return lagging_ = -1;
}

void ShmCollSegment::sleep_for(int rank) {
  sleepers_.awaited()[rank_].store(static_cast<std::uint16_t>(rank + 1));
  // Even if the count stays, this orders the store before the next look at that rank's flag.
  sleepers_.count += static_cast<int>(rank >= 0) - static_cast<int>(awaited_ >= 0);
  awaited_ = rank;
}

// An application's thread starts with a timed sleep, which makes up for a wake that is lost without a fence.
// The service thread does not, so its segments always count a sleeper and come here.
void ShmCollSegment::wake_sleepers() {
  if (is_in_background_) full_fence();
  for (int rank = 0; rank < ranks_; ++rank) {
    if (sleepers_.awaited()[rank].load(std::memory_order_relaxed) == rank_ + 1) wake(rank);
  }
}

void ShmCollSegment::wake(int rank) {
  if (netmod::Neighbour* neighbour = channel_.vc(peers_[rank]).endpoint.neighbour()) neighbour->wake();
}

void ShmCollSegment::give_up() {
  is_out_of_step_ = true;
  sleepers_.is_out_of_step = true;
  for (int rank = 0; rank < ranks_; ++rank) {
    if (rank != rank_ && sleepers_.awaited()[rank].load() != 0) wake(rank);
  }
}

void ShmCollSegment::report_end(const Call& call, netmod::Status cancellation) {
  is_out_of_step_ = true;
  if (cancellation != netmod::Status::ok) cancellation_ = cancellation;
  if (cancellation_ != netmod::Status::ok) runtime::Channel::throw_for(cancellation_);
  // A rank that left a call across nodes at this point would leave other nodes waiting.
  constexpr const char* cause =
      "the ranks disagree about the amount of data, in this collective or an earlier one of the "
      "communicator; pass "
      "the same size on each";
  if (call.nodes != nullptr) {
    const char* name = Backtrace().mpi_call();
    abort_job_now(MPI_ERR_TRUNCATE, fmt::format("{}: MPI_ERR_TRUNCATE: {}",
                                                name != nullptr ? name : "a nonblocking collective", cause));
  }
  throw_mpi_error(MPI_ERR_TRUNCATE, "{}, and free this communicator", cause);
}

// Whether the rank has made this round without publishing the step, or with fewer slots.
bool ShmCollSegment::Round::has_skipped(int rank, int step) const {
  const std::uint64_t their_end = header(rank).flag.load(std::memory_order_acquire) / most_steps;
  const bool is_shorter = start_ < their_end && their_end < end_;
  if (!is_shorter && segment_.rings_[rank].finished.load(std::memory_order_acquire) <= start_) return false;
  if (has_published(rank, step)) return true;
  call_.mismatched = true;
  if (!short_) segment_.give_up();
  return true;
}

}  // namespace vb::coll
