#include "io/sieving.hpp"

namespace vb::io {

Image::Image(Count first, Count size) : first_(first) {
  constexpr std::uintptr_t period = 4096;
  memory_ = std::make_unique_for_overwrite<std::byte[]>(size + period);
  bytes_ = {&memory_[(first - reinterpret_cast<std::uintptr_t>(memory_.get())) % period],
            static_cast<std::size_t>(size)};
}

// In atomic mode the access holds an exclusive lock already, which releasing a second would cut.
WriteLock::WriteLock(File& file, Count first, Count end, bool exclusive) {
  if (file.sieving != Sieving::locked || file.atomic) return;
  threads_ = std::unique_lock(file.lock_mutex);
  lock_.emplace(file.storage, first, end, exclusive);
}

bool sieves_writes(const File& file, Count runs, Count step) {
  if (file.sieving == Sieving::none || file.hints.romio_ds_write == Choice::disable) return false;
  if (file.hints.romio_ds_write == Choice::enable) return runs > 1;
  // On NFS each run would be a round trip. Mapping a page costs about as much as a system call, so it
  // pays only if each page has a run.
  return file.storage.uncached() ? runs > 2 && step <= 64 << 10 : runs >= 16 && step <= 4 << 10;
}

void write_sieved(File& file, const Ranges& ranges, const std::function<void(std::uintptr_t)>& fill) {
  if (file.sieving == Sieving::mapped) {
    const Storage::Mapping mapping(file.storage, ranges, true);
    return fill(mapping.origin());
  }
  const Count first = ranges.front().first, end = ranges.back().second;
  const Image image(first, end - first);
  const WriteLock lock(file, first, end, true);
  std::ranges::fill(image.bytes().subspan(file.storage.read(image.bytes(), first)), std::byte{0});
  fill(image.origin());
  file.storage.write(image.bytes(), first);
}

}  // namespace vb::io
