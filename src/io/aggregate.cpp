// Collective access in two phases. Where the ranks' pieces interleave, a few aggregators each take a window
// of the file in every round. They exchange its pieces with the ranks, and access the file in long runs.
#include <algorithm>
#include <limits>
#include <numeric>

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
// Runs that are further apart than a stripe are as well off without. On one node the ranks share a page cache
// and fight for no stripe's lock, so all that is saved is system calls.
constexpr Count widest_step = 1 << 20, longest_local_run = 16 << 10;

// `count` runs of the file.
struct Stripe {
  Count offset, length, stride, count;
  Count end() const { return offset + (count - 1) * stride + length; }
};

struct Striper : dtype::Walk<Striper> {
  std::vector<Stripe>& stripes;

  bool run(Address at, Count size) {
    stripes.push_back({static_cast<Count>(at), size, 0, 1});
    return true;
  }
  bool items(const dtype::Layout& item, Address at, Count stride, Count count) {
    if (item.node) return Walk::items(item, at, stride, count);
    if (count > 0) stripes.push_back({static_cast<Count>(at), item.size, stride, count});
    return true;
  }
};

void list_stripes(const Buffer& place, std::vector<Stripe>& stripes) {
  Striper striper{{}, stripes};
  const auto base = reinterpret_cast<Address>(place.base);
  const auto size = static_cast<Count>(place.size);
  place.contiguous() ? striper.run(base, size)
                     : striper.repeated(place.type->layout, base + place.type->origin, place.type->extent,
                                        static_cast<Count>(place.first), size);
}

// What one aggregator does in one round. `stream` holds the bytes of the stripes, one after another.
class Window {
 public:
  explicit Window(std::span<const Stripe> stripes)
      : stripes_(stripes),
        first_(std::ranges::min(stripes, {}, &Stripe::offset).offset),
        image_(std::ranges::max(stripes, {}, &Stripe::end).end() - first_) {}

  void read(const Storage& storage, std::byte* stream) const {
    const std::size_t got = storage.read({image_.data, image_.size}, first_);
    std::fill(image_.data + got, image_.data + image_.size, std::byte{0});
    move(stream, false);
  }

  // Writes around the holes, which may be others'.
  void write(const Storage& storage, std::byte* stream) const {
    move(stream, true);
    Count bits = 0;
    for (const Stripe& stripe : stripes_) bits |= (stripe.offset - first_) | stripe.length | stripe.stride;
    const int shift = std::countr_zero(static_cast<std::uint64_t>(bits));
    std::string covered(image_.size >> shift, 0);
    for (const auto& [offset, length, stride, count] : stripes_) {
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
    for (const auto& [offset, length, stride, count] : stripes_) {
      const Address place = reinterpret_cast<Address>(image_.data) + (offset - first_);
      into_image ? dtype::copy_strided(place, stride, packed, length, length, count)
                 : dtype::copy_strided(packed, length, place, stride, length, count);
      packed += length * count;
    }
  }

  std::span<const Stripe> stripes_;
  Count first_;
  Scratch image_;
};

class Rounds {
 public:
  Rounds(const Access& access, Count size, Count window)
      : access_(access),
        file_(access.file),
        comm_(*file_.comm),
        at_(access.from),
        end_(at_ + size),
        window_(window) {}

  // A failure waits for the end, so that no rank is left behind.
  void run() {
    for (Count start = 0; (start = next_offset()) != nowhere;) round(start / window_ * window_);
    file_.together([&] {
      if (failure_) std::rethrow_exception(failure_);
    });
  }

 private:
  struct Share {
    std::size_t stripes, bytes;
  };

  Count next_offset() {
    Count offset = at_ < end_ ? file_.view.offset_of(at_) : nowhere;
    pt2pt::run_task(*comm_.channel, coll::allreduce(comm_, {&offset, 1}, coll::Operation::min));
    return offset;
  }

  coll::Blocks blocks(const Buffer& all, const std::vector<Share>& shares, std::size_t Share::*amount,
                      std::size_t unit) const {
    coll::Blocks blocks;
    std::size_t at = 0;
    for (const Share& share : shares) {
      const std::size_t size = share.*amount * unit;
      blocks.list.emplace_back(all.slice(std::exchange(at, at + size), size));
    }
    return blocks;
  }

