#include <set>
#include <thread>

#include "comm/comm.hpp"
#include "comm/objects.hpp"
#include "runtime/runtime.hpp"
#include "support/heap.h"

namespace {

int compared(MPI_Comm first, MPI_Comm second) {
  int result = 0;
  MPI_Comm_compare(first, second, &result);
  return result;
}

OwnedComm duplicate(MPI_Comm comm) {
  OwnedComm copy;
  EXPECT_EQ(MPI_Comm_dup(comm, copy.out()), MPI_SUCCESS);
  return copy;
}

OwnedComm split(MPI_Comm comm, int color, int key = 0) {
  OwnedComm part;
  EXPECT_EQ(MPI_Comm_split(comm, color, key, part.out()), MPI_SUCCESS);
  return part;
}

Ints with_parity(int rank) { return sequence(rank % 2, size_of(), 2); }

TEST(Construct, DuplicateKeepsItsMessagesApart) {
  const OwnedComm copy = duplicate(MPI_COMM_WORLD);
  EXPECT_EQ(compared(copy, MPI_COMM_WORLD), MPI_CONGRUENT);
  EXPECT_EQ(compared(copy, copy), MPI_IDENT);
  int stray = -7;
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Isend(&stray, 1, MPI_INT, rank_in(), 0, MPI_COMM_WORLD, &request));
  EXPECT_EQ(reached(copy), sequence(0, size_of()));
  int received = 0;
  OK(MPI_Recv(&received, 1, MPI_INT, rank_in(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_EQ(received, stray);
}

TEST(Construct, ManyIdupsFinishInAnyOrder) {
  constexpr int count = 12;
  std::vector<OwnedComm> copies(count);
  std::vector<MPI_Request> requests(count);
  OwnedComm parent = duplicate(MPI_COMM_WORLD);
  for (int i = 0; i < count; ++i) OK(MPI_Comm_idup(parent, copies[i].out(), &requests[i]));
  const OwnedComm between = split(parent, 0);
  OK(MPI_Comm_free(parent.out()));
  for (int i = 0; i < count; ++i) OK(MPI_Wait(&requests[(i + rank_in()) % count], MPI_STATUS_IGNORE));
  for (int i = 0; i < count; ++i) {
    EXPECT_EQ(reached(copies[i], i * 100 + rank_in()), sequence(i * 100, i * 100 + size_of()));
  }
}

TEST(Construct, SplitOrdersByKeyThenRank) {
  const OwnedComm reversed = split(MPI_COMM_WORLD, INT_MAX, -rank_in());
  EXPECT_EQ(reached(reversed), sequence(size_of() - 1, -1, -1));
  EXPECT_EQ(compared(reversed, MPI_COMM_WORLD), size_of() == 1 ? MPI_CONGRUENT : MPI_SIMILAR);
  EXPECT_EQ(reached(split(MPI_COMM_WORLD, rank_in() % 2)), with_parity(rank_in()));
  const OwnedComm rest = split(MPI_COMM_WORLD, rank_in() == 0 ? MPI_UNDEFINED : 0);
  if (rank_in() == 0) {
    EXPECT_EQ(rest, MPI_COMM_NULL);
  } else {
    EXPECT_EQ(reached(rest), sequence(1, size_of()));
  }
}

TEST(Construct, FromGroupsThatAreFreedAtOnce) {
  const Ints members = with_parity(rank_in());
  OwnedComm created, tagged, named, empty;
  OK(MPI_Comm_create(MPI_COMM_WORLD, world_subgroup(members), created.out()));
  OK(MPI_Comm_create_group(MPI_COMM_WORLD, world_subgroup(members), INT_MAX, tagged.out()));
  OK(MPI_Comm_create_from_group(world_subgroup(members), "a", MPI_INFO_NULL, MPI_ERRORS_RETURN, named.out()));
  OK(MPI_Comm_create(MPI_COMM_WORLD, MPI_GROUP_EMPTY, empty.out()));
  EXPECT_EQ(reached(created), members);
  EXPECT_EQ(reached(tagged), members);
  EXPECT_EQ(reached(named), members);
  EXPECT_EQ(empty, MPI_COMM_NULL);
}

TEST(Construct, SharedSplitFollowsTheNodes) {
  OwnedComm node;
  OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, node.out()));
  const char* netmods = std::getenv("VERBENA_NETMOD");
  if (netmods != nullptr && netmods == std::string_view("ucx")) {
    EXPECT_EQ(reached(node), std::vector{rank_in()});
  } else {
    EXPECT_EQ(reached(node),
              std::getenv("VERBENA_NODE_SPLIT") ? with_parity(rank_in()) : sequence(0, size_of()));
  }
}

TEST(Construct, FreedCommunicatorFinishesItsOperations) {
  OwnedComm copy = duplicate(MPI_COMM_WORLD);
  const int sent = rank_in();
  int received = -1;
  MPI_Request requests[2];
  OK(MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, 0, copy, &requests[0]));
  OK(MPI_Issend(&sent, 1, MPI_INT, (rank_in() + 1) % size_of(), 0, copy, &requests[1]));
  MPI_Comm stale = copy;
  OK(MPI_Comm_free(copy.out()));
  FAILS_WITH(MPI_ERR_COMM, MPI_Comm_free(&stale));
  OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
  EXPECT_EQ(received, (rank_in() + size_of() - 1) % size_of());
}

