// What one rank does to a file, the others see. With TEST_NFS, even and odd ranks have separate caches of its
// data, its size and its name, and each test first fills those with what is about to go out of date.
#include <fcntl.h>

#include "io/files.hpp"

namespace {

struct Consistency : FileTest {
  void sync_barrier_sync(MPI_File handle) {
    OK(MPI_File_sync(handle));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_File_sync(handle));
  }
  void write(MPI_File handle, int index, const Ints& data) {
    OK(MPI_File_write_at(handle, index * sizeof(int), data.data(), data.size(), MPI_INT, &status));
  }
  Ints read(MPI_File handle, int most) {
    Ints data(most, -7);
    EXPECT_EQ(MPI_File_read_at(handle, 0, data.data(), most, MPI_INT, &status), MPI_SUCCESS);
    data.resize(count_in(status));
    return data;
  }
  MPI_Offset ints_in_file() {
    MPI_Offset bytes = -1;
    MPI_File_get_size(file, &bytes);
    MPI_Barrier(MPI_COMM_WORLD);
    return bytes / MPI_Offset{sizeof(int)};
  }
  int open_alone(int amode, MPI_File& handle) const {
    return MPI_File_open(MPI_COMM_SELF, name.c_str(), amode, MPI_INFO_NULL, &handle);
  }
  // The last rank that has another client than rank 0.
  const int other = size == 1 ? 0 : size - 1 - size % 2;
};

TEST_F(Consistency, AfterSyncEveryRankReadsTheNewDataByEveryHandle) {
  MPI_File reader = MPI_FILE_NULL;
  OK(open_alone(MPI_MODE_RDONLY, reader));
  for (int round = 0; round < 4; ++round) {
    const Ints data = counting(100 + round / 2, round);
    if (rank == round % size) write(file, 0, data);
    sync_barrier_sync(file);
    OK(MPI_File_sync(reader));
    EXPECT_EQ(read(file, 200), data);
    EXPECT_EQ(read(reader, 200), data);
    sync_barrier_sync(file);
  }
  OK(MPI_File_close(&reader));
}

// The standard does not promise this, but other libraries give it and programs rely on it.
TEST_F(Consistency, ACollectiveReadSeesTheWritesThatPrecedeItOnAnyRank) {
  for (const int split : {0, 1}) {
    if (rank == other) {
      usleep(20000);
      write(file, split, {7});
    }
    int value = 0;
    OK(split != 0 ? MPI_File_read_at_all_begin(file, sizeof value, &value, 1, MPI_INT)
                  : MPI_File_read_at_all(file, 0, &value, 1, MPI_INT, &status));
    OK(split != 0 ? MPI_File_read_at_all_end(file, &value, &status) : MPI_SUCCESS);
    EXPECT_EQ(value, 7);
  }
}

TEST_F(Consistency, WritesToOnePageAllLast) {
  MPI_File own = MPI_FILE_NULL;
  OK(open_alone(MPI_MODE_RDWR, own));
  int first = 0;
  for (MPI_File handle : {file, own}) {
    first += 100;
    read(handle, 32);
    for (int word = 0; word < 32; ++word) {
      if (word % size == rank) write(handle, word, {first + word});
      MPI_Barrier(MPI_COMM_WORLD);
    }
    sync_barrier_sync(handle);
    EXPECT_EQ(stored(), counting(32, first));
  }
  OK(MPI_File_close(&own));
}

TEST_F(Consistency, SlabsThatSharePagesAllLast) {
  for (int round = 0; round < 5; ++round) {
    OK(MPI_File_set_size(file, 0));
    OK(MPI_File_write_at_all(file, rank * 4000, counting(1000, round + 1000 * rank).data(), 1000, MPI_INT,
                             &status));
    OK(open(round % 2 == 0 ? MPI_MODE_WRONLY : MPI_MODE_RDWR | MPI_MODE_UNIQUE_OPEN));
    ASSERT_EQ(stored(), counting(1000 * size, round));
  }
}

