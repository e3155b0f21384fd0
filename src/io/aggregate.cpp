// Collective access in two phases. Where the ranks' pieces interleave, a few aggregators each take one
// domain of the file in every round. They exchange its pieces with the ranks, and access the file in long
// runs.
#include <algorithm>
#include <limits>
#include <numeric>

#include "base/assert.hpp"
#include "base/counter.hpp"
#include "coll/collectives.hpp"
#include "coll/launch.hpp"
#include "dtype/kernels.hpp"
#include "io/access.hpp"

namespace vb::io {
namespace {

using coll::Scratch;
using dtype::Address;
using dtype::Buffer;

Counter aggregated{Category::io, "io_aggregated_bytes",
                   "Bytes that this rank has read or written for others, in collective calls."};

constexpr Count nowhere = std::numeric_limits<Count>::max();
// Aggregation gains nothing for runs that are further apart than a typical file system's stripe. On one node
// the ranks share a page cache and do not contend for stripe locks, so it saves only system calls.
constexpr Count widest_step = 1 << 20, longest_local_run = 16 << 10;

// `count` runs of the file, each `length` bytes long, whose starts are `stride` bytes apart.
struct StridedRuns {
  Count offset, length, stride, count;
  Count end() const { return offset + (count - 1) * stride + length; }
};

struct StridedRunLister : dtype::Walk<StridedRunLister> {
  std::vector<StridedRuns>& runs;

  bool run(Address at, Count size) {
    runs.push_back({static_cast<Count>(at), size, 0, 1});
    return true;
  }
  bool items(const dtype::Layout& item, Address at, Count stride, Count count) {
    if (item.node) return Walk::items(item, at, stride, count);
    if (count > 0) runs.push_back({static_cast<Count>(at), item.size, stride, count});
    return true;
  }
};

void list_runs(const Buffer& place, std::vector<StridedRuns>& runs) {
  StridedRunLister lister{{}, runs};
  const auto base = reinterpret_cast<Address>(place.base);
  const auto size = static_cast<Count>(place.size);
  place.contiguous() ? lister.run(base, size)
                     : lister.repeated(place.type->layout, base + place.type->origin, place.type->extent,
                                       static_cast<Count>(place.first), size);
}

// An image of the part of the file that one aggregator accesses in one round. `stream` holds the bytes of the
// runs, one after another.
class AggregatorBuffer {
 public:
  explicit AggregatorBuffer(std::span<const StridedRuns> runs)
      : runs_(runs),
        first_(std::ranges::min(runs, {}, &StridedRuns::offset).offset),
        image_(std::ranges::max(runs, {}, &StridedRuns::end).end() - first_) {}

  void read(const Storage& storage, std::byte* stream) const {
    const std::size_t got = storage.read({image_.data, image_.size}, first_);
    std::fill(image_.data + got, image_.data + image_.size, std::byte{0});
    move(stream, false);
  }

  // Writes only the bytes that are covered, since other ranks may be writing to the holes between them. The
  // map of covered bytes has one entry for each unit of 2^shift bytes, the largest that divides all offsets
  // and lengths.
  void write(const Storage& storage, std::byte* stream) const {
    move(stream, true);
    Count bits = 0;
    for (const StridedRuns& strided : runs_)
      bits |= (strided.offset - first_) | strided.length | strided.stride;
    const int shift = std::countr_zero(static_cast<std::uint64_t>(bits));
    std::string covered(image_.size >> shift, 0);
    for (const auto& [offset, length, stride, count] : runs_) {
      char* mark = &covered[(offset - first_) >> shift];
      for (Count i = 0; i < count; ++i)
        length >> shift == 1 ? void(mark[i * stride >> shift] = 1)
                             : void(std::fill_n(mark + (i * stride >> shift), length >> shift, 1));
    }
    for (std::size_t from = 0, to = 0; from < covered.size(); from = covered.find('\1', to)) {
      to = std::min(covered.find('\0', from), covered.size());
      storage.write({image_.data + (from << shift), (to - from) << shift},
                    first_ + static_cast<Count>(from << shift));
    }
  }

 private:
  void move(const std::byte* stream, bool into_image) const {
    auto packed = reinterpret_cast<Address>(stream);
    for (const auto& [offset, length, stride, count] : runs_) {
      const Address place = reinterpret_cast<Address>(image_.data) + (offset - first_);
      into_image ? dtype::copy_strided(place, stride, packed, length, length, count)
                 : dtype::copy_strided(packed, length, place, stride, length, count);
      packed += length * count;
    }
  }

  std::span<const StridedRuns> runs_;
  Count first_;
  Scratch image_;
};

class TwoPhaseAccess {
 public:
  TwoPhaseAccess(const FileAccess& access, Count size, Count domain_size)
      : access_(access),
        file_(access.file),
        comm_(*file_.comm),
        at_(access.from),
        end_(at_ + size),
        domain_size_(domain_size) {}

  // A failure is thrown only after the last round, since the other ranks wait for this one in every round.
  void run() {
    for (Count start = 0; (start = next_offset()) != nowhere;) round(start / domain_size_ * domain_size_);
    file_.together([&] {
      if (failure_) std::rethrow_exception(failure_);
    });
  }

 private:
  // How much one rank sends to one aggregator in a round.
  struct RequestSize {
    std::size_t runs, bytes;
  };

  Count next_offset() {
    Count offset = at_ < end_ ? file_.view.offset_of(at_) : nowhere;
    pt2pt::run_task(*comm_.channel, coll::allreduce(comm_, {&offset, 1}, coll::Operation::min));
    return offset;
  }