TEST(Construct, HintsAreKeptButNotInherited) {
  OwnedComm hinted, later;
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Comm_dup_with_info(MPI_COMM_WORLD, info_with({{"mpi_assert_no_any_tag", " True"}, {"odd", "1"}}),
                            hinted.out()));
  OK(MPI_Comm_set_info(hinted, info_with({{"mpi_assert_memory_alloc_kinds", "system"}})));
  EXPECT_EQ(hint_of(hinted, "mpi_assert_no_any_tag"), "true");
  EXPECT_EQ(hint_of(hinted, "mpi_assert_memory_alloc_kinds"), "system");
  EXPECT_EQ(hint_of(hinted, "mpi_memory_alloc_kinds"), "mpi,system");
  EXPECT_EQ(hint_of(hinted, "odd"), "unset");
  OK(MPI_Comm_idup_with_info(hinted, info_with({{"mpi_assert_exact_length", "true"}}), later.out(),
                             &request));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_EQ(hint_of(later, "mpi_assert_exact_length"), "true");
  EXPECT_EQ(hint_of(later, "mpi_assert_no_any_tag"), "false");
  OK(MPI_Comm_disconnect(later.out()));
  EXPECT_EQ(later, MPI_COMM_NULL);
}

TEST(Construct, BadInput) {
  MPI_Comm made = MPI_COMM_WORLD;
  FAILS_WITH(MPI_ERR_COMM, MPI_Comm_free(&made));
  FAILS_WITH(MPI_ERR_ARG, MPI_Comm_split(MPI_COMM_WORLD, -1, 0, &made));
  EXPECT_EQ(made, MPI_COMM_NULL);
  FAILS_WITH(MPI_ERR_ARG, MPI_Comm_split_type(MPI_COMM_WORLD, 7, 0, MPI_INFO_NULL, &made));
  FAILS_WITH(MPI_ERR_COMM, MPI_Intercomm_merge(MPI_COMM_WORLD, 0, &made));
  FAILS_WITH(MPI_ERR_ARG, MPI_Comm_create_from_group(group_of(MPI_COMM_WORLD), std::string(2000, 't').c_str(),
                                                     MPI_INFO_NULL, MPI_ERRORS_RETURN, &made));
  // Only the leader can see these two, and no other rank is left waiting.
  FAILS_WITH(MPI_ERR_RANK, MPI_Intercomm_create(MPI_COMM_WORLD, 0, MPI_COMM_WORLD, -1, 0, &made));
  FAILS_WITH(MPI_ERR_COMM, MPI_Intercomm_create(MPI_COMM_WORLD, 0, MPI_COMM_WORLD, 0, 0, &made));
  if (size_of() > 1) {
    FAILS_WITH(MPI_ERR_GROUP, MPI_Comm_create(MPI_COMM_SELF, group_of(MPI_COMM_WORLD), &made));
  }
}

// Joins the even ranks to the odd ones; the last of each leads.
class Intercomm : public testing::Test {
 protected:
  void SetUp() override {
    if (size_of() == 1) GTEST_SKIP();
    const bool leads = rank_in() == local.back();
    OK(MPI_Intercomm_create(split(MPI_COMM_WORLD, rank_in() % 2), static_cast<int>(local.size()) - 1,
                            leads ? MPI_COMM_WORLD : MPI_COMM_NULL, leads ? remote.back() : -9, 5,
                            inter.out()));
  }
  const Ints local = with_parity(rank_in()), remote = with_parity(rank_in() + 1);
  OwnedComm inter;
};

