// An alltoallv whose short blocks are padded to one size, and go by an alltoall. That may combine them by
// node, or by Bruck's algorithm. An allreduce first finds out whether that pays, and up to which size. Longer
// blocks go pairwise.
#include <cstring>
#include <span>

#include "coll/algorithms.hpp"

namespace vb::coll {
namespace {

// A padded block starts with its length, or with this mark. So the sender's size decides which way it takes.
using BlockLength = std::uint16_t;
constexpr BlockLength goes_pairwise = UINT16_MAX;
constexpr std::size_t least_padded = 8, padded_sizes = 8;  // Powers of two, up to 1 KiB.
constexpr std::uint16_t most_skipped = 255;

// The size to pad to, or 0. `counts` has, for each size, the most blocks that any rank could then send so.
std::size_t size_to_pad_to(const Team& team, std::span<const std::uint32_t> counts) {
  std::size_t best = 0;
  double most_saved = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const double saved = time_saved_by_padding(team, counts[i], (least_padded << i) + sizeof(BlockLength));
    if (saved <= most_saved) continue;
    most_saved = saved;
    best = least_padded << i;
  }
  return best;
}

}  // namespace

Task alltoallv_padded(Team team, Parts out, Parts in) {
  std::array<std::uint32_t, padded_sizes> counts{};
  for (int rank = 0; rank < team.size; ++rank) {
    for (std::size_t i = 0; i < padded_sizes && out[rank].size != 0; ++i)
      counts[i] += out[rank].size <= least_padded << i ? 1 : 0;
  }
  const Reducer most(Op::of(Operation::max), dtype::predefined(MPI_UINT32_T));
  auto* const agreed = reinterpret_cast<std::byte*>(counts.data());
  const Reduction vote{&most, agreed, agreed, sizeof counts};
  co_await allreduce(team, vote);
  const std::size_t longest = team.call->status == netmod::Status::ok ? size_to_pad_to(team, counts) : 0;
  if (SparseHistory* history = team.call->history) {
    history->skipped = longest != 0 ? 0 : std::min<int>(2 * history->skipped + 1, most_skipped);
    history->to_skip = history->skipped;
  }
  Task task = longest == 0 ? alltoall_pairwise(team, out, in) : alltoallv_padded_to(team, out, in, longest);
  co_await task;
}

Task alltoallv_padded_to(Team team, Parts out, Parts in, std::size_t longest) {
  const std::size_t slot = longest + sizeof(BlockLength);
  const Scratch outgoing(slot * team.size, team.call->scratch), incoming(outgoing.size, team.call->scratch);
  const Parts sent{outgoing.buffer(), slot}, got{incoming.buffer(), slot};
  std::memset(outgoing.data, 0, outgoing.size);
  Array<Data> long_out(team.size), long_in(team.size);
  for (int rank = 0; rank < team.size; ++rank) {
    const Buffer block = out[rank];
    const BlockLength length = block.size > longest ? goes_pairwise : static_cast<BlockLength>(block.size);
    std::memcpy(sent[rank].base, &length, sizeof length);
    length == goes_pairwise ? void(long_out[rank] = block)
                            : team.copy(block, sent[rank].slice(sizeof length, length));
  }
  co_await alltoall(team, sent, got);
  const bool has_arrived = team.call->status == netmod::Status::ok && !team.call->mismatched;
  for (int rank = 0; rank < team.size; ++rank) {
    if (has_arrived ? load<BlockLength>(got[rank].base) == goes_pairwise : in[rank].size > longest) {
      long_in[rank] = in[rank];
      if (in[rank].size == 0) team.call->mismatched = true;
    } else if (has_arrived) {
      team.copy(got[rank].slice(sizeof(BlockLength), load<BlockLength>(got[rank].base)), in[rank]);
    }
  }
  const Parts rest_out{.list = long_out.data()}, rest_in{.list = long_in.data()};
  co_await alltoall_pairwise(team, rest_out, rest_in);
}

}  // namespace vb::coll
