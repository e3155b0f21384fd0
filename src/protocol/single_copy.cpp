#include "protocol/single_copy.hpp"

#include <array>
#include <memory>

namespace vb::protocol {
namespace {

// The buffer as runs. If those would be short, it is one run of scratch space instead.
class LocalRuns {
 public:
  explicit LocalRuns(const dtype::Buffer& data) {
    std::size_t covered = 0;
    if (data.contiguous() || data.mean_run() >= least_single_copy_run / 8) count_ = data.iov(0, runs_);
    for (const iovec& run : runs()) covered += run.iov_len;
    if (covered == data.size) return;
    packed = std::make_unique_for_overwrite<std::byte[]>(data.size);
    runs_[0] = {packed.get(), data.size};
    count_ = 1;
  }
  netmod::Neighbour::Runs runs() const { return {runs_.data(), count_}; }

  std::unique_ptr<std::byte[]> packed;

 private:
  std::array<iovec, 512> runs_;
  std::size_t count_ = 0;
};

}  // namespace

bool read_from(netmod::Neighbour& neighbour, const dtype::Buffer& to, netmod::Neighbour::Runs from) {
  const LocalRuns local(to);
  if (!neighbour.read(local.runs(), from)) return false;
  if (local.packed) to.unpack(0, to.size, local.packed.get());
  return true;
}

bool write_to(netmod::Neighbour& neighbour, const dtype::Buffer& from, netmod::Neighbour::Runs to) {
  const LocalRuns local(from);
  if (local.packed) from.pack(0, from.size, local.packed.get());
  return neighbour.write(local.runs(), to);
}

}  // namespace vb::protocol
