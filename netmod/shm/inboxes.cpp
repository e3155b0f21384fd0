#include "netmod/shm/inboxes.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "netmod/shm/cross_memory.hpp"

namespace vb::netmod::shm {
namespace {

// The key of an inbox is the exclusive or of this and the key of the receiver's segment. So only a process
// that knows both segments can ask for it.
struct InboxRequest {
  static constexpr unsigned sender_shift = 16;
  std::uint64_t channel : 8;
  std::uint64_t chunk_kib : 8;
  std::uint64_t sender : 48;  // The upper bits of the key of the sender's segment.
};

Geometry inbox_geometry(std::size_t chunk_size) {
  return {.neighbours = 1,
          .channels = 1,
          .slots = chunk_size / 128,
          .chunks = 9,
          .shuttles_each = 0,
          .chunk_size = chunk_size};
}

}  // namespace

void Inboxes::admit(Peer peer, const SharedMemory::Name& name) {
  const std::lock_guard lock(mutex_);
  senders_[name.key >> InboxRequest::sender_shift] = peer;
  if (is_open_.exchange(true)) return;
  SharedMemory::make_on_request([this](std::uint64_t key) { return make(key); });
  allow_cross_memory_attach();
}

std::vector<Inboxes::Inbox> Inboxes::take(unsigned channel) {
  const std::lock_guard lock(mutex_);
  return std::exchange(made_[channel], {});
}

// Both directions take the smaller of the two chunk sizes, since a reply may be as long as a request allows.
SharedMemory::Name Inboxes::name_at(const SharedMemory::Name& receiver, const Area& area,
                                    unsigned channel) const {
  const std::size_t chunk_size =
      std::min(area.geometry.chunk_size, Area(segment_.data(), 0).geometry.chunk_size);
  const InboxRequest request{channel, chunk_size >> 10, segment_.name().key >> InboxRequest::sender_shift};
  return {.pid = receiver.pid,
          .size = inbox_geometry(chunk_size).channel_offset(1),
          .server = receiver.server,
          .key = receiver.key ^ std::bit_cast<std::uint64_t>(request)};
}

std::uint64_t Inboxes::own_bit() const {
  return Doorbell::bit_of(segment_.name().key >> InboxRequest::sender_shift);
}

Descriptor Inboxes::make(std::uint64_t key) noexcept {
  const auto request = std::bit_cast<InboxRequest>(key ^ segment_.name().key);
  const std::size_t chunk_size = std::size_t{request.chunk_kib} << 10;
  const std::lock_guard lock(mutex_);
  const auto sender = senders_.find(request.sender);
  if (sender == senders_.end() || request.channel >= made_.size() || !std::has_single_bit(chunk_size) ||
      chunk_size > largest_chunk)
    return {};
  Inbox& inbox = made_[request.channel].emplace_back(Inbox{sender->second, Doorbell::bit_of(request.sender)});
  try {
    const Geometry geometry = inbox_geometry(chunk_size);
    inbox.memory = SharedMemory(geometry.channel_offset(1));
    new (inbox.memory.data()) Preamble{geometry};
    return inbox.memory.hand_over();
  } catch (const std::runtime_error& error) {
    inbox.error = error.what();
    Area(segment_.data(), request.channel).doorbell().news.fetch_or(Doorbell::poll_wanted);
    return {};
  }
}

}  // namespace vb::netmod::shm
