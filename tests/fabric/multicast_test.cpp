// These run with VERBENA_COLL_BCAST=multicast. The suite Multicast needs the lab.
#include <array>
#include <optional>
#include <thread>

#include "coll/offload/multicast.hpp"
#include "fabric/common.hpp"
#include "support/netem.hpp"

namespace {

struct Counts {
  Tally setups{"multicast_setups"}, arrivals{"multicast_arrivals"}, repairs{"multicast_repairs"};
};

std::uint64_t on_all(std::uint64_t mine) {
  MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  return mine;
}

// All ranks must call this.
class Faults {
 public:
  explicit Faults(std::string_view damage, std::string_view disorder = "") {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank_in() == 0) netem_.emplace(damage, disorder);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  ~Faults() {
    MPI_Barrier(MPI_COMM_WORLD);
    netem_.reset();
    MPI_Barrier(MPI_COMM_WORLD);
  }

 private:
  std::optional<Netem> netem_;
};

// Returns how many copies the leaders were due.
std::uint64_t from_every_root(MPI_Comm comm, std::initializer_list<int> sizes) {
  for (int root = 0; root < size_of(); ++root) {
    for (const int size : sizes) check_bcast(comm, size, root, root % 2 == 1);
  }
  return sizes.size() * size_of() * (node_count() - 1);
}

TEST(Multicast, CarriesTheData) {
  const Counts counts;
  const Duplicate world;
  EXPECT_EQ(counts.setups(), 0);
  const std::uint64_t due = from_every_root(world.comm, {0, 1, 4072, 4073, 20000, 65536});
  EXPECT_EQ(counts.setups(), 1);
  EXPECT_EQ(on_all(counts.arrivals() + counts.repairs()), due);
  // A notice can overtake datagrams even when none is lost.
  EXPECT_GT(on_all(counts.arrivals()), due / 2);

  const Counts later;
  check_bcast(world.comm, 65537, 1);
  EXPECT_EQ(later.arrivals() + later.repairs(), 0);
}

TEST(Multicast, RepairsLoss) {
  const Duplicate world;
  check_bcast(world.comm, 1, 0);
  const Counts counts;
  const Faults faults("loss 5%");
  from_every_root(world.comm, {1, 5000, 30000, 65536, 65535});
  EXPECT_GT(on_all(counts.repairs()), 0);
  EXPECT_GT(on_all(counts.arrivals()), 0);
}

TEST(Multicast, IgnoresRepeatedAndLateDatagrams) {
  const Duplicate world;
  check_bcast(world.comm, 1, 0);
  const Counts counts;
  const Faults faults("", "duplicate 30% delay 3ms reorder 70%");
  from_every_root(world.comm, {9000, 9000, 9000, 9000});
  EXPECT_GT(on_all(counts.arrivals()), 0);
}

// Each finds the other's datagrams first, with the very numbers and sizes that it expects.
TEST(Multicast, IgnoresOthersInTheSameGroup) {
  set("multicast_group", "239.192.7.7");
  const Counts counts;
  const Tally strays("multicast_strays");
  const std::array<Duplicate, 2> both;
  for (int round = 0; round < 8; ++round) {
    for (const Duplicate& each : both) check_bcast(each.comm, 100, 0);
  }
  set("multicast_group", "");
  EXPECT_GT(on_all(counts.arrivals()), 0);
  EXPECT_GE(rank_in() == 1 ? strays() : 8, 8);
}

TEST(Multicast, AllFallBackIfOneCannotJoin) {
  if (rank_in() == 1) set("multicast_group", "10.77.0.1");
  const Counts counts;
  const Duplicate world;
  from_every_root(world.comm, {100});
  set("multicast_group", "");
  EXPECT_EQ(counts.setups() + counts.arrivals() + counts.repairs(), 0);
}

// Whether the lab's switch sends multicast on to the odd ranks' adapter. All ranks must call this.
void let_switch_forward(bool forward) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == 0) {
    const std::string command = fmt::format(
        "PATH=$PATH:/usr/sbin ip link set port1 type bridge_slave mcast_flood {}", forward ? "on" : "off");
    EXPECT_EQ(std::system(command.c_str()), 0);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

// Returns how many of the broadcasts were tried by multicast, and how many of those reached rank 1 that way.
std::pair<std::uint64_t, std::uint64_t> tried_and_arrived(MPI_Comm comm, int broadcasts) {
  const Counts counts;
  for (int round = 0; round < broadcasts; ++round) check_bcast(comm, 10, 0);
  const bool mine = rank_in() == 1;
  return {on_all(mine ? counts.arrivals() + counts.repairs() : 0), on_all(mine ? counts.arrivals() : 0)};
}

// The first trial is broadcasts 1 to 63, and the second 256 to 319.
TEST(Multicast, IsGivenUpOnlyAfterTheSwitchesHaveHadTime) {
  const Counts counts;
  const Duplicate late, never;
  let_switch_forward(false);
  const auto late_at_first = tried_and_arrived(late.comm, 255);
  const auto never_at_first = tried_and_arrived(never.comm, 255);
  let_switch_forward(true);
  for (const auto& [tried, arrived] : {late_at_first, never_at_first}) {
    EXPECT_EQ(tried, 63);
    EXPECT_EQ(arrived, 0);
  }
  const auto [tried, arrived] = tried_and_arrived(late.comm, 100);
  EXPECT_EQ(tried, 100);
  EXPECT_GT(arrived, 50);

  std::this_thread::sleep_for(vb::coll::offload::MulticastGroup::settling_time);
  let_switch_forward(false);
  EXPECT_EQ(tried_and_arrived(never.comm, 100).first, 64);
  let_switch_forward(true);
  // Of a process's four groups, only that of `late` is still taken.
  const std::array<Duplicate, 3> others;
  for (const Duplicate& each : others) check_bcast(each.comm, 10, 0);
  EXPECT_EQ(counts.setups(), 2 + 3);
}

TEST(Multicast, GroupsAreBoundedAndGivenBack) {
  const Counts counts;
  std::array<std::optional<Duplicate>, 5> comms;
  for (auto& each : comms) check_bcast(each.emplace().comm, 10, 1);
  EXPECT_EQ(counts.setups(), 4);
  check_bcast(comms[0].emplace().comm, 10, 1);
  EXPECT_EQ(counts.setups(), 5);
}

TEST(Multicast, ReportsSizesThatDisagree) {
  const Duplicate world;
  MPI_Comm_set_errhandler(world.comm, MPI_ERRORS_RETURN);
  std::array<char, 16> data{};
  const int code = MPI_Bcast(data.data(), rank_in() == 1 ? 8 : 16, MPI_BYTE, 0, world.comm);
  EXPECT_EQ(rank_in() == 1 ? class_of(code) : MPI_ERR_TRUNCATE, MPI_ERR_TRUNCATE);
  check_bcast(world.comm, 16, 0);
}

TEST(NoDevice, BroadcastsStillArrive) {
  const Counts counts;
  from_every_root(MPI_COMM_WORLD, {0, 100, 70000});
  EXPECT_EQ(counts.setups(), 0);
}

}  // namespace
