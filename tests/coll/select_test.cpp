// What select.cpp chooses, as VERBENA_LOG=algorithm tells it, and the values of the settings that force a
// choice. These tests need 4 ranks.
#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "coll/cost/model.hpp"
#include "coll/model.hpp"

namespace {

using ::log_of;

std::string log_of(std::string_view collective, const Case& test) {
  const auto found = std::ranges::find(collectives(), collective, &Collective::name);
  return log_of([&] { found->check(test); });
}

// A setting as a tool sees it. It is set back to "auto" at the end of the scope.
class ControlVariable {
 public:
  explicit ControlVariable(const std::string& name) {
    int provided = 0, index = 0;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    EXPECT_EQ(MPI_T_cvar_get_index(name.c_str(), &index), MPI_SUCCESS) << name;
    MPI_T_cvar_handle_alloc(index, nullptr, &handle_, &capacity_);
  }
  ControlVariable(const ControlVariable&) = delete;
  ControlVariable& operator=(const ControlVariable&) = delete;
  ~ControlVariable() {
    write("auto");
    MPI_T_cvar_handle_free(&handle_);
    MPI_T_finalize();
  }
  int write(const std::string& value) const { return MPI_T_cvar_write(handle_, value.c_str()); }
  std::string read() const {
    std::vector<char> text(capacity_);
    MPI_T_cvar_read(handle_, text.data());
    return text.data();
  }

 private:
  MPI_T_cvar_handle handle_ = MPI_T_CVAR_HANDLE_NULL;
  int capacity_ = 0;
};

struct Alias {
  std::string collective, released, name;
};

// Each value must force the algorithm `name`, alone and in a list, and read back as it was written.
void check_alias(const Alias& alias, MPI_Comm comm) {
  const ControlVariable setting("coll_" + alias.collective);
  for (const std::string& value : {alias.released, alias.name, alias.released + ":1k,auto"}) {
    SCOPED_TRACE(alias.collective + " = " + value);
    EXPECT_EQ(setting.write(value), MPI_SUCCESS);
    EXPECT_EQ(setting.read(), value);
    EXPECT_TRUE(says(log_of(alias.collective, {comm}), ": " + alias.name + ", because VERBENA_COLL_"));
  }
}

TEST(SelectOnOneNode, ReleasedNamesAreAliases) {
  const Shared shared;
  for (const char* collective : {"barrier", "bcast", "gather", "scatter", "allgather", "alltoall", "reduce",
                                 "allreduce", "reduce_scatter", "scan"})
    check_alias({collective, "shared", "shm"}, shared.comm);
  const std::array<Alias, 13> aliases{{{"bcast", "tree", "binomial"},
                                       {"bcast", "split", "scatter_allgather"},
                                       {"gather", "tree", "binomial"},
                                       {"gather", "direct", "linear"},
                                       {"scatter", "tree", "binomial"},
                                       {"scatter", "direct", "linear"},
                                       {"reduce", "tree", "binomial"},
                                       {"reduce", "split", "rabenseifner"},
                                       {"allreduce", "direct", "linear"},
                                       {"allreduce", "doubling", "recursive_doubling"},
                                       {"allreduce", "split", "rabenseifner"},
                                       {"reduce_scatter", "halving", "recursive_halving"},
                                       {"scan", "doubling", "recursive_doubling"}}};
  for (const Alias& alias : aliases) check_alias(alias, shared.comm);
}

TEST(SelectOnTwoNodes, ReleasedNamesAreAliases) {
  for (const char* collective : {"barrier", "bcast", "allgather", "reduce", "allreduce"})
    check_alias({collective, "nodes", "hierarchical"}, MPI_COMM_WORLD);
}

TEST(SelectOnOneNode, NamesOfOtherCollectivesAreRefused) {
  const ControlVariable setting("coll_bcast");
  EXPECT_EQ(setting.write("tree"), MPI_SUCCESS);
  for (const char* value : {"doubling", "rabenseifner", "tree:1k,direct", ":1k,auto"})
    EXPECT_EQ(setting.write(value), MPI_T_ERR_INVALID) << value;
  EXPECT_EQ(setting.read(), "tree");
}

TEST(SelectOnOneNode, TheLogGivesTheReason) {
  Owned fresh;  // It has no shared memory yet.
  OK(MPI_Comm_dup(MPI_COMM_WORLD, &fresh.comm));
  const std::string by_cost =
      "allreduce, 4 ranks, 4 bytes: linear, because its estimate of 0.5 us is the least";
  EXPECT_TRUE(says(log_of("allreduce", {fresh.comm}), by_cost + "\n"));
  EXPECT_TRUE(says(log_of("bcast", {fresh.comm}), "binomial, because p == 2 || (p <= 4"));
  EXPECT_TRUE(says(log_of("barrier", {fresh.comm}), "is the least; radix 4"));
  EXPECT_TRUE(says(log_of("alltoallv", {fresh.comm}), "alltoallv, 4 ranks: pairwise"));
  const Override impossible("coll_allreduce", "hierarchical");
  EXPECT_TRUE(says(log_of("allreduce", {fresh.comm}),
                   by_cost + "; VERBENA_COLL_ALLREDUCE asks for hierarchical, but the ranks do not span"));
}

TEST(SelectOnOneNode, TheChoiceFollowsTheParameters) {
  Owned fresh;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, &fresh.comm));
  EXPECT_TRUE(says(log_of("allreduce", {fresh.comm, 100}), ": linear, because"));
  const Override slow("coll_reduce_bandwidth", "1");
  EXPECT_TRUE(says(log_of("allreduce", {fresh.comm, 100}), ": rabenseifner, because"));
}

