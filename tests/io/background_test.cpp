// Nonblocking and split calls return before the file is accessed, and go on without the application.
#include <future>
#include <thread>

#include "io/trace.hpp"

namespace {

struct Background : TracedFileTest {
  // Runs `start` while no write can proceed, and then waits outside MPI until the file counts up to `total`.
  void expect_progress(int total, const std::function<int()>& start) {
    std::promise<void> returned;
    const std::shared_future<void> gate = returned.get_future();
    trace.before_write = [gate] { EXPECT_EQ(gate.wait_for(patience), std::future_status::ready); };
    OK(start());
    returned.set_value();
    const Ints expected = counting(total, 0);
    Ints found(total);
    for (const auto end = std::chrono::steady_clock::now() + patience; found != expected; usleep(1000)) {
      ASSERT_LT(std::chrono::steady_clock::now(), end);
      std::ifstream(server_name).read(reinterpret_cast<char*>(found.data()), total * sizeof(int));
    }
  }
  static constexpr std::chrono::seconds patience{60};
  static constexpr int count = 20000;
  const Hints aggregating{
      {"romio_cb_write", "enable"}, {"romio_cb_read", "enable"}, {"cb_buffer_size", "32K"}};
  MPI_Request request = MPI_REQUEST_NULL;
};

TEST_F(Background, AnIndependentWrite) {
  const Ints data = counting(count, rank * count);
  expect_progress(count * size, [&] {
    return MPI_File_iwrite_at(file, rank * count * sizeof(int), data.data(), count, MPI_INT, &request);
  });
  OK(MPI_Wait(&request, &status));
  EXPECT_EQ(count_in(status), count);
}

TEST_F(Background, CollectiveWritesAggregate) {
  OK(MPI_File_set_info(file, *aggregating));
  interleave(2, file);
  const Ints data = own_part(2, count);
  const Tally aggregated("io_aggregated_bytes");
  expect_progress(count * size,
                  [&] { return MPI_File_iwrite_at_all(file, 0, data.data(), count, MPI_INT, &request); });
  OK(MPI_Wait(&request, &status));
  EXPECT_EQ(count_in(status), count);
  OK(MPI_File_set_size(file, 0));
  expect_progress(count * size,
                  [&] { return MPI_File_write_at_all_begin(file, 0, data.data(), count, MPI_INT); });
  OK(MPI_File_write_at_all_end(file, data.data(), &status));
  EXPECT_EQ(count_in(status), count);
  long bytes = static_cast<long>(aggregated());
  MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  EXPECT_EQ(bytes, size == 1 ? 0 : sizeof(int) * 2 * count * size);
}

// Each rank makes its calls only after the one before it has returned from all of its own.
TEST_F(Background, CollectivesWaitForNobodyAndEndInAnyOrder) {
  OK(MPI_File_set_info(file, *aggregating));
  interleave(1, file);
  Ints data = own_part(1, 3000), back(3000);
  std::array<MPI_Request, 2> requests{};
  if (rank > 0) MPI_Recv(nullptr, 0, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, &status);
  OK(MPI_File_iwrite_all(file, data.data(), 1000, MPI_INT, requests.data()));
  OK(MPI_File_iwrite_all(file, &data[1000], 1000, MPI_INT, &requests[1]));
  OK(MPI_File_iwrite_at(file, 2500, &data[2500], 500, MPI_INT, &request));
  OK(MPI_Wait(&request, &status));
  if (rank + 1 < size) MPI_Send(nullptr, 0, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);
  OK(MPI_File_write_all(file, &data[2000], 500, MPI_INT, &status));
  for (const int which : {rank % 2, 1 - rank % 2}) OK(MPI_Wait(&requests[which], &status));
  EXPECT_EQ(stored(), counting(3000 * size, 0));
  OK(MPI_File_iread_at_all(file, 0, back.data(), 3000, MPI_INT, &request));
  for (int done = 0; done == 0; std::this_thread::yield()) OK(MPI_Test(&request, &done, &status));
  EXPECT_EQ(back, data);
}

TEST_F(Background, TheRequestOutlivesItsTypeAndItsFile) {
  MPI_Datatype alternate = MPI_DATATYPE_NULL;
  MPI_Type_vector(count, 1, 2, MPI_INT, &alternate);
  Ints data(2 * count);
  for (int i = 0; i < 2 * count; ++i) data[i] = rank * count + i / 2;
  OK(MPI_File_iwrite_at(file, rank * count * sizeof(int), data.data(), 1, alternate = committed(alternate),
                        &request));
  MPI_Type_free(&alternate);
  OK(MPI_File_close(&file));
  EXPECT_EQ(stored(), counting(count * size, 0));
  OK(MPI_Wait(&request, &status));
}

TEST_F(Background, AFailureComesFromTheWaitOnAllRanks) {
  OK(MPI_File_close(&file));
  OK(MPI_File_open(MPI_COMM_WORLD, "/dev/full", MPI_MODE_WRONLY, *aggregating, &file));
  interleave(1, file);
  const Ints data(count);
  OK(MPI_File_iwrite_all(file, data.data(), count, MPI_INT, &request));
  FAILS_WITH(MPI_ERR_NO_SPACE, MPI_Wait(&request, &status));
  OK(MPI_File_write_all_begin(file, data.data(), count, MPI_INT));
  FAILS_WITH(MPI_ERR_NO_SPACE, MPI_File_write_all_end(file, data.data(), &status));
}

// Items of 10 bytes in the file lie across the ends of the parts. Only the last rank has several parts.
TEST_F(Background, External32IsConvertedInParts) {
  struct Item {
    double wide;
    short narrow;
  };
  MPI_Datatype type = MPI_DATATYPE_NULL;
  const std::array<MPI_Datatype, 2> members{MPI_DOUBLE, MPI_SHORT};
  MPI_Type_create_struct(2, Ints{1, 1}.data(), std::array<MPI_Aint, 2>{0, 8}.data(), members.data(), &type);
  MPI_Type_commit(&type);
  const int items = rank == size - 1 ? 900000 : 10;
  std::vector<Item> data(items), back(items + 1);
  for (int i = 0; i < items; ++i) data[i] = {i + 0.5, static_cast<short>(i)};
  OK(MPI_File_set_info(file, *Hints{{"romio_cb_read", "enable"}, {"romio_cb_write", "automatic"}}));
  OK(view(0, MPI_BYTE, MPI_BYTE, "external32"));
  OK(MPI_File_write_at_all(file, rank * 100, data.data(), items, type, &status));
  for (const Trace::Write& write : trace.writes) EXPECT_LE(write.size, 8 << 20);
  MPI_Barrier(MPI_COMM_WORLD);
  OK(MPI_File_iread_at_all(file, rank * 100, back.data(), items + (rank == size - 1), type, &request));
  OK(MPI_Wait(&request, &status));
  EXPECT_EQ(count_in(status, type), items);
  EXPECT_TRUE(std::equal(data.begin(), data.end(), back.begin(), [](const Item& a, const Item& b) {
    return a.wide == b.wide && a.narrow == b.narrow;
  }));
  MPI_Type_free(&type);
}

}  // namespace
