#include "coll/merge.hpp"

#include <algorithm>
#include <array>
#include <exception>

#include "base/error.hpp"
#include "coll/algorithms.hpp"
#include "coll/launch.hpp"
#include "coll/tree.hpp"

namespace vb::coll {
namespace {

// It goes before an operand. After a failure no operand follows.
struct MergeHeader {
  std::uint64_t size = 0;
  int error = MPI_SUCCESS, failed_rank = 0;
};

class MergingRank {
 public:
  MergingRank(comm::Comm& comm, Bytes own)
      : comm_(comm),
        call_(State::of(comm).begin(comm, Form::blocking)),
        team_(Team::of(call_)),
        partial_(own) {}

  void merge_with(int child, const std::function<Merged(Bytes, Bytes)>& merge) {
    MergeHeader theirs;
    wait(transfer(child, false, Buffer::raw(&theirs, sizeof theirs)));
    if (theirs.error != MPI_SUCCESS && !has_failed()) header_ = theirs;
    if (theirs.error != MPI_SUCCESS) return;
    const Merged operand = allocate(theirs.size);
    wait(transfer(child, false, Buffer::raw(operand.data.get(), operand.size)));
    if (operand.size != theirs.size)
      call_.mismatched = false;  // The header reports the lack of memory instead.
    if (has_failed() || call_.status != netmod::Status::ok) return;
    try {
      result_ = child < team_.rank ? merge(operand.bytes(), partial_) : merge(partial_, operand.bytes());
      partial_ = result_.bytes();
    } catch (const Error& error) {
      fail(error);
    }
  }

  void send_to(int parent) {
    header_.size = partial_.size();
    wait(transfer(parent, true, Buffer::raw(&header_, sizeof header_)));
    if (!has_failed()) wait(transfer(parent, true, Buffer::raw(partial_.data(), partial_.size())));
  }

  // With one rank, the result is still the caller's operand.
  void own_result() {
    if (has_failed() || partial_.data() == result_.data.get()) return;
    result_ = allocate(partial_.size());
    std::copy_n(partial_.data(), result_.size, result_.data.get());
  }

  void broadcast() {
    header_.size = result_.size;
    MergeHeader top = header_;
    wait(bcast(team_, Buffer::raw(&top, sizeof top), 0));
    if (top.error != MPI_SUCCESS) header_ = top;
    if (has_failed() || call_.status != netmod::Status::ok) return;
    if (team_.rank != 0) result_ = allocate(top.size);
    if (top.size > longest_on_stack && !all_have_room()) return;
    has_failed() ? pass_on(top.size) : wait(bcast(team_, Buffer::raw(result_.data.get(), result_.size), 0));
  }

  Merged finish(bool wants_result) {
    if (own_error_) std::rethrow_exception(own_error_);
    if (has_failed() && wants_result) {
      throw_mpi_error(header_.error,
                      "the merge has failed on rank {}, in its function or for lack of memory; see why there",
                      header_.failed_rank);
    }
    call_.check();
    return wants_result ? std::move(result_) : Merged{};
  }

 private:
  // A rank without room for the result can still pass on this much, so a shorter one needs no agreement.
  static constexpr std::size_t longest_on_stack = 64 << 10;

  [[gnu::noinline]] void pass_on(std::size_t size) const {
    std::array<std::byte, longest_on_stack> room;
    wait(bcast(team_, Buffer::raw(room.data(), size), 0));
  }
  // The greatest error's code wins, and its rank follows it.
  bool all_have_room() {
    std::int64_t worst = has_failed() ? std::int64_t{header_.error} << 32 | team_.rank : 0;
    auto* const agreed = reinterpret_cast<std::byte*>(&worst);
    const Reducer most(Op::of(Operation::max), dtype::predefined(MPI_INT64_T));
    wait(allreduce(team_, {&most, agreed, agreed, sizeof worst}));
    if (worst != 0) header_ = {0, static_cast<int>(worst >> 32), static_cast<int>(worst)};
    return worst == 0;
  }

  bool has_failed() const { return header_.error != MPI_SUCCESS; }
  void fail(const Error& error) {
    if (has_failed()) return;
    header_ = {0, error.code, team_.rank};
    own_error_ = std::make_exception_ptr(error);
  }
  // It is empty after a failure. A message for it is then cut off, so that its sender goes on.
  Merged allocate(std::size_t size) {
    Merged room{{static_cast<std::byte*>(size != 0 ? std::malloc(size) : nullptr), {}}, size};
    if (room.data || size == 0) return room;
    fail({MPI_ERR_NO_MEM,
          fmt::format("an operand of {} bytes cannot be allocated; raise the memory limit", size)});
    return {};
  }
  void wait(Task task) const { pt2pt::run_task(*comm_.channel, std::move(task)); }
  Task transfer(int peer, bool is_send, Buffer data) const {
    Exchange exchange(team_);
    is_send ? exchange.send(peer, data) : exchange.receive(peer, data);
    co_await exchange;
  }

  comm::Comm& comm_;
  Call call_;
  const Team team_;
  Bytes partial_;  // The caller's operand, or `result_`.
  Merged result_;
  MergeHeader header_;
  std::exception_ptr own_error_;
};

}  // namespace

Merged reduce_by_merging(comm::Comm& comm, Bytes own, int root,
                         const std::function<Merged(Bytes, Bytes)>& merge) {
  MergingRank self(comm, own);
  const int top = root == all_ranks ? 0 : root;
  const Levels levels(comm.size(), 2);
  for (int level = 0; level < levels.count(); ++level) {
    const Levels::Group group = levels.group(level, comm.rank);
    if (group.parts == 1) continue;
    const int other = head_of(group.first(1 - group.own), group.first(2 - group.own), top);
    if (head_of(group.low(), group.high(), top) != comm.rank) {
      self.send_to(other);
      break;
    }
    self.merge_with(other, merge);
  }
  if (comm.rank == top) self.own_result();
  if (root == all_ranks) self.broadcast();
  return self.finish(root == all_ranks || root == comm.rank);
}

}  // namespace vb::coll