  void round(Count start) {
    const Buffer data = access_.data.slice(at_ - access_.from, end_ - at_);
    std::vector<Share> mine(comm_.size()), theirs(comm_.size());
    std::vector<Stripe> stripes;
    for (Count aggregator = 0; aggregator < file_.hints.cb_nodes && at_ < end_; ++aggregator) {
      start += std::min(window_, nowhere - start);
      if (file_.view.offset_of(at_) >= start) continue;
      const Count size = (file_.view.offset_of(end_ - 1) < start ? end_ : file_.view.before(start)) - at_;
      const std::size_t before = stripes.size();
      list_stripes(file_.view.bytes(std::exchange(at_, at_ + size), size), stripes);
      mine[aggregator * comm_.size() / file_.hints.cb_nodes] = {stripes.size() - before,
                                                                static_cast<std::size_t>(size)};
    }
    const auto all = [](const auto& items) {
      return Buffer::raw(items.data(), std::span(items).size_bytes());
    };
    coll::block(comm_, coll::Alltoall{{all(mine), sizeof(Share)}, {all(theirs), sizeof(Share)}});
    const auto total = [&](std::size_t Share::*amount) {
      return std::transform_reduce(theirs.begin(), theirs.end(), std::size_t{0}, std::plus(),
                                   std::mem_fn(amount));
    };
    std::vector<Stripe> wanted(total(&Share::stripes));
    coll::block(comm_, coll::Alltoall{blocks(all(stripes), mine, &Share::stripes, sizeof(Stripe)),
                                      blocks(all(wanted), theirs, &Share::stripes, sizeof(Stripe))});

    const Scratch stream(total(&Share::bytes));
    const coll::Blocks own = blocks(data, mine, &Share::bytes, 1),
                       others = blocks(stream.buffer(), theirs, &Share::bytes, 1);
    if (access_.writing) coll::block(comm_, coll::Alltoall{own, others});
    try {
      if (!wanted.empty() && !failure_)
        (Window(wanted).*(access_.writing ? &Window::write : &Window::read))(file_.storage, stream.data);
      aggregated.add(stream.size);
    } catch (...) {
      failure_ = std::current_exception();
    }
    if (!access_.writing) coll::block(comm_, coll::Alltoall{others, own});
  }

  const Access& access_;
  File& file_;
  comm::Comm& comm_;
  Count at_;  // In the view.
  const Count end_, window_;
  std::exception_ptr failure_;
};

struct Reach {
  Count first = nowhere, end = 0, size = 0, step = nowhere;
  bool alone = false;
};

Reach reach_of(const Access& access) {
  const File& file = access.file;
  auto size = static_cast<Count>(access.data.size);
  try {
    if (size != 0 && !file.view.ascending) return {.alone = true};
    if (size != 0 && !access.writing)
      size = std::clamp<Count>(file.view.before(file.storage.size()) - access.from, 0, size);
    if (file.view.bytes(access.from, size).size == 0) return {};
    return {file.view.offset_of(access.from), file.view.offset_of(access.from + size - 1) + 1, size,
            file.view.mean_step()};
  } catch (const Error&) {
    return {.alone = true};  // Where it will fail again.
  }
}

}  // namespace

Count collectively(const Access& access) {
  const File& file = access.file;
  comm::Comm& comm = *file.comm;
  if (file.atomic || !file.hints.collective_buffering || comm.size() == 1) return alone(access);
  const Reach own = reach_of(access);
  std::vector<Reach> each(comm.size());
  pt2pt::run_task(*comm.channel, coll::allgather(comm, &own, each.data(), sizeof own));
  Reach all;
  double spans = 0;
  for (const Reach& one : each) {
    all = {std::min(all.first, one.first), std::max(all.end, one.end), all.size + one.size,
           std::min(all.step, one.step), all.alone || one.alone};
    spans += one.size != 0 ? static_cast<double>(one.end - one.first) : 0;
  }
  const Count range = all.end - all.first;
  // If the ranks want the same bytes over and over, an aggregator would have to hold all the copies.
  const Count widest =
      file.one_page_cache ? std::min(widest_step, longest_local_run * comm.size()) : widest_step;
  if (all.alone || all.step > widest || spans <= static_cast<double>(range) || all.size / 2 > range)
    return alone(access);
  const auto even_share = static_cast<Count>(
      std::bit_ceil<std::uint64_t>(std::min(range / file.hints.cb_nodes, file.hints.cb_buffer_size)));
  Rounds(access, own.size, std::min(std::max<Count>(even_share, 64 << 10), file.hints.cb_buffer_size)).run();
  return own.size;
}

}  // namespace vb::io
