#include "rma/nic.hpp"

#include "protocol/registered_buffer.hpp"
#include "rma/packed.hpp"
#include "rma/sub_completion.hpp"
#include "runtime/runtime.hpp"

namespace vb::rma {
namespace {

using netmod::Remote;
using Segments = std::span<const netmod::Segment>;

constexpr std::size_t staging_size = std::size_t{64} * 1024;
// One put or get covers one run at the target. Runs shorter than this are cheaper to copy than to register
// and signal.
constexpr std::size_t least_direct_run = 512;

// The size of one of the netmod's buffers.
std::size_t max_copy(const Target& target) { return target.route.rdma_limits().max_payload; }

// Calls `copy(offset, remote, size)` for pieces of `runs` that fit one of the netmod's buffers.
template <class Copy>
void for_each_copy(const Target& target, Runs runs, netmod::Key key, Copy copy) {
  std::size_t offset = 0;
  for (const iovec& run : runs) {
    for (std::size_t at = 0; at < run.iov_len; at += max_copy(target)) {
      copy(offset + at, Remote{address_of(run.iov_base) + at, key},
           std::min(max_copy(target), run.iov_len - at));
    }
    offset += run.iov_len;
  }
}

// Moves the data between the user's buffer and the window with no copy, by `move(segments, remote,
// completion)`. False if that would not pay, or if the buffer cannot be registered.
template <class Move>
bool move_directly(Target& target, const Buffer& local, netmod::Access access, const TargetBuffer& place,
                   Completion& completion, Move move) {
  if (local.size <= max_copy(target)) return false;
  if (!place.data.contiguous() && place.data.mean_run() < least_direct_run) return false;
  protocol::RegisteredBuffer registered =
      protocol::RegisteredBuffer::of(*runtime::rdma_netmod(), local, access);
  if (!registered) return false;

  SubCompletion part(target, completion);
  part.state().regions = std::move(registered.regions);
  if (access == netmod::Access::destination) part.state().written = local.kind;
  protocol::SegmentCursor cursor(registered.segments, target.route.rdma_limits());
  for_each_piece(place.data, place.data.size, 1, [&](std::size_t /*from*/, std::size_t /*size*/, Runs runs) {
    for (const iovec& run : runs) {
      for (std::size_t at = 0, taken = 0; at < run.iov_len; at += taken) {
        move(cursor.take(run.iov_len - at, taken), Remote{address_of(run.iov_base) + at, place.key},
             part.state());
      }
    }
  });
  return true;
}

bool is_one_copy(const Target& target, const Buffer& local, const TargetBuffer& place) {
  return local.contiguous() && place.data.contiguous() && local.size <= max_copy(target);
}

[[gnu::noinline]] void put_pieces(Target& target, const Buffer& from, const TargetBuffer& to,
                                  Completion& completion) {
  if (pays_to_pack(target, to.data)) return put_packed(target, from, to, completion);
  const auto put = [&](Segments segments, Remote remote, Completion& part) {
    Nic::post_write(target, [&] { return target.route.rdma().put(segments, remote, part); });
  };
  if (move_directly(target, from, netmod::Access::source, to, completion, put)) return;
  std::vector<std::byte> scratch;
  for_each_piece(to.data, staging_size, 1, [&](std::size_t at, std::size_t size, Runs runs) {
    Nic::write(target, packed(from, at, size, scratch), runs, to.key);
  });
}

[[gnu::noinline]] void get_pieces(Target& target, const Buffer& to, const TargetBuffer& from,
                                  Completion& completion) {
  if (pays_to_pack(target, from.data)) return get_packed(target, to, from, completion);
  const auto get = [&](Segments segments, Remote remote, Completion& part) {
    Nic::post_read(target, [&] { return target.route.rdma().get(segments, remote, part); });
  };
  if (move_directly(target, to, netmod::Access::destination, from, completion, get)) return;
  for_each_piece(from.data, staging_size, 1, [&](std::size_t at, std::size_t size, Runs runs) {
    fetch_into(target, to.slice(at, size), completion,
               [&](std::byte* bytes, Completion& part) { Nic::read(target, bytes, runs, from.key, part); });
  });
}

constexpr Nic nic;

}  // namespace

constinit const Path& nic_path = nic;

void Nic::write(Target& target, const std::byte* from, Runs runs, netmod::Key key) {
  for_each_copy(target, runs, key, [&](std::size_t offset, Remote remote, std::size_t size) {
    post_write(target, [&] { return target.route.rdma().put_copy({from + offset, size}, remote); });
  });
}

void Nic::read(Target& target, std::byte* to, Runs runs, netmod::Key key, Completion& completion) {
  for_each_copy(target, runs, key, [&](std::size_t offset, Remote remote, std::size_t size) {
    post_read(target, [&] { return target.route.rdma().get_copy({to + offset, size}, remote, completion); });
  });
}

void Nic::put(Target& target, const Buffer& from, const TargetBuffer& to, Completion& completion) const {
  if (!is_one_copy(target, from, to)) return put_pieces(target, from, to, completion);
  const Remote remote{address_of(to.data.base), to.key};
  post_write(target, [&] { return target.route.rdma().put_copy({from.base, from.size}, remote); });
}

void Nic::get(Target& target, const Buffer& to, const TargetBuffer& from, Completion& completion) const {
  if (!is_one_copy(target, to, from)) return get_pieces(target, to, from, completion);
  const Remote remote{address_of(from.data.base), from.key};
  post_read(target, [&] { return target.route.rdma().get_copy({to.base, to.size}, remote, completion); });
}

// An atomic on a control word may release a lock, so it must not overtake a get or another atomic.
void Nic::fetch_add(Target& target, Word word, std::uint64_t add, std::uint64_t* old,
                    Completion& completion) const {
  post_read(target, [&] {
    if (target.ordering().reads_in_flight()) target.route.rdma().fence();
    return target.route.rdma().fetch_add(target.route.remote_word(word), add, old, completion);
  });
}

void Nic::compare_swap(Target& target, Word word, std::uint64_t expected, std::uint64_t desired,
                       std::uint64_t* old, Completion& completion) const {
  post_read(target, [&] {
    if (target.ordering().reads_in_flight()) target.route.rdma().fence();
    return target.route.rdma().compare_swap(target.route.remote_word(word), expected, desired, old,
                                            completion);
  });
}

void Nic::flush(Target& target) const {
  if (const Guard guard = target.channel.guard(); !target.ordering().has_unconfirmed_write()) return;
  // A read pushes only the writes that take its own path on the PCI bus, and the netmod's goes to the host.
  if (target.all.mechanism.has_gpu_memory) {
    post_read(target, [&] {
      return target.route.rdma().get_copy({&target.flush_sink, 1}, target.bounds.memory, target.completion());
    });
  }
  post_read(target, [&] { return target.route.rdma().flush(target.completion()); });
}

}  // namespace vb::rma