TEST(SelectOnOneNode, OnlyExactOperationsMayBeReorderedUnlessTheUserAgrees) {
  const Override ring("coll_allreduce", "ring");
  const auto doubles = [] {
    std::array<double, 9> values{};
    values.fill(1);
    OK(MPI_Allreduce(MPI_IN_PLACE, values.data(), 9, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
    EXPECT_EQ(values[8], 4);
  };
  const std::string taken = ": ring, because VERBENA_COLL_ALLREDUCE forces",
                    refused = "asks for ring, but it reorders";
  EXPECT_TRUE(says(log_of("allreduce", {}), taken));
  EXPECT_TRUE(says(log_of(doubles), refused));
  const Override agreed("coll_any_order", "on");
  EXPECT_TRUE(says(log_of(doubles), taken));
  EXPECT_TRUE(says(log_of("allreduce", {.ordered = true}), refused));
  const Override reproducible("coll_reproducible", "on");
  EXPECT_TRUE(says(log_of(doubles), refused));
}

TEST(SelectOnTwoNodes, TheLogGivesTheExecutor) {
  const std::string blocking = log_of("bcast", {});
  EXPECT_TRUE(
      says(blocking, "blocking bcast, 4 ranks, 4 bytes: not multicast, because there are too few nodes"));
  EXPECT_TRUE(says(blocking, "not ucc, because the communicator has no UCC team"));
  EXPECT_TRUE(says(blocking, "bcast, 4 ranks, 4 bytes: hierarchical, because the ranks span nodes"));
  const Override always("coll_offload", "always");
  EXPECT_TRUE(
      says(log_of("allreduce", {.form = Form::persistent}),
           "persistent allreduce, 4 ranks, 4 bytes: background, because VERBENA_COLL_OFFLOAD forces it"));
  EXPECT_TRUE(says(log_of("allreduce", {.form = Form::nonblocking, .ordered = true}),
                   "not background, because a user's operation"));
}

// Each rank has 40 edges to the other node.
TEST(SelectOnTwoNodes, NeighboursAreCombinedIfThatPays) {
  const auto make_graph = [] {
    std::vector<int> others;
    for (int edge = 0; edge < 40; ++edge) others.push_back((rank_in() / 2 * 2 + 2 + edge % 2) % 4);
    Owned graph;
    OK(MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 40, others.data(), MPI_UNWEIGHTED, 40, others.data(),
                                      MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph.comm));
  };
  EXPECT_TRUE(says(log_of(make_graph), "neighbour collectives, 4 ranks: hierarchical"));
  const Override slow("coll_node_latency", "10000");
  EXPECT_FALSE(says(log_of(make_graph), "neighbour collectives, 4 ranks: hierarchical"));
}

// In the lab, where rank 0 has rxe0.
TEST(SelectOverVerbs, TheBandwidthIsThePortsRate) {
  double gigabits = 0;
  std::ifstream("/sys/class/infiniband/rxe0/ports/1/rate") >> gigabits;
  ASSERT_GT(gigabits, 0);
  EXPECT_DOUBLE_EQ(vb::coll::cost::Model::current(false).network.per_byte, 8 / gigabits);
}

// CMakeLists.txt sets VERBENA_COLL_BCAST, and names format_1.conf as the settings file.
TEST(SelectFromSettings, ReleasedNamesAreAliases) {
  EXPECT_TRUE(says(log_of("bcast", {.count = 4}), "16 bytes: scatter_allgather, because VERBENA_COLL_BCAST"));
  EXPECT_TRUE(says(log_of("bcast", {.count = 5}), "20 bytes: binomial, because VERBENA_COLL_BCAST"));
  EXPECT_TRUE(says(log_of("allreduce", {.count = 4}), "16 bytes: recursive_doubling, because VERBENA_COLL_"));
  EXPECT_TRUE(says(log_of("allreduce", {.count = 5}), "20 bytes: rabenseifner, because VERBENA_COLL_"));
  EXPECT_TRUE(says(log_of("allreduce", {.count = 257}), "1028 bytes: linear, because VERBENA_COLL_"));
  EXPECT_EQ(ControlVariable("coll_bcast").read(), "split:16,tree");
  EXPECT_EQ(ControlVariable("coll_allreduce").read(), "doubling:16,split:1k,direct");
}

}  // namespace
