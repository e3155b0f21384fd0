#include "dtype/buffer.hpp"

#include <algorithm>
#include <array>

namespace vb::dtype {
namespace {

// Among the predefined types, only pairs have holes.
template <class Visit>
void each_run(const Buffer& buffer, std::size_t from, std::size_t length, Visit visit) {
  const Datatype& type = *buffer.type;
  const std::size_t size = type.size, value = type.pair_value->size;
  for (std::size_t at = buffer.first + from, end = at + length; at < end;) {
    const std::size_t inside = at % size;
    const std::size_t run = std::min(end - at, (inside < value ? value : size) - inside);
    const std::size_t hole = inside < value ? 0 : type.true_extent - size;
    if (!visit(buffer.base + at / size * type.extent + inside + hole, run)) return;
    at += run;
  }
}

}  // namespace

void Buffer::pack_typed(std::size_t from, std::size_t length, void* out) const {
  each_run(*this, from, length, [&](std::byte* data, std::size_t run) {
    out = mempcpy(out, data, run);
    return true;
  });
}

void Buffer::unpack_typed(std::size_t from, std::size_t length, const void* in) const {
  each_run(*this, from, length, [&](std::byte* data, std::size_t run) {
    std::memcpy(data, in, run);
    in = offset(in, static_cast<Count>(run));
    return true;
  });
}

std::size_t Buffer::iov(std::size_t from, std::span<iovec> runs) const {
  if (from == size || runs.empty()) return 0;
  std::size_t used = 0;
  const auto add = [&](std::byte* data, std::size_t run) {
    runs[used++] = {data, run};
    return used < runs.size();
  };
  contiguous() ? void(add(base + from, size - from)) : each_run(*this, from, size - from, add);
  return used;
}

std::size_t Buffer::mean_run() const { return contiguous() ? size : type->size / 2; }

void copy(const Buffer& from, const Buffer& to) {
  if (to.contiguous()) return from.pack(0, from.size, to.base);
  if (from.contiguous()) return to.unpack(0, from.size, from.base);
  std::array<std::byte, 8192> stage;
  for (std::size_t at = 0; at < from.size; at += stage.size()) {
    const std::size_t length = std::min(stage.size(), from.size - at);
    from.pack(at, length, stage.data());
    to.unpack(at, length, stage.data());
  }
}

}  // namespace vb::dtype
