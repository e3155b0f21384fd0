#include "protocol/registered_buffer.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/setting.hpp"
#include "memory/registration_cache.hpp"
#include "protocol/wire.hpp"

namespace vb::protocol {
namespace {

IntegerSetting smallest_block{
    Category::pt2pt,
    "iov_min_block",
    2048,
    {1, std::int64_t{1} << 40},
    "The mean block length from which noncontiguous data goes by RDMA as an IOV list, "
    "instead of being packed.",
    Change::any_time};

IntegerSetting chunk_size{Category::pt2pt,
                          "registration_chunk_size",
                          512 << 10,
                          {4096, std::int64_t{1} << 40},
                          "A longer message whose memory cannot be cached is registered in up to 16 chunks, "
                          "each while the one before "
                          "it is transferred.",
                          Change::any_time};

// A registration costs about as much as copying this many bytes, or as pinning them for nothing.
constexpr std::size_t registration_cost = 65536;

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return (hash ^ (hash >> 29)) | 1;
}

std::vector<netmod::Segment> list_runs(const dtype::Buffer& data) {
  if (data.contiguous()) return {{reinterpret_cast<std::uintptr_t>(data.base), data.size, 0}};
  std::vector<netmod::Segment> segments;
  std::array<iovec, 64> runs{};
  for (std::size_t at = 0; at < data.size;) {
    for (const iovec& run : std::span(runs).first(data.iov(at, runs))) {
      segments.push_back({reinterpret_cast<std::uintptr_t>(run.iov_base), run.iov_len, 0});
      at += run.iov_len;
    }
  }
  return segments;
}

bool is_better_copied(const dtype::Buffer& data) {
  return data.size == 0 || (!data.contiguous() && data.mean_run() < smallest_block.size());
}

// Calls `visit(address, length, layout, indices of the segments)` for each range to register, and gives up if
// that returns false or if the ranges are too many for `size` bytes. Neighbouring segments share a range,
// gaps included, unless that would pin far more than the data.
template <class Visit>
bool for_each_range(const std::vector<netmod::Segment>& segments, std::size_t size, Visit visit) {
  std::vector<std::size_t> order(segments.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return segments[i].address; });
  const std::size_t page = getpagesize();
  std::size_t budget = 1 + size / registration_cost;
  for (std::size_t first = 0, last = 0; first < order.size(); first = last) {
    const std::uint64_t start = segments[order[first]].address;
    std::uint64_t end = start;
    std::uint64_t layout = 0;
    for (; last < order.size(); ++last) {
      const netmod::Segment& run = segments[order[last]];
      if (run.address > end + std::max(registration_cost, 4 * run.length)) break;
      if (run.address / page > (end + page - 1) / page) layout = mix(mix(layout, end), run.address);
      end = std::max(end, run.address + run.length);
    }
    if (budget-- == 0 || !visit(reinterpret_cast<const void*>(start), end - start, layout,
                                std::span(order).subspan(first, last - first)))
      return false;
  }
  return true;
}

// Its `range` stays empty, so it gets no further rails.
RegisteredBuffer register_on_device(netmod::Netmod& netmod, const dtype::Buffer& data,
                                    netmod::Access access) {
  const std::byte* const run = data.size != 0 ? data.single_run() : nullptr;
  auto region = run != nullptr ? netmod.register_device_memory(*data.kind, run, data.size, access) : nullptr;
  if (!region) return {};
  return {{{address_of(run), data.size, region->local_key}}, {region->remote_key}, {region}};
}

}  // namespace

RegisteredBuffer RegisteredBuffer::of(netmod::Netmod& netmod, const dtype::Buffer& data,
                                      netmod::Access access) {
  if (data.kind != nullptr) return register_on_device(netmod, data, access);
  if (is_better_copied(data)) return {};
  RegisteredBuffer registered{list_runs(data)};
  registered.remote_keys.resize(registered.segments.size());
  const auto add = [&](const void* address, std::size_t length, std::uint64_t layout, auto members) {
    auto region = netmod.register_memory(address, length, access, layout);
    if (!region) return false;
    for (const std::size_t i : members) {
      registered.segments[i].key = region->local_key;
      registered.remote_keys[i] = region->remote_key;
    }
    registered.regions.push_back(std::move(region));
    registered.range = {static_cast<const std::byte*>(address), length};
    registered.layout = layout;
    return true;
  };
  if (!for_each_range(registered.segments, data.size, add)) return {};
  return registered;
}

netmod::FurtherKeys RegisteredBuffer::add_further_rails(netmod::Netmod& netmod, netmod::Access access) {
  netmod::FurtherKeys keys{};
  if (regions.size() != 1 || range.empty()) return keys;
  for (std::size_t place = 0; place < keys.size(); ++place) {
    auto region = netmod.register_on_further_rail(place, range.data(), range.size(), access, layout);
    if (!region) break;
    keys[place] = access == netmod::Access::source ? region->remote_key : region->local_key;
    regions.push_back(std::move(region));
  }
  return keys;
}

// The first block stands for the others.
bool is_uncached(const dtype::Buffer& data) {
  if (is_better_copied(data)) return false;
  iovec first{data.base, data.size};
  if (!data.contiguous()) data.iov(0, {&first, 1});
  return memory::RegistrationCache::would_not_keep(first.iov_base, first.iov_len);
}

std::size_t registration_chunk(const dtype::Buffer& data) {
  const std::size_t most = chunk_size.size();
  if (data.size <= most || !is_uncached(data)) return data.size;
  const std::size_t chunks = std::min((data.size + most - 1) / most, ChunkKey::most_chunks);
  return (data.size + chunks - 1) / chunks;
}

PersistentBuffer declare_persistent(const dtype::Buffer& data) {
  PersistentBuffer declared;
  if (data.size <= netmod::Capabilities{}.max_unfragmented || is_better_copied(data)) return declared;
  for_each_range(list_runs(data), data.size,
                 [&](const void* address, std::size_t length, std::uint64_t layout, auto /*members*/) {
                   declared.push_back(
                       memory::LongLived::declare(memory::LongLived::Kind::request, address, length, layout));
                   return true;
                 });
  return declared;
}

std::span<const netmod::Segment> SegmentCursor::take(std::size_t most, std::size_t& taken) {
  most = std::min(most, capabilities_.max_transfer);
  list_.clear();
  for (taken = 0; taken < most && list_.size() < capabilities_.max_segments && !rest_.empty();) {
    const netmod::Segment& segment = rest_.front();
    const std::size_t length = std::min(segment.length - used_, most - taken);
    list_.push_back({segment.address + used_, length, segment.key});
    taken += length;
    used_ += length;
    if (used_ == segment.length) {
      rest_ = rest_.subspan(1);
      used_ = 0;
    }
  }
  return list_;
}

}  // namespace vb::protocol
