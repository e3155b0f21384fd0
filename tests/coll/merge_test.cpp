// MPIX_Reduce_merge and MPIX_Allreduce_merge.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <string>

#include "coll/model.hpp"

// The program is linked with --wrap=malloc.
static std::atomic<std::size_t> refused_size{SIZE_MAX};
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void* __real_malloc(std::size_t size);
extern "C" void* __wrap_malloc(std::size_t size) {
  return size == refused_size ? nullptr : __real_malloc(size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace {

struct Merges {
  int calls = 0;
  int failure = MPI_SUCCESS;
};

// Neither commutative nor associative, so the result shows the whole tree.
int bracket(const void* left, MPI_Count left_size, const void* right, MPI_Count right_size, void** result,
            MPI_Count* size, void* state) {
  auto& merges = *static_cast<Merges*>(state);
  ++merges.calls;
  if (merges.failure != MPI_SUCCESS) return merges.failure;
  const auto text = [](const void* data, MPI_Count length) {
    return length == 0 ? "" : std::string(static_cast<const char*>(data), length);
  };
  const std::string both = '(' + text(left, left_size) + ' ' + text(right, right_size) + ')';
  *result = strdup(both.c_str());
  *size = std::ssize(both);
  // The function may call MPI.
  return MPI_Barrier(MPI_COMM_SELF);
}

// Rank 1 has nothing, and rank 2 a long operand.
std::string operand(int rank) {
  return rank == 1 ? "" : std::string(rank == 2 ? 100'000 : 1 + rank, static_cast<char>('a' + rank));
}

std::string documented_tree() {
  std::vector<std::string> level;
  const int pairs = size_of() - static_cast<int>(std::bit_floor(static_cast<unsigned>(size_of())));
  for (int rank = 0; rank < size_of(); rank += rank < 2 * pairs ? 2 : 1)
    level.push_back(rank < 2 * pairs ? '(' + operand(rank) + ' ' + operand(rank + 1) + ')' : operand(rank));
  for (std::size_t step = 1; step < level.size(); step *= 2) {
    for (std::size_t at = 0; at < level.size(); at += 2 * step)
      level[at] = '(' + level[at] + ' ' + level[at + step] + ')';
  }
  return level[0];
}

// The root -1 stands for all ranks.
int merge_to(int root, Merges& merges, std::string& result) {
  const std::string own = operand(rank_in());
  void* data = nullptr;
  MPI_Count size = 0;
  const int code = root < 0 ? MPIX_Allreduce_merge(own.data(), std::ssize(own), &data, &size, bracket,
                                                   &merges, MPI_COMM_WORLD)
                            : MPIX_Reduce_merge(own.data(), std::ssize(own), &data, &size, bracket, &merges,
                                                root, MPI_COMM_WORLD);
  result = size == 0 ? "" : std::string(static_cast<char*>(data), size);
  std::free(data);
  return code;
}

TEST(Merge, FollowsTheDocumentedTreeInLogarithmicDepth) {
  for (int root = -1; root < size_of(); ++root) {
    Merges merges;
    std::string result;
    OK(merge_to(root, merges, result));
    EXPECT_TRUE(result == (root < 0 || root == rank_in() ? documented_tree() : ""));
    EXPECT_LE(merges.calls, std::bit_width(static_cast<unsigned>(size_of() - 1)));
  }
}

TEST(Merge, AFailureReachesThoseWhoWantTheResult) {
  if (size_of() < 2) return;
  for (const int root : {-1, size_of() - 1}) {
    // Rank 0 merges rank 1's operand, unless that is the root.
    Merges merges{.failure = rank_in() == (root == 1 ? 1 : 0) ? MPI_ERR_OP : MPI_SUCCESS};
    std::string result;
    const bool fails = root < 0 || root == rank_in() || merges.failure != MPI_SUCCESS;
    FAILS_WITH(fails ? MPI_ERR_OP : MPI_SUCCESS, merge_to(root, merges, result));
    EXPECT_EQ(result, "");
  }
  collectives()[1].check({});
}

// A short result still reaches the other ranks, and a long one reaches none.
TEST(Merge, ARankWithoutRoomForTheResultHoldsUpNoOther) {
  for (const int length : {1001, 70'001}) {
    const std::string own(length, 'x');
    const MPI_Count whole = MPI_Count{size_of()} * (length + 3) - 3;
    for (int poor = 1; poor < size_of(); ++poor) {
      Merges merges;
      void* data = nullptr;
      MPI_Count size = 0;
      if (rank_in() == poor) refused_size = whole;
      const int code =
          MPIX_Allreduce_merge(own.data(), length, &data, &size, bracket, &merges, MPI_COMM_WORLD);
      refused_size = SIZE_MAX;
      const bool fails = rank_in() == poor || whole > 64 << 10;
      FAILS_WITH(fails ? MPI_ERR_NO_MEM : MPI_SUCCESS, code);
      EXPECT_EQ(std::count(static_cast<char*>(data), static_cast<char*>(data) + size, 'x'),
                fails ? 0 : size_of() * length);
      std::free(data);
    }
  }
  collectives()[1].check({});
}

TEST(Merge, BadArgumentsAreRefused) {
  void* data = nullptr;
  MPI_Count size = 0;
  FAILS_WITH(MPI_ERR_ARG, MPIX_Allreduce_merge("a", 1, &data, &size, nullptr, nullptr, MPI_COMM_WORLD));
  FAILS_WITH(MPI_ERR_COUNT, MPIX_Allreduce_merge("a", -1, &data, &size, bracket, nullptr, MPI_COMM_WORLD));
  FAILS_WITH(MPI_ERR_BUFFER,
             MPIX_Allreduce_merge(nullptr, 1, &data, &size, bracket, nullptr, MPI_COMM_WORLD));
  FAILS_WITH(MPI_ERR_ROOT, MPIX_Reduce_merge("a", 1, &data, &size, bracket, nullptr, -1, MPI_COMM_WORLD));
}

}  // namespace
