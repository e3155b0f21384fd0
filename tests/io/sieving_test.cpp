// Independent writes of short runs take few system calls, and keep the neighbours' bytes.
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "io/trace.hpp"

namespace {

// The parameter is the file system to pretend. A file on Btrfs is not mapped, so it is sieved under locks.
struct Sieving : TracedFileTest, testing::WithParamInterface<long> {
  void SetUp() override {
    if (nfs == 0) trace.file_system = GetParam();
    TracedFileTest::SetUp();
    if (nfs != 0 && GetParam() != 0) GTEST_SKIP();
  }
  const int nfs = std::getenv("TEST_NFS") != nullptr ? std::stoi(std::getenv("TEST_NFS")) : 0;
  const int count = nfs != 0 ? 48 : 2048;
};
INSTANTIATE_TEST_SUITE_P(On, Sieving, testing::Values(0, BTRFS_SUPER_MAGIC));

TEST_P(Sieving, IsUsedOnlyWhereLocksReachAllNodes) {
  interleave(1, file);
  OK(MPI_File_write(file, own_part(1, count).data(), count, MPI_INT, &status));
  EXPECT_EQ(stored(), counting(count * size, 0));
  // The mounts of NFS 3 have `nolock`.
  const bool sieves = nfs != 3;
  EXPECT_EQ(used("romio_ds_write"), sieves ? "automatic" : "disable");
  EXPECT_TRUE(sieves || size == 1 ? trace.writes.size() <= 1 : std::ssize(trace.writes) == count);
}

using SparseFile = FileTest;

TEST_F(SparseFile, AStridedReadOnTmpfsAllocatesNothing) {
  OK(open(MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE));
  name = "/dev/shm/" + std::filesystem::path(name).filename().string();
  OK(open(MPI_MODE_RDWR | MPI_MODE_CREATE));
  constexpr int count = 1 << 18;
  OK(MPI_File_set_size(file, 8L * count));
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  OK(MPI_Type_create_resized(MPI_INT, 0, 8, &spaced));
  OK(view(0, MPI_INT, spaced = committed(spaced)));
  OK(MPI_Type_free(&spaced));
  Ints found(count, 1);
  OK(MPI_File_read(file, found.data(), count, MPI_INT, &status));
  EXPECT_EQ(found, Ints(count));
  struct stat facts {};
  ASSERT_EQ(stat(name.c_str(), &facts), 0);
  EXPECT_EQ(facts.st_blocks, 0);
}

TEST_F(SparseFile, AStridedWriteLeavesWideGapsUnallocated) {
  if (std::getenv("TEST_NFS") != nullptr || madvise(nullptr, 0, /*MADV_POPULATE_WRITE=*/23) != 0)
    GTEST_SKIP();
  constexpr int cluster = 512, clusters = 8;
  MPI_Datatype spaced = MPI_DATATYPE_NULL, tile = MPI_DATATYPE_NULL;
  OK(MPI_Type_vector(cluster, 1, size + 1, MPI_INT, &spaced));
  OK(MPI_Type_create_resized(spaced, 0, 1 << 20, &tile));
  tile = committed(tile);
  for (const char* aggregates : {"disable", "enable"}) {
    OK(open(MPI_MODE_RDWR, *Hints{{"romio_cb_write", aggregates}}));
    OK(MPI_File_set_size(file, 0));
    OK(view(4L * rank, MPI_INT, tile));
    const Ints given = counting(cluster * clusters, rank);
    Ints found(given.size());
    OK(MPI_File_write_at_all(file, 0, given.data(), given.size(), MPI_INT, &status));
    OK(MPI_File_read_at_all(file, 0, found.data(), found.size(), MPI_INT, &status));
    EXPECT_EQ(found, given);
    struct stat facts {};
    ASSERT_EQ(stat(name.c_str(), &facts), 0);
    EXPECT_LT(facts.st_blocks * 512, facts.st_size / 4);
  }
  OK(MPI_Type_free(&spaced));
  OK(MPI_Type_free(&tile));
}

TEST_P(Sieving, CanBeForbidden) {
  OK(open(MPI_MODE_WRONLY, *Hints{{"romio_ds_write", "disable"}}));
  interleave(1, file);
  OK(MPI_File_write(file, own_part(1, count).data(), count, MPI_INT, &status));
  EXPECT_EQ(stored(), counting(count * size, 0));
  EXPECT_EQ(trace.writes.size(), size == 1 ? 1 : count);
}

// Each write pauses, so that without a lock a neighbour's would fall between its reading and its writing.
TEST_P(Sieving, KeepsWhatOthersWriteMeanwhile) {
  MPI_File own = MPI_FILE_NULL;
  OK(MPI_File_open(MPI_COMM_SELF, name.c_str(), MPI_MODE_WRONLY, MPI_INFO_NULL, &own));
  constexpr int runs = 24;
  for (MPI_File handle : {file, own}) {
    for (const bool odd_ranks_sieve : {true, false}) {
      OK(MPI_File_set_size(file, 0));
      interleave(1, handle);
      const Ints data = own_part(1, runs);
      const int at_once = rank % 2 == 0 || odd_ranks_sieve ? runs : 1;
      trace.before_write = [&] { usleep(at_once == 1 ? 100 : 2000); };
      MPI_Barrier(MPI_COMM_WORLD);
      for (int at = 0; at < runs; at += at_once)
        OK(MPI_File_write(handle, &data[at], at_once, MPI_INT, &status));
      trace.before_write = nullptr;
      EXPECT_EQ(stored(), counting(runs * size, 0));
    }
  }
  OK(MPI_File_close(&own));
}

TEST_P(Sieving, LeavesTheFileNoLongerThanItsLastByte) {
  interleave(3, file);
  if (rank == 0) {
    OK(MPI_File_write(file, Ints(count - 1, 7).data(), count - 1, MPI_INT, &status));
  }
  Ints model((count - 2) / 3 * 3 * size + (count - 2) % 3 + 1);
  for (int i = 0; i < std::ssize(model); ++i) model[i] = i / 3 % size == 0 ? 7 : 0;
  EXPECT_EQ(stored(), model);
}

}  // namespace