// The file is made without MPI, which gets rank 0's client a delegation from an NFS 4 server.
TEST_F(Consistency, EveryUseOfTheSizeSeesAnotherRanksWrite) {
  OK(MPI_File_close(&file));
  if (rank == 0) {
    std::filesystem::remove(name);
    close(::open(name.c_str(), O_RDWR | O_CREAT, 0600));
  }
  OK(open(MPI_MODE_RDWR));
  int length = 0;
  const auto grow = [&] {
    EXPECT_EQ(ints_in_file(), length);
    if (rank == other) write(file, length, counting(1500, length));
    length += 1500;
    sync_barrier_sync(file);
  };
  const auto bytes = [&] { return length * MPI_Offset{sizeof(int)}; };
  MPI_Offset position = 0;
  grow();
  OK(MPI_File_seek(file, 0, MPI_SEEK_END));
  OK(MPI_File_get_position(file, &position));
  EXPECT_EQ(position, bytes());
  grow();
  OK(MPI_File_seek_shared(file, 0, MPI_SEEK_END));
  OK(MPI_File_get_position_shared(file, &position));
  EXPECT_EQ(position, bytes());
  // Interleaved, so that it is aggregated up to the size that each rank finds.
  grow();
  MPI_Datatype in_turn = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &in_turn);
  OK(view(rank * sizeof(int), MPI_INT, in_turn = committed(in_turn)));
  MPI_Type_free(&in_turn);
  OK(MPI_File_read_all(file, Ints(length).data(), length, MPI_INT, &status));
  EXPECT_EQ(count_in(status), (length - rank + size - 1) / size);
  OK(view(0, MPI_BYTE, MPI_BYTE));
  // Each goes back to the size that rank 0 has last set or seen.
  for (const int earlier : {0, 0, 1500}) {
    while (length <= earlier) grow();
    length = earlier;
    OK(MPI_File_set_size(file, bytes()));
    EXPECT_EQ(stored(), counting(length, 0));
  }
  for (const int amode : {MPI_MODE_WRONLY, MPI_MODE_RDWR}) {
    grow();
    OK(open(amode | MPI_MODE_APPEND));
    OK(MPI_File_get_position(file, &position));
    EXPECT_EQ(position, bytes());
    grow();
    OK(MPI_File_preallocate(file, bytes() + 40));
    Ints expected = counting(length, 0);
    expected.resize(length + 10);
    EXPECT_EQ(stored(), expected);
    EXPECT_EQ(ints_in_file(), length + 10);
    OK(MPI_File_set_size(file, bytes()));
  }
}

TEST_F(Consistency, AShortReadLeavesTheRestOfTheBufferAlone) {
  if (rank == 0) {
    OK(MPI_File_write(file, "abcde", 5, MPI_CHAR, &status));
  }
  sync_barrier_sync(file);
  std::string text(12, '.');
  OK(MPI_File_read_at(file, 0, text.data(), 12, MPI_CHAR, &status));
  EXPECT_EQ(text, "abcde.......");
}

TEST_F(Consistency, AtomicModeNeedsNoSyncAndMixesNoWrites) {
  MPI_Datatype scattered = MPI_DATATYPE_NULL;
  MPI_Type_vector(8, 1, 2, MPI_INT, &scattered);
  OK(view(0, MPI_INT, scattered = committed(scattered)));
  MPI_Type_free(&scattered);
  OK(MPI_File_set_atomicity(file, 1));
  for (int round = 0; round < 3; ++round) {
    if (rank == round % size) write(file, 0, Ints(8, round));
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT_EQ(read(file, 8), Ints(8, round));
    MPI_Barrier(MPI_COMM_WORLD);
  }
  for (int round = 0; round < 6; ++round) {
    write(file, 0, Ints(8, round * size + rank));
    const Ints data = read(file, 8);
    ASSERT_EQ(data, Ints(8, data[0]));
  }
}

TEST_F(Consistency, InAtomicModeTheSizeShowsNoPartOfAWrite) {
  const int count = std::getenv("TEST_NFS") != nullptr ? 20 : 5000;
  MPI_Datatype scattered = MPI_DATATYPE_NULL;
  MPI_Type_vector(count, 1, 2, MPI_INT, &scattered);
  MPI_Type_commit(&scattered);
  for (const int amode : {MPI_MODE_RDWR, MPI_MODE_WRONLY}) {
    OK(open(amode));
    OK(MPI_File_set_size(file, 0));
    OK(MPI_File_set_atomicity(file, 1));
    OK(view(0, MPI_INT, scattered));
    if (rank == other) write(file, 0, Ints(count));
    MPI_Offset bytes = 0;
    for (; bytes == 0; usleep(1000)) OK(MPI_File_get_size(file, &bytes));
    EXPECT_EQ(bytes, (2 * count - 1) * sizeof(int));
  }
  MPI_Type_free(&scattered);
}

