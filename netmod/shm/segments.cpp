#include "netmod/shm/segments.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "base/setting.hpp"
#include "netmod/shm/cross_memory.hpp"
#include "netmod/shm/shuttles.hpp"
#include "netmod/table.hpp"

namespace vb::netmod {
namespace shm {
namespace {

IntegerSetting ring_slots{
    Category::shm,
    "shm_ring_slots",
    0,
    {0, 65536},
    "Messages that one rank can have in flight to another on its node. Rounded up to a power "
    "of two; each takes 64 bytes. 0 means 256, but 128 on a node of over 16 ranks and 64 on one of over 32."};
IntegerSetting pool_size{
    Category::shm,
    "shm_pool_size",
    -1,
    {-1, 1 << 30},
    "Shared memory from which a rank sends payloads over 40 bytes, per channel. -1 means twice the L2 cache, "
    "from 2 to 8 MiB; but 1 MiB on a node of over 16 ranks, and 512 KiB on one of over 32."};

// A rank has a ring, a spare chunk and a shuttle for each neighbour. On a node of many ranks all are smaller.
// So is the pool, since the ranks share the last-level cache.
Geometry geometry_for(const Job& job) {
  const std::size_t neighbours = job.neighbours.size();
  const std::size_t divisor = std::clamp<std::size_t>(std::bit_ceil(neighbours) / 16, 1, 4);
  const std::size_t chunk_size = largest_chunk / divisor;
  const std::size_t slots =
      ring_slots.size() != 0 ? std::max<std::size_t>(ring_slots.size(), 2) : 256 / divisor;
  std::size_t pool = pool_size.get() >= 0 ? pool_size.size() : (2 << 20) / divisor;
  if (pool_size.get() < 0 && divisor == 1)
    pool = std::clamp<std::int64_t>(2 * sysconf(_SC_LEVEL2_CACHE_SIZE), 2 << 20, 8 << 20);
  const std::size_t chunks = pool / chunk_size;
  return {.neighbours = neighbours,
          .channels = job.channels,
          .slots = std::bit_ceil(slots),
          .chunks = chunks + neighbours,
          .shuttles_each = std::min((chunks / 2 + neighbours - 1) / neighbours, Shuttles::most_given),
          .chunk_size = chunk_size};
}

}  // namespace

Shm::Shm(Job given) : job(std::move(given)), own_index(index_of(job.self)) {
  const Geometry geometry = geometry_for(job);
  capabilities_.max_payload = geometry.chunk_size;
  SharedMemory& own = segments_[own_index] = SharedMemory(geometry.channel_offset(job.channels));
  own_name = own.name();
  new (own.data()) Preamble{geometry, own_name.pid, own_name.key, vb::address_of(&own_name.key)};
  inboxes.emplace(own);
  if (job.neighbours.size() > 1) allow_cross_memory_attach();
}

SharedMemory::Name Shm::name_in(std::string_view address) {
  if (address.size() != sizeof(SharedMemory::Name)) throw_setup_error("it runs another version of Verbena");
  return load<SharedMemory::Name>(address.data());
}

std::size_t Shm::index_of(Peer peer) const {
  return static_cast<std::size_t>(std::ranges::lower_bound(job.neighbours, peer) - job.neighbours.begin());
}

Area Shm::attach(std::size_t index, unsigned channel, const SharedMemory::Name* name) {
  const std::lock_guard lock(mutex_);
  if (!segments_.contains(index))
    segments_[index] = SharedMemory(name != nullptr ? *name : name_in(job.address_of(job.neighbours[index])));
  return {segments_[index].data(), channel};
}

void Shm::detach(std::size_t index, unsigned channel) {
  const std::lock_guard lock(mutex_);
  std::set<unsigned>& channels = detached_by_[index];
  if (!channels.insert(channel).second || channels.size() != job.channels || !segments_.contains(index))
    return;
  const SharedMemory& segment = segments_[index];
  if (segment.data() != nullptr)
    std::ignore = mmap(segment.data(), segment.size(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
}

}  // namespace shm

std::unique_ptr<Netmod> open_shm(Job job, bool /*need*/, std::string& /*why_not*/) {
  return std::make_unique<shm::Shm>(std::move(job));
}

}  // namespace vb::netmod