  coll::Blocks blocks(const Buffer& all, const std::vector<RequestSize>& requests,
                      std::size_t RequestSize::*amount, std::size_t unit) const {
    coll::Blocks blocks;
    std::size_t at = 0;
    for (const RequestSize& request : requests) {
      const std::size_t size = request.*amount * unit;
      blocks.list.emplace_back(all.slice(std::exchange(at, at + size), size));
    }
    return blocks;
  }

  void round(Count start) {
    VB_ASSERT(access_.from <= at_ && at_ <= end_);
    const Buffer data = access_.data.slice(at_ - access_.from, end_ - at_);
    std::vector<RequestSize> mine(comm_.size()), theirs(comm_.size());
    std::vector<StridedRuns> runs;
    for (Count aggregator = 0; aggregator < file_.hints.cb_nodes && at_ < end_; ++aggregator) {
      start += std::min(domain_size_, nowhere - start);
      if (file_.view.offset_of(at_) >= start) continue;
      const Count size = (file_.view.offset_of(end_ - 1) < start ? end_ : file_.view.before(start)) - at_;
      const std::size_t before = runs.size();
      list_runs(file_.view.bytes(std::exchange(at_, at_ + size), size), runs);
      mine[aggregator * comm_.size() / file_.hints.cb_nodes] = {runs.size() - before,
                                                                static_cast<std::size_t>(size)};
    }
    const auto all = [](const auto& items) {
      return Buffer::raw(items.data(), std::span(items).size_bytes());
    };
    coll::block(comm_, coll::Alltoall{{all(mine), sizeof(RequestSize)}, {all(theirs), sizeof(RequestSize)}});
    const auto total = [&](std::size_t RequestSize::*amount) {
      return std::transform_reduce(theirs.begin(), theirs.end(), std::size_t{0}, std::plus(),
                                   std::mem_fn(amount));
    };
    std::vector<StridedRuns> wanted(total(&RequestSize::runs));
    coll::block(comm_, coll::Alltoall{blocks(all(runs), mine, &RequestSize::runs, sizeof(StridedRuns)),
                                      blocks(all(wanted), theirs, &RequestSize::runs, sizeof(StridedRuns))});

    const Scratch stream(total(&RequestSize::bytes));
    const coll::Blocks own = blocks(data, mine, &RequestSize::bytes, 1),
                       others = blocks(stream.buffer(), theirs, &RequestSize::bytes, 1);
    if (access_.writing) coll::block(comm_, coll::Alltoall{own, others});
    try {
      if (!wanted.empty() && !failure_)
        (AggregatorBuffer(wanted).*(access_.writing ? &AggregatorBuffer::write : &AggregatorBuffer::read))(
            file_.storage, stream.data);
      aggregated.add(stream.size);
    } catch (...) {
      failure_ = std::current_exception();
    }
    if (!access_.writing) coll::block(comm_, coll::Alltoall{others, own});
  }

  const FileAccess& access_;
  File& file_;
  comm::Comm& comm_;
  Count at_;  // This rank's next byte of the view. It runs from access_.from up to end_.
  const Count end_, domain_size_;
  std::exception_ptr failure_;
};

// The range of the file that a rank accesses, how many of its bytes, and the mean step between their runs.
struct AccessedRange {
  Count first = nowhere, end = 0, size = 0, step = nowhere;
  bool independent = false;  // The rank cannot take part in aggregation.
};

AccessedRange range_of(const FileAccess& access) {
  const File& file = access.file;
  auto size = static_cast<Count>(access.data.size);
  try {
    if (size != 0 && !file.view.ascending) return {.independent = true};
    if (size != 0 && !access.writing)
      size = std::clamp<Count>(file.view.before(file.storage.size()) - access.from, 0, size);
    if (file.view.bytes(access.from, size).size == 0) return {};
    return {file.view.offset_of(access.from), file.view.offset_of(access.from + size - 1) + 1, size,
            file.view.mean_step()};
  } catch (const Error&) {
    return {.independent = true};  // The independent access throws the error again.
  }
}

}  // namespace

Count access_collectively(const FileAccess& access) {
  const File& file = access.file;
  comm::Comm& comm = *file.comm;
  if (file.atomic || !file.hints.collective_buffering || comm.size() == 1)
    return access_independently(access);
  const AccessedRange own = range_of(access);
  std::vector<AccessedRange> each(comm.size());
  pt2pt::run_task(*comm.channel, coll::allgather(comm, &own, each.data(), sizeof own));
  AccessedRange all;
  double spans = 0;
  for (const AccessedRange& one : each) {
    all = {std::min(all.first, one.first), std::max(all.end, one.end), all.size + one.size,
           std::min(all.step, one.step), all.independent || one.independent};
    spans += one.size != 0 ? static_cast<double>(one.end - one.first) : 0;
  }
  const Count range = all.end - all.first;
  const Count widest =
      file.one_page_cache ? std::min(widest_step, longest_local_run * comm.size()) : widest_step;
  // Aggregation needs ranges that interleave, so that their spans add up to more than the whole range. But if
  // the ranks want the same bytes over and over, an aggregator would have to hold all the copies.
  if (all.independent || all.step > widest || spans <= static_cast<double>(range) || all.size / 2 > range)
    return access_independently(access);
  const auto even_part = static_cast<Count>(
      std::bit_ceil<std::uint64_t>(std::min(range / file.hints.cb_nodes, file.hints.cb_buffer_size)));
  TwoPhaseAccess(access, own.size, std::min(std::max<Count>(even_part, 64 << 10), file.hints.cb_buffer_size))
      .run();
  return own.size;
}

}  // namespace vb::io