TEST_F(Intercomm, ReachesTheRemoteGroup) {
  OwnedGroup others;
  OK(MPI_Comm_remote_group(inter, others.out()));
  EXPECT_EQ(world_ranks(others), remote);
  EXPECT_EQ(world_ranks(group_of(inter)), local);
  EXPECT_EQ(reached(inter), remote);
  EXPECT_EQ(reached(duplicate(inter)), remote);
  EXPECT_EQ(compared(inter, duplicate(inter)), MPI_CONGRUENT);
  EXPECT_EQ(compared(inter, split(MPI_COMM_WORLD, rank_in() % 2)), MPI_UNEQUAL);
}

TEST_F(Intercomm, FromGroups) {
  OwnedComm named;
  OK(MPI_Intercomm_create_from_groups(world_subgroup(local), 0, world_subgroup(remote), 0, "pair",
                                      MPI_INFO_NULL, MPI_ERRORS_RETURN, named.out()));
  EXPECT_EQ(reached(named), remote);
}

TEST_F(Intercomm, MergePutsTheHighGroupLast) {
  for (const int high_parity : {0, 1}) {
    OwnedComm merged;
    OK(MPI_Intercomm_merge(inter, rank_in() % 2 == high_parity ? 9 : 0, merged.out()));
    Ints expected = with_parity(high_parity + 1);
    for (const int rank : with_parity(high_parity)) expected.push_back(rank);
    EXPECT_EQ(reached(merged), expected);
  }
}

TEST_F(Intercomm, SplitAndCreateNeedBothSides) {
  const OwnedComm pair = split(inter, rank_in() / 2);
  if ((rank_in() ^ 1) < size_of()) {
    EXPECT_EQ(reached(pair), Ints{rank_in() ^ 1});
  } else {
    EXPECT_EQ(pair, MPI_COMM_NULL);
  }
  OwnedComm reversed;
  OK(MPI_Comm_create(inter, world_subgroup({local.rbegin(), local.rend()}), reversed.out()));
  EXPECT_EQ(reached(reversed), Ints(remote.rbegin(), remote.rend()));
}

TEST(Many, HundredThousandLiveCommunicatorsAreSmall) {
  std::vector<OwnedComm> copies(100'000);
  const long before = heap_in_use();
  for (OwnedComm& copy : copies) OK(MPI_Comm_dup(MPI_COMM_WORLD, copy.out()));
  EXPECT_LT(heap_in_use(), before + std::ssize(copies) * 512);
  for (std::size_t i = 0; i < copies.size(); i += 999) EXPECT_EQ(reached(copies[i]), sequence(0, size_of()));
}

TEST(Threads, DuplicatesTakeTurnsAtTheChannels) {
  std::set<unsigned> used;
  for (unsigned i = 0; i < vb::runtime::channel_count(); ++i) {
    const OwnedComm copy = duplicate(MPI_COMM_WORLD);
    const unsigned index = vb::find<vb::comm::Comm>(vb::handle_number(copy))->channel->index;
    EXPECT_EQ(reached(copy, static_cast<int>(index)), Ints(size_of(), static_cast<int>(index)));
    used.insert(index);
  }
  EXPECT_EQ(used.size(), vb::runtime::channel_count());
}

TEST(Threads, ConstructAtOnce) {
  const auto construct = [](MPI_Comm own, int thread) {
    const OwnedGroup all = group_of(MPI_COMM_WORLD);
    const std::string name = "thread " + std::to_string(thread);
    for (int round = 0; round < 10; ++round) {
      OwnedComm made[4];
      MPI_Request request = MPI_REQUEST_NULL;
      OK(MPI_Comm_idup(own, made[0].out(), &request));
      OK(MPI_Comm_split(own, 0, 0, made[1].out()));
      OK(MPI_Comm_create_group(MPI_COMM_WORLD, all, thread, made[2].out()));
      OK(MPI_Comm_create_from_group(all, name.c_str(), MPI_INFO_NULL, MPI_ERRORS_RETURN, made[3].out()));
      OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
      for (const OwnedComm& comm : made) EXPECT_EQ(reached(comm, thread), Ints(size_of(), thread));
    }
  };
  std::vector<OwnedComm> parents;
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    parents.push_back(duplicate(MPI_COMM_WORLD));
    threads.emplace_back(construct, MPI_Comm{parents.back()}, thread);
  }
}

}  // namespace
