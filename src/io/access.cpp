// Independent access: run by run, or by sieving where the runs are short and close together.
#include "io/access.hpp"

#include "base/assert.hpp"
#include "coll/parts.hpp"
#include "io/sieving.hpp"
#include "mpi_types.h"

namespace vb::io {
namespace {

using coll::Scratch;
using dtype::Buffer;

constexpr Count piece_size = 4 << 20;

// Data sieving pays while reading a gap costs less than a system call, or than a round trip to the server.
Count widest_sieved_step(const Storage& storage) { return storage.uncached() ? 128 << 10 : 16 << 10; }

// Makes one system call for each run of the view, directly on the data.
Count run_by_run(const FileAccess& access) {
  VB_ASSERT(access.data.contiguous());
  const Buffer place = access.file.view.bytes(access.from, static_cast<Count>(access.data.size));
  std::array<iovec, 64> runs{};
  std::size_t done = 0;
  while (done < place.size) {
    for (const iovec& run : std::span(runs).first(place.iov(done, runs))) {
      const std::span memory(access.data.base + done, run.iov_len);
      const auto offset = reinterpret_cast<std::intptr_t>(run.iov_base);
      std::size_t moved = run.iov_len;
      access.writing ? access.file.storage.write(memory, offset)
                     : void(moved = access.file.storage.read(memory, offset));
      done += moved;
      if (moved < run.iov_len) return static_cast<Count>(done);
    }
  }
  return static_cast<Count>(done);
}

Count through_staging_buffer(const FileAccess& access) {
  const Scratch stage(std::min<std::size_t>(access.data.size, piece_size));
  Count done = 0;
  for (Buffer piece; (piece = coll::clip(access.data, done, stage.size)).size != 0;) {
    if (access.writing) piece.pack(0, piece.size, stage.data);
    const Count moved =
        run_by_run({access.file, access.from + done, Buffer::raw(stage.data, piece.size), access.writing});
    if (!access.writing) piece.unpack(0, moved, stage.data);
    done += moved;
    if (moved < static_cast<Count>(piece.size)) break;
  }
  return done;
}

// The part of the view from byte `at` on that lies before the offset `limit`, as addresses from `origin`.
Buffer placed(const FileAccess& access, Count at, Count limit, std::uintptr_t origin) {
  const View& view = access.file.view;
  const Count end = access.from + static_cast<Count>(access.data.size);
  Buffer found = view.bytes(at, (view.offset_of(end - 1) < limit ? end : view.before(limit)) - at);
  found.base = Buffer::offset(found.base, static_cast<Count>(origin));
  return found;
}

// Reads long ranges of the file, gaps included, and copies the wanted runs out of them. From a mapping the
// gaps cost no copy.
Count read_by_sieving(const FileAccess& access, Count runs) {
  const File& file = access.file;
  const View& view = file.view;
  const Count end = access.from + static_cast<Count>(access.data.size);
  Count last = view.offset_of(end - 1) + 1;
  // Reading a hole through a mapping would make tmpfs allocate it.
  const bool maps = file.storage.can_map() && runs >= 16 && last - view.offset_of(access.from) >= 256 << 10 &&
                    !file.storage.is_sparse();
  if (maps) last = std::min(last, file.storage.size());
  Count at = access.from;
  const auto take = [&](Count limit, std::uintptr_t origin) {
    const Buffer found = placed(access, at, limit, origin);
    copy(found, access.data.slice(at - access.from, found.size));
    at += static_cast<Count>(found.size);
  };
  for (Count first = 0; at < end && (first = view.offset_of(at)) < last;) {
    const Count wanted = std::min(last - first, file.hints.ind_rd_buffer_size);
    if (maps) {
      take(first + wanted, Storage::Mapping(file.storage, {{first, first + wanted}}, false).origin());
      continue;
    }
    const Image image(first, wanted);
    const auto got = static_cast<Count>(file.storage.read(image.bytes(), first));
    take(first + got, image.origin());
    if (got < wanted) break;
  }
  return at - access.from;
}

// Where the view's bytes from `at` up to `end` lie. It probes at even distances, and so finds every gap that
// is twice as wide as those.
Ranges dense_ranges(const View& view, Count at, Count end) {
  const Count last = view.offset_of(end - 1);
  Ranges ranges{{view.offset_of(at), last + 1}};
  for (Count offset = ranges[0].first; !view.is_even() && last - offset > widest_mapped_step;) {
    const Count probe = offset + widest_mapped_step, next = view.before(probe);
    offset = view.offset_of(next);
    if (offset - probe < widest_mapped_step) continue;
    ranges.back().second = view.offset_of(next - 1) + 1;
    ranges.emplace_back(offset, last + 1);
  }
  return ranges;
}

void write_by_sieving(const FileAccess& access) {
  const View& view = access.file.view;
  for (Count at = access.from, end = at + static_cast<Count>(access.data.size); at < end;) {
    const Count first = view.offset_of(at);
    const Count limit =
        first + std::min(view.offset_of(end - 1) + 1 - first, access.file.hints.ind_wr_buffer_size);
    const auto size = static_cast<Count>(placed(access, at, limit, 0).size);
    write_sieved(access.file, dense_ranges(view, at, at + size), [&](std::uintptr_t origin) {
      copy(access.data.slice(at - access.from, size), placed(access, at, limit, origin));
    });
    at += size;
  }
}

}  // namespace

// An `end` of 0 stands for all that follows.
void AtomicScope::lock(File& file, Count first, Count end, bool exclusive) {
  threads_ = std::unique_lock(file.lock_mutex);
  if (file.locks_reach_all) {
    lock_.emplace(file.storage, first, end, exclusive);
  } else {
    ticket_.emplace(file);
  }
}

AtomicScope::AtomicScope(File& file, Count from, Count size, bool writing) {
  const View& view = file.view;
  if (!file.atomic || view.bytes(from, size).size == 0) return;
  view.ascending ? lock(file, view.offset_of(from), view.offset_of(from + size - 1) + 1, writing)
                 : lock(file, 0, 0, writing);
}

AtomicScope::AtomicScope(File& file) {
  if (file.atomic) lock(file, 0, 0, false);
}

// The standard counts this as a read of the whole file.
Count file_size(File& file) {
  const AtomicScope atomic(file);
  return file.storage.size();
}

Count access_independently(const FileAccess& access) {
  File& file = access.file;
  const View& view = file.view;
  const auto size = static_cast<Count>(access.data.size);
  if (view.bytes(access.from, size).size == 0) return 0;
  const Count first = view.ascending ? view.offset_of(access.from) : 0;
  const Count end = view.ascending ? view.offset_of(access.from + size - 1) + 1 : 0;
  const Count step = view.mean_step(), runs = end - first > size ? 1 + (end - first) / step : 1;
  if (access.writing && sieves_writes(file, runs, step)) return write_by_sieving(access), size;
  const Choice choice = file.hints.romio_ds_read;
  if (!access.writing && runs > 1 && choice != Choice::disable &&
      (choice == Choice::enable || step <= widest_sieved_step(file.storage)))
    return read_by_sieving(access, runs);
  std::optional<WriteLock> lock;
  if (access.writing) lock.emplace(file, first, end, false);
  // An uncached read that meets the end of the file would put the reply's padding into the user's buffer.
  const bool in_place = access.data.contiguous() && (access.writing || !file.storage.uncached());
  return in_place ? run_by_run(access) : through_staging_buffer(access);
}

}  // namespace vb::io
