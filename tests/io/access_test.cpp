// Every form of reading and writing, and the pointers that they move.
#include <algorithm>
#include <functional>

#include "io/files.hpp"

namespace {

// Moves `count` ints. Only some forms use the offset.
using Form = std::function<int(MPI_File, MPI_Offset, int*, int, MPI_Status*)>;

template <class Function>
Form form(Function function, std::function<int(MPI_File, void*, MPI_Status*)> end = {}) {
  return [=](MPI_File file, MPI_Offset offset, int* data, int count, MPI_Status* status) {
    const auto finish = [&](auto... first) {
      MPI_Request request = MPI_REQUEST_NULL;
      if constexpr (requires { function(first..., status); }) {
        return function(first..., status);
      } else if constexpr (requires { function(first..., &request); }) {
        const int code = function(first..., &request);
        return code != MPI_SUCCESS ? code : MPI_Wait(&request, status);
      } else {
        const int code = function(first...);
        return code != MPI_SUCCESS ? code : end(file, data, status);
      }
    };
    if constexpr (
        requires { function(file, offset, data, count, MPI_INT, nullptr); } ||
        requires { function(file, offset, data, count, MPI_INT); }) {
      return finish(file, offset, data, count, MPI_INT);
    } else {
      return finish(file, data, count, MPI_INT);
    }
  };
}

#define BOTH(name, ...) form(MPI_File_##name, {__VA_ARGS__}), form(MPI_File_##name##_c, {__VA_ARGS__})
#define SPLIT(name) BOTH(name##_begin, MPI_File_##name##_end)
#define EXPLICIT(verb) \
  BOTH(verb##_at), BOTH(verb##_at_all), BOTH(i##verb##_at), BOTH(i##verb##_at_all), SPLIT(verb##_at_all)
#define INDIVIDUAL(verb) BOTH(verb), BOTH(verb##_all), BOTH(i##verb), BOTH(i##verb##_all), SPLIT(verb##_all)
#define ORDERED(verb) BOTH(verb##_ordered), SPLIT(verb##_ordered)
#define SHARED(verb) BOTH(verb##_shared), BOTH(i##verb##_shared)

struct Access : FileTest {
  // Rank after rank writes three ints in each form, then reads them.
  void round_trip(const std::vector<Form>& writes, const std::vector<Form>& reads, bool seeking) {
    for (const bool writing : {true, false}) {
      OK(view(0, MPI_INT, MPI_INT));
      int offset = 3 * rank;
      for (const Form& access : writing ? writes : reads) {
        if (seeking) {
          OK(MPI_File_seek(file, offset, MPI_SEEK_SET));
        }
        Ints data = writing ? counting(3, offset) : Ints(3);
        OK(access(file, offset, data.data(), 3, &status));
        EXPECT_EQ(count_in(status), 3);
        EXPECT_EQ(data, counting(3, offset));
        MPI_Offset position = -1;
        OK(MPI_File_get_position(file, &position));
        EXPECT_EQ(position, seeking ? offset + 3 : 0);
        offset += 3 * size;
      }
      EXPECT_EQ(stored(), counting(offset - 3 * rank, 0));
    }
  }
};

TEST_F(Access, ExplicitOffsets) { round_trip({EXPLICIT(write)}, {EXPLICIT(read)}, false); }
TEST_F(Access, IndividualPointers) { round_trip({INDIVIDUAL(write)}, {INDIVIDUAL(read)}, true); }
TEST_F(Access, TheSharedPointerInRankOrder) { round_trip({ORDERED(write)}, {ORDERED(read)}, false); }

TEST_F(Access, TheSharedPointerGivesEachCallItsOwnPlace) {
  OK(view(0, MPI_INT, MPI_INT));
  int value = rank, sum = 0;
  for (const Form& write : {SHARED(write)}) {
    OK(write(file, 0, &value, 1, &status));
    value += size;
  }
  Ints all = stored();
  std::ranges::sort(all);
  EXPECT_EQ(all, counting(4 * size, 0));
  MPI_Offset position = -1;
  OK(MPI_File_get_position_shared(file, &position));
  EXPECT_EQ(position, 4 * size);
  OK(MPI_File_seek_shared(file, -4 * size, MPI_SEEK_END));
  for (const Form& read : {SHARED(read)}) {
    OK(read(file, 0, &value, 1, &status));
    sum += value;
  }
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  EXPECT_EQ(sum, std::reduce(all.begin(), all.end()));
}

TEST_F(Access, AReadAtTheEndIsShortInEveryFormAndView) {
  const int length = 6 * size - 3;
  if (rank == 0) {
    OK(MPI_File_write(file, counting(length, 0).data(), length, MPI_INT, &status));
  }
  MPI_Datatype in_turn = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &in_turn);
  MPI_Type_commit(&in_turn);
  for (const int step : {1, size}) {
    const int first = step == 1 ? 6 * rank : rank;
    Ints expected(6, -1);
    int present = 0;
    for (; present < 6 && first + present * step < length; ++present)
      expected[present] = first + present * step;
    for (const Form& read : {EXPLICIT(read), INDIVIDUAL(read)}) {
      OK(view(first * sizeof(int), MPI_INT, step == 1 ? MPI_INT : in_turn));
      Ints data(6, -1);
      OK(read(file, 0, data.data(), 6, &status));
      EXPECT_EQ(count_in(status), present);
      EXPECT_EQ(data, expected);
    }
  }
  MPI_Type_free(&in_turn);
}

TEST_F(Access, InAtomicModeAReaderSeesOneWriterWhole) {
  MPI_Datatype scattered = MPI_DATATYPE_NULL;
  MPI_Type_vector(200, 1, 2, MPI_INT, &scattered);
  OK(view(0, MPI_INT, scattered = committed(scattered)));
  int atomic = 0;
  OK(MPI_File_set_atomicity(file, 1));
  OK(MPI_File_get_atomicity(file, &atomic));
  EXPECT_EQ(atomic, 1);
  for (int round = 0; round < 30; ++round) {
    Ints data(200, round * size + rank);
    OK(MPI_File_write_at(file, 0, data.data(), 200, MPI_INT, &status));
    OK(MPI_File_read_at(file, 0, data.data(), 200, MPI_INT, &status));
    ASSERT_EQ(data, Ints(200, data[0]));
  }
  MPI_Type_free(&scattered);
}

TEST_F(Access, AFullDiskIsReportedInEveryForm) {
  MPI_File full = MPI_FILE_NULL;
  OK(MPI_File_open(MPI_COMM_WORLD, "/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL, &full));
  MPI_Datatype in_turn = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &in_turn);
  OK(MPI_File_set_view(full, rank * sizeof(int), MPI_INT, in_turn = committed(in_turn), "native",
                       MPI_INFO_NULL));
  Ints data(8);
  for (const Form& write : {EXPLICIT(write), INDIVIDUAL(write), ORDERED(write), SHARED(write)})
    FAILS_WITH(MPI_ERR_NO_SPACE, write(full, 0, data.data(), 8, &status));
  MPI_Type_free(&in_turn);
  OK(MPI_File_close(&full));
}

TEST_F(Access, BadCalls) {
  int value = 0;
  FAILS_WITH(MPI_ERR_ARG, MPI_File_read_at(file, -1, &value, 1, MPI_INT, &status));
  FAILS_WITH(MPI_ERR_ARG, MPI_File_write_at(file, INT64_MAX - 1, &value, 1, MPI_INT, &status));
  FAILS_WITH(MPI_ERR_COUNT, MPI_File_read(file, &value, -1, MPI_INT, &status));
  FAILS_WITH(MPI_ERR_IO, MPI_File_read_all_end(file, &value, &status));
  FAILS_WITH(MPI_ERR_FILE, MPI_File_read(MPI_FILE_NULL, &value, 1, MPI_INT, &status));
  OK(view(0, MPI_INT, MPI_INT));
  FAILS_WITH(MPI_ERR_TYPE, MPI_File_write(file, &value, 3, MPI_BYTE, &status));
  OK(open(MPI_MODE_RDONLY));
  FAILS_WITH(MPI_ERR_READ_ONLY, MPI_File_write(file, &value, 1, MPI_INT, &status));
  OK(open(MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL));
  FAILS_WITH(MPI_ERR_ACCESS, MPI_File_read_shared(file, &value, 1, MPI_INT, &status));
  FAILS_WITH(MPI_ERR_UNSUPPORTED_OPERATION, MPI_File_write(file, &value, 1, MPI_INT, &status));
}

}  // namespace
