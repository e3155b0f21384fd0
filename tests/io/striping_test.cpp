// Aggregators, their domains and the layouts of parallel file systems, seen in a trace of the system calls.
#include <fcntl.h>

#include <map>
#include <set>

#include "io/aggregators.hpp"
#include "io/trace.hpp"

namespace {

constexpr long lustre = 0x0bd00bd0, gpfs = 0x47504653;

struct Striping : TracedFileTest {
  void create(MPI_Info info) {
    OK(open(MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE));
    trace.creations = 0;
    OK(open(MPI_MODE_RDWR | MPI_MODE_CREATE, info));
  }
  template <class T>
  T& layout_field(std::size_t offset) {
    return reinterpret_cast<T&>(trace.layout.at(offset));
  }

  // Writes from an offset that is no stripe's start, and returns which rank wrote each stripe.
  std::map<long, int> writers_of_stripes(long unit) {
    constexpr int block = 250, count = 400 * block, skipped = 3 * block;
    interleave(block, file);
    trace.writes.clear();
    EXPECT_EQ(MPI_File_write_at_all(file, skipped, &own_part(block, count)[skipped], count - skipped, MPI_INT,
                                    &status),
              MPI_SUCCESS);
    Ints model = counting(count * size, 0);
    std::fill_n(model.begin(), skipped * size, 0);
    EXPECT_EQ(stored(), model);

    const long first = 4L * skipped * size, end = 4L * count * size;
    Ints writes(end / unit + 1), writers(writes.size());
    for (const auto& [offset, bytes] : trace.writes) {
      EXPECT_TRUE(offset == first || offset % unit == 0) << offset;
      EXPECT_TRUE(offset + bytes == end || (offset + bytes) % unit == 0) << offset + bytes;
      for (long stripe = offset / unit; stripe * unit < offset + bytes; ++stripe)
        ++writes[stripe], writers[stripe] = rank;
    }
    for (Ints* each : {&writes, &writers})
      MPI_Allreduce(MPI_IN_PLACE, each->data(), each->size(), MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    std::map<long, int> found;
    for (long stripe = first / unit; stripe * unit < end; ++stripe) {
      EXPECT_EQ(writes[stripe], 1) << "stripe " << stripe;
      found[stripe] = writers[stripe];
    }
    return found;
  }
};

TEST_F(Striping, OneRankCreatesTheFile) {
  create(MPI_INFO_NULL);
  EXPECT_EQ(trace.creations, rank == 0 ? 1 : 0);
}

// The offsets are those of struct lov_user_md_v1.
TEST_F(Striping, ANewFileOnLustreGetsTheLayoutAndEachServerOneWriter) {
  trace.file_system = lustre;
  create(*Hints{{"striping_unit", "64K"}, {"striping_factor", "2"}, {"romio_cb_write", "enable"}});
  EXPECT_EQ(trace.creations, rank == 0 ? 1 : 0);
  if (rank == 0) {
    EXPECT_EQ(trace.creation_flags & (O_NOCTTY | O_ASYNC), O_NOCTTY | O_ASYNC);
    EXPECT_EQ(std::tuple(layout_field<std::uint32_t>(0), layout_field<std::uint32_t>(24),
                         layout_field<std::uint16_t>(28), layout_field<std::uint16_t>(30)),
              std::tuple(0x0bd10bd0U, 65536U, 2, 0xffff));
  }
  EXPECT_EQ(used("striping_unit") + " " + used("striping_factor"), "65536 2");
  EXPECT_EQ(used("romio_ds_write"), "disable");
  if (size == 1) return;
  std::map<int, std::set<long>> servers;
  for (const auto& [stripe, writer] : writers_of_stripes(65536)) servers[writer].insert(stripe % 2);
  EXPECT_EQ(std::to_string(servers.size()), used("cb_nodes"));
  for (const auto& [writer, written] : servers) EXPECT_EQ(written.size(), 1U) << "rank " << writer;
}

// A struct lov_comp_md_v1 with two entries, whose plain layouts are at 128 and 160.
TEST_F(Striping, AnExistingFileOnLustreKeepsItsLayout) {
  trace.file_system = lustre;
  trace.layout.resize(192);
  layout_field<std::uint32_t>(0) = 0x0bd60bd0;
  layout_field<std::uint16_t>(14) = 2;
  for (const std::size_t entry : {0, 1}) {
    const std::size_t at = layout_field<std::uint32_t>(32 + 48 * entry + 24) = 128 + 32 * entry;
    layout_field<std::uint32_t>(at) = 0x0bd10bd0;
    layout_field<std::uint32_t>(at + 24) = 65536 << entry;
    layout_field<std::uint16_t>(at + 28) = 1 + 5 * entry;
  }
  const std::string warning = warnings_of([&] {
    return open(MPI_MODE_RDWR | MPI_MODE_CREATE,
                *Hints{{"striping_unit", "1M"}, {"romio_cb_write", "enable"}});
  });
  EXPECT_EQ(warning.find("striping_unit") != std::string::npos, rank == 0);
  EXPECT_EQ(used("striping_unit") + " " + used("striping_factor"), "131072 6");
  if (size > 1) writers_of_stripes(131072);
}

TEST_F(Striping, DomainsOnGpfsAreWholeBlocks) {
  trace.file_system = gpfs;
  trace.block_size = 96 << 10;
  create(*Hints{{"cb_buffer_size", "200K"}, {"romio_cb_write", "enable"}});
  EXPECT_EQ(used("striping_unit"), "98304");
  if (size > 1) writers_of_stripes(96 << 10);
}

// With VERBENA_NODE_SPLIT the ranks alternate between two nodes, as under srun -m cyclic.
TEST_F(Striping, EachNodeSendsAnAggregatorOneMessageInARound) {
  if (std::getenv("VERBENA_NODE_SPLIT") == nullptr) GTEST_SKIP();
  create(*Hints{{"striping_unit", "1M"}, {"cb_buffer_size", "1M"}, {"cb_nodes", "2"}});
  const Tally sent("io_remote_requests");
  std::set<int> nodes;
  for (const auto& [stripe, writer] : writers_of_stripes(1 << 20)) nodes.insert(writer % 2);
  EXPECT_EQ(nodes.size(), 2U);
  int messages = static_cast<int>(sent());
  MPI_Allreduce(MPI_IN_PLACE, &messages, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  EXPECT_EQ(messages, 2);
}

TEST(Aggregators, AreSpreadOverTheNodesUnderAnyPlacement) {
  if (rank_in() != 0) return;
  constexpr int node_count = 50, ranks = 8 * node_count;
  using Label = vb::coll::Nodes::Label;
  for (const Label& label :
       {Label([](int rank) { return rank / 8; }), Label([](int rank) { return rank % 50; }),
        Label([](int rank) { return rank / 2 * 7 % 50; })}) {
    const vb::coll::Nodes nodes(ranks, label, 0);
    for (const int count : {1, 7, 50, 100, 130, ranks}) {
      const Ints chosen = vb::io::choose_aggregators(count, &nodes, ranks);
      EXPECT_EQ(std::set(chosen.begin(), chosen.end()).size(), count);
      Ints on_node(node_count);
      for (const int rank : chosen) ++on_node[label(rank)];
      EXPECT_LE(std::ranges::max(on_node) - std::ranges::min(on_node), 1) << count;
    }
    // Each server hears from the same few aggregators.
    for (const auto& [servers, expected] : {std::pair{0, 100}, {8, 96}, {160, 80}, {211, 100}})
      EXPECT_EQ(vb::io::aggregator_count({.striping = {1 << 20, servers}}, &nodes, ranks), expected);
  }
}

}  // namespace
