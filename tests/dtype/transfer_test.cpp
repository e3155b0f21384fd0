// Messages whose layout differs between sender and receiver.
#include <array>
#include <cstdlib>
#include <numeric>

#include "dtype/model.hpp"

namespace {

int next_rank() { return (rank_in() + 1) % size_of(); }
int previous_rank() { return (rank_in() + size_of() - 1) % size_of(); }

// Every rank makes the same two types. The receive is longer than the message, which may end inside an item.
void pass_around(unsigned seed, int sent_block, int received_block, int bytes) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  Generator left(seed, sent_block), right(seed + 9999, received_block);
  const Model sent = left.receivable(left.between(0, 2)), received = right.receivable(right.between(0, 2));
  const MPI_Count count = bytes / sent.size() + 1, room = count * sent.size() / received.size() + 1;
  const Model from = sent.times(count), to = received.times(room);
  Memory source = from.memory(rank_in()), target = to.memory(99), expected = target;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Status status;
  OK(MPI_Isend_c(from.origin(source), count, sent.type, next_rank(), 0, MPI_COMM_WORLD, &request));
  if (seed % 2 == 0) {
    OK(MPI_Probe(previous_rank(), 0, MPI_COMM_WORLD, &status));
  }
  OK(MPI_Recv_c(to.origin(target), room, received.type, previous_rank(), 0, MPI_COMM_WORLD, &status));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  MPI_Count elements = -1;
  OK(MPI_Get_elements_c(&status, received.type, &elements));
  EXPECT_EQ(elements, from.size());
  to.unpack(from.pack(from.memory(previous_rank())), expected);
  EXPECT_TRUE(target == expected);
}

TEST(Transfer, SmallMessagesBetweenRandomLayouts) {
  for (unsigned seed = 0; seed < 40; ++seed) pass_around(seed, 1 + seed % 9, 1 + seed % 5, 1 << seed % 13);
}

TEST(Transfer, LargeMessagesBetweenRandomLayouts) {
  const Tally by_rdma("zero_copy_bytes"), packed("verbs_bytes_copied");
  const std::array blocks{40, 333, 5000, 20000};
  for (unsigned seed = 0; seed < 16; ++seed)
    pass_around(seed, blocks[seed / 4], blocks[seed % 4], 40000 << seed % 5);
  if (std::getenv("VERBENA_DEVICE") == nullptr) return;
  EXPECT_GT(by_rdma(), 500'000);  // Long blocks on both sides.
  EXPECT_GT(packed(), 500'000);
}

TEST(Transfer, FragmentsEndInsideBlocksOfAFreedType) {
  std::vector<float> sent(55000), received(65000, -7), expected = received;
  std::iota(sent.begin(), sent.end(), 0.F);
  for (int i = 0; i < 55000; ++i) expected[i / 11 * 13 + i % 11] = sent[i];
  MPI_Request request = MPI_REQUEST_NULL;
  {
    const Type vector(MPI_Type_vector, 5000, 11, 13, MPI_FLOAT);
    OK(MPI_Irecv(received.data(), 1, *vector, previous_rank(), 0, MPI_COMM_WORLD, &request));
  }
  const Type reusing_its_memory(MPI_Type_vector, 3, 1, 2, MPI_CHAR);
  MPI_Barrier(MPI_COMM_WORLD);
  OK(MPI_Send(sent.data(), 55000, MPI_FLOAT, next_rank(), 0, MPI_COMM_WORLD));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_TRUE(received == expected);
}

TEST(Transfer, NegativeExtent) {
  const Type backwards(MPI_Type_create_resized, MPI_DOUBLE, 0, -24);
  const Type four(MPI_Type_contiguous, 4, *backwards);
  EXPECT_EQ(measures(*four), (Counts{32, -72, 48, -72, 80}));
  std::array<double, 10> a{};
  std::iota(a.begin(), a.end(), 0.5);
  std::array<double, 4> got{};
  OK(MPI_Sendrecv(&a[9], 1, *four, 0, 0, got.data(), 4, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE));
  EXPECT_EQ(got, (std::array{9.5, 6.5, 3.5, 0.5}));
}

TEST(Transfer, AbsoluteAddresses) {
  int number = rank_in();
  std::vector<double> values(3, rank_in() + 0.5);
  std::array<MPI_Aint, 2> addresses{};
  OK(MPI_Get_address(&number, addresses.data()));
  OK(MPI_Get_address(&values[2], &addresses[1]));
  addresses[1] = MPI_Aint_add(addresses[1], -16);
  EXPECT_EQ(MPI_Aint_diff(addresses[1], reinterpret_cast<MPI_Aint>(&values[1])), -8);
  const std::array lengths{1, 3};
  const std::array types{MPI_INT, MPI_DOUBLE};
  const Type both(MPI_Type_create_struct, 2, lengths.data(), addresses.data(), types.data());
  OK(MPI_Sendrecv_replace(MPI_BOTTOM, 1, *both, next_rank(), 0, previous_rank(), 0, MPI_COMM_WORLD,
                          MPI_STATUS_IGNORE));
  EXPECT_EQ(number, previous_rank());
  EXPECT_EQ(values, std::vector(3, previous_rank() + 0.5));
}

TEST(Transfer, AnUnnamedPairMeansTheSameAtATarget) {
  MPI_Datatype pair = MPI_DATATYPE_NULL;
  if (rank_in() == 0) {  // So that its handle differs from the others'.
    OK(MPI_Type_get_value_index(MPI_SHORT, MPI_INT8_T, &pair));
  }
  OK(MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT64_T, &pair));
  std::pair best(-1.0, 0L);
  const std::pair mine(1.0 * rank_in(), 1L << (40 + rank_in()));
  MPI_Win window = MPI_WIN_NULL;
  OK(MPI_Win_create(&best, sizeof best, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window));
  OK(MPI_Win_fence(0, window));
  OK(MPI_Accumulate(&mine, 1, pair, next_rank(), 0, 1, pair, MPI_MAXLOC, window));
  OK(MPI_Win_fence(0, window));
  OK(MPI_Win_free(&window));
  EXPECT_EQ(best, std::pair(1.0 * previous_rank(), 1L << (40 + previous_rank())));
}

}  // namespace
