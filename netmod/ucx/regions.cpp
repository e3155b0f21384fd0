// The worker's registered memory. UCX's packed rkeys are too long for a Key, so a Key is a serial number, and
// a peer asks for the real rkey on first use. The owner tells the peers that asked when it deregisters the
// region.
#include "base/error.hpp"
#include "base/log.hpp"
#include "netmod/ucx/worker.hpp"

namespace vb::netmod::ucx {

std::shared_ptr<const MemoryRegion> Worker::register_memory(const void* start, std::size_t length,
                                                            bool writable) {
  const ucp_mem_map_params_t shape{
      .field_mask =
          UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_PROT,
      .address = const_cast<void*>(start),
      .length = length,
      .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ |
              (writable ? UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE : 0U)};
  Key key = 0;
  {
    const Guard held = guard();
    ucp_mem_h memory = nullptr;
    const ucs_status_t status = ucp.mem_map(context, &shape, &memory);
    VB_LOG(memory, "ucp_mem_map of {} bytes at {}: {}", length, start, ucp.status_string(status));
    if (status != UCS_OK) return {};
    void* packed = nullptr;
    std::size_t size = 0;
    if (ucp.rkey_pack(context, memory, &packed, &size) != UCS_OK) {
      ucp.mem_unmap(context, memory);
      return {};
    }
    const auto first = reinterpret_cast<std::uintptr_t>(start);
    const Range range{first, first + length};
    std::vector<std::byte> answer(sizeof range + size);
    std::memcpy(answer.data(), &range, sizeof range);
    std::memcpy(answer.data() + sizeof range, packed, size);
    ucp.rkey_buffer_release(packed);
    local_regions_.emplace(key = ++last_key_,
                           LocalRegion{memory, writable ? range : Range{}, std::move(answer)});
  }
  return {new MemoryRegion{key, key}, [this](const MemoryRegion* region) {
            deregister(region->remote_key);
            delete region;
          }};
}

void Worker::deregister(Key key) {
  const Guard held = guard();
  const auto gone = local_regions_.extract(key);
  if (!gone) return;  // `close` has unmapped it already.
  for (PeerState* holder : gone.mapped().holders)
    send_control(*holder, {.kind = Frame::Kind::forget_key, .header = {key}});
  ucp.mem_unmap(context, gone.mapped().memory);
}

ucp_rkey_h Worker::rkey(PeerState& remote, Remote place, std::size_t length) {
  const auto [entry, added] = remote.regions.try_emplace(place.key);
  if (added) send_control(remote, {.kind = Frame::Kind::ask_key, .header = {place.key}});
  const auto [rkey, range] = entry->second;
  // Where UCX emulates RDMA, it checks nothing itself.
  if (rkey != nullptr && (place.address < range.start || place.address + length > range.end)) {
    fail(remote, fmt::format("an access over UCX lay outside the buffer or window of rank {}", remote.peer));
    return nullptr;
  }
  return rkey;
}

std::optional<std::uint64_t> Worker::apply(PeerState& remote, Key key, Atomic atomic) {
  const auto region = local_regions_.find(key);
  const Range range = region != local_regions_.end() ? region->second.writable : Range{};
  if (atomic.address < range.start || atomic.address >= range.end ||
      range.end - atomic.address < sizeof atomic.operand) {
    fail(remote, fmt::format("an atomic operation of rank {} lay outside the window, or came after its end",
                             remote.peer));
    return std::nullopt;
  }
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(atomic.address));
  if (atomic.compares == 0) return word.fetch_add(atomic.operand);
  word.compare_exchange_strong(atomic.operand, atomic.swap);
  return atomic.operand;
}

void Worker::learn_key(PeerState& remote, Key key, Bytes answer) {
  if (answer.size() <= sizeof(Range))
    return fail(remote, fmt::format("rank {} has freed a buffer or window that is in use", remote.peer));
  RemoteRegion& region = remote.regions[key];
  region.range = load<Range>(answer.data());
  const ucs_status_t status = ucp.ep_rkey_unpack(remote.ep, answer.data() + sizeof(Range), &region.rkey);
  if (status != UCS_OK) fail(remote, status);
}

}  // namespace vb::netmod::ucx