// Another handle's lock to the end of the file keeps the probe from locking, as a file system without locks
// does.
TEST_F(Consistency, AtomicModeWorksWithoutTheFileSystemsLocks) {
  const int holder = rank == 0 ? ::open(name.c_str(), O_RDWR) : -1;
  const flock everything{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  ASSERT_TRUE(rank != 0 || fcntl(holder, F_OFD_SETLK, &everything) == 0);
  OK(open(MPI_MODE_RDWR));
  OK(MPI_File_set_atomicity(file, 1));
  MPI_Datatype scattered = MPI_DATATYPE_NULL;
  const int count = std::getenv("TEST_NFS") != nullptr ? 4 : 500;
  MPI_Type_vector(count, 1, 2, MPI_INT, &scattered);
  OK(view(0, MPI_INT, scattered = committed(scattered)));
  MPI_Type_free(&scattered);
  for (int round = 0; round < 6; ++round) {
    write(file, 0, Ints(count, round * size + rank));
    const Ints data = read(file, count);
    ASSERT_EQ(data, Ints(count, data[0]));
  }
  if (rank == 0) close(holder);
}

TEST_F(Consistency, ANameFollowsWhatAnotherRankDoesToIt) {
  OK(MPI_File_close(&file));
  MPI_File own = MPI_FILE_NULL;
  const auto remove_on = [&](int remover) {
    EXPECT_TRUE(rank != remover || has_class(MPI_File_delete(name.c_str(), MPI_INFO_NULL), MPI_SUCCESS));
    MPI_Barrier(MPI_COMM_WORLD);
    FAILS_WITH(MPI_ERR_NO_SUCH_FILE, open_alone(MPI_MODE_RDONLY, own));
    EXPECT_FALSE(std::filesystem::exists(name));
    MPI_Barrier(MPI_COMM_WORLD);
  };
  const auto create_on = [&](int creator, int value) {
    if (rank == creator) {
      OK(open_alone(MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_EXCL, own));
      write(own, 0, {value});
      OK(MPI_File_close(&own));
    }
    MPI_Barrier(MPI_COMM_WORLD);
  };
  const auto expect = [&](int amode, int value) {
    OK(open(amode));
    EXPECT_EQ(read(file, 2), Ints{value});
    OK(MPI_File_close(&file));
  };
  int value = 0;
  for (const int actor : {0, other}) {
    for (const int amode : {MPI_MODE_RDONLY | MPI_MODE_UNIQUE_OPEN, 0 | MPI_MODE_RDWR}) {
      remove_on(actor);
      create_on(actor, ++value);
      expect(amode, value);
      // The old file lives on under another name, so a client that remembers it gets no error.
      if (rank == actor) std::filesystem::rename(name, name + ".old");
      create_on(actor, ++value);
      expect(amode, value);
      if (rank == actor) std::filesystem::remove(name + ".old");
    }
  }
  remove_on(0);
  create_on(0, 0);
  remove_on(other);
  OK(open(MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL));
}

// The last rank's path leads to another file than the others' does, as on a node's own disk.
struct Unshared : FileTest {
  void SetUp() override {
    FileTest::SetUp();
    OK(MPI_File_close(&file));
    if (size == 1) GTEST_SKIP();
    if (apart) name += " apart";
  }
  void TearDown() override {
    if (apart) std::filesystem::remove(name);
    FileTest::TearDown();
  }
  const bool apart = rank == size - 1;
};

TEST_F(Unshared, CreatingFailsAndLeavesNothingBehind) {
  if (rank == 0) std::filesystem::remove(name);
  const int code = open(MPI_MODE_WRONLY | MPI_MODE_CREATE);
  FAILS_WITH(MPI_ERR_NO_SUCH_FILE, code);
  EXPECT_NE(message_of(code).find("all nodes share"), std::string::npos);
  EXPECT_FALSE(std::filesystem::exists(server_name));
  EXPECT_FALSE(apart && std::filesystem::exists(name));
}

TEST_F(Unshared, CopiesCanBeReadButNotWritten) {
  const auto made =
      std::chrono::file_clock::from_sys(std::chrono::sys_seconds(std::chrono::seconds(1000000000)));
  if (rank == 0 || apart) {
    std::ofstream(name) << "same";
    std::filesystem::last_write_time(name, made);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  for (const int amode : {0 | MPI_MODE_RDWR, MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE})
    FAILS_WITH(MPI_ERR_NOT_SAME, open(amode));
  OK(open(MPI_MODE_RDONLY));
  std::string text(4, '.');
  OK(MPI_File_read_all(file, text.data(), 4, MPI_CHAR, &status));
  EXPECT_EQ(text, "same");
  EXPECT_EQ(std::filesystem::last_write_time(name), made);
  OK(MPI_File_close(&file));
}

TEST_F(Unshared, AnotherNameOfTheSameFileIsNoFault) {
  // With NFS, this rank is on the server.
  if (apart) std::filesystem::create_symlink(server_name, name);
  OK(open(MPI_MODE_RDWR));
  OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, &status));
  EXPECT_EQ(stored(), counting(size, 0));
}

}  // namespace
