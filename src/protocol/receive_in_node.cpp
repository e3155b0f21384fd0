// The receiver's half of a rendezvous whose RTS tells where the data lies in a neighbour's process.
#include "protocol/single_copy.hpp"
#include "protocol/transfer.hpp"
#include "runtime/runtime.hpp"

namespace vb::protocol {
namespace {

Counter mapped_bytes{Category::pt2pt, "shm_mapped_bytes",
                     "Bytes of messages copied straight from the sender's block of MPI_Alloc_mem."};

// Goes through the sender's runs, and fetches their list as it is needed.
class RemoteRuns {
 public:
  RemoteRuns(netmod::Neighbour& neighbour, const Rts& rts, const Source& source)
      : neighbour_(neighbour), list_(source.address), unfetched_(rts.segments) {
    if (rts.segments == 0) fetched_[end_++] = {memory_at(source.address), rts.size};
  }

  // Returns the next runs, of at most `most` bytes, and their total in `size`. They are none after a failure.
  netmod::Neighbour::Runs take(std::size_t most, std::size_t& size) {
    if (next_ == end_ && !fetch()) return {};
    std::size_t count = 0;
    for (size = 0; size < most && next_ < end_; size += taken_[count++].iov_len) {
      iovec& run = fetched_[next_];
      taken_[count] = {run.iov_base, std::min(run.iov_len, most - size)};
      run = {static_cast<std::byte*>(run.iov_base) + taken_[count].iov_len,
             run.iov_len - taken_[count].iov_len};
      if (run.iov_len == 0) ++next_;
    }
    return {taken_.data(), count};
  }

 private:
  bool fetch() {
    next_ = 0;
    end_ = std::min(unfetched_, single_copy_runs);
    const iovec to{fetched_.data(), end_ * sizeof(iovec)}, from{memory_at(list_), to.iov_len};
    unfetched_ -= end_;
    list_ += to.iov_len;
    return neighbour_.read({&to, 1}, {&from, 1});
  }

  netmod::Neighbour& neighbour_;
  std::uint64_t list_;
  std::size_t unfetched_, next_ = 0, end_ = 0;
  std::array<iovec, single_copy_runs> fetched_, taken_;
};

}  // namespace

std::size_t Transfer::copy_from_neighbour(const Rts& rts, const Source& source) {
  using Copier = netmod::Neighbour::Copier;
  runtime::Channel& channel = vc_->channel();
  if (vc_->peer == runtime::self()) {
    if (rts.segments != 0) return 0;
    data_.unpack(0, length_, memory_at(source.address));
    return length_;
  }
  const auto block = source.block ? memory::map_shared_block(source.block) : nullptr;
  const Copier copier = block                        ? Copier::loads
                        : channel.offered_sends != 0 ? Copier::kernel_both_ways
                                                     : Copier::kernel;
  netmod::Neighbour& neighbour = *vc_->endpoint.neighbour();
  RemoteRuns remote(neighbour, rts, source);
  std::size_t copied = 0;
  while (copied < length_) {
    // A short rest is not worth another question.
    const std::size_t left = length_ - copied, most = left < 2 * single_copy_piece ? left : single_copy_piece;
    if (!neighbour.calls_for_single_copy(left, copier)) break;
    std::size_t size = most;
    if (block) {
      const auto start = std::chrono::steady_clock::now();
      data_.unpack(copied, size, block->data() + (source.address - source.block.address) + copied);
      neighbour.record_loads(cost_since(start, size));
      mapped_bytes.add_on(channel.index, size);
    } else if (const auto runs = remote.take(most, size);
               runs.empty() || !read_from(neighbour, data_.slice(copied, size), runs)) {
      break;
    }
    copied += size;
  }
  return copied;
}

}  // namespace vb::protocol
