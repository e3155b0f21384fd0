// What puts, gets and accumulates do to memory.
#include <complex>
#include <numeric>
#include <random>

#include "shapes.hpp"

namespace {

ON_EVERY_FLAVOR(Data);

// Which items of an array a datatype covers, in order.
struct Selection {
  std::vector<int> items;
  std::vector<int> lengths, starts;
  int span = 0;
};

Selection select(std::mt19937& random, int count) {
  Selection selection;
  const int longest = std::array{1, 3, 40, 3000, count}[random() % 5];
  for (int left = count; left > 0;) {
    const int length = longest == count ? count : std::min<int>(left, 1 + random() % longest);
    selection.starts.push_back(selection.span + static_cast<int>(random() % 3));
    selection.lengths.push_back(length);
    selection.span = selection.starts.back() + length;
    left -= length;
  }
  if (random() % 2 == 0) {
    std::reverse(selection.starts.begin(), selection.starts.end());
    std::reverse(selection.lengths.begin(), selection.lengths.end());
  }
  for (std::size_t block = 0; block < selection.starts.size(); ++block) {
    for (int i = 0; i < selection.lengths[block]; ++i) selection.items.push_back(selection.starts[block] + i);
  }
  return selection;
}

Type type_of(const Selection& selection, MPI_Datatype item) {
  return Type(MPI_Type_indexed, static_cast<int>(selection.starts.size()), selection.lengths.data(),
              selection.starts.data(), item);
}

// Each rank works on the next one's memory, and keeps a model of it.
template <class T>
void random_operations(Flavor flavor, MPI_Datatype item, int misalignment, int most, int rounds) {
  const int room = 3 * most;
  const TestWindow win(flavor, room * sizeof(T) + misalignment);
  const int to = next_rank();
  const MPI_Aint base = win.at(to, misalignment);
  std::vector<T> model(room);
  std::mt19937 random(rank_in() * 1000 + static_cast<int>(flavor) * 100 + sizeof(T) + misalignment);
  OK(MPI_Win_lock(misalignment == 0 && sizeof(T) == 4 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, to, 0, win));
  for (int round = 0; round < rounds; ++round) {
    const int count = 1 + static_cast<int>(random() % (round % 2 == 0 ? most : 5));
    const Selection from = select(random, count), at = select(random, count), into = select(random, count);
    const Type from_type = type_of(from, item), at_type = type_of(at, item), into_type = type_of(into, item);
    std::vector<T> origin(from.span), result(into.span, 99), expected = result;
    for (T& value : origin) value = static_cast<T>(random() % 50);
    const MPI_Op op = std::array{MPI_SUM, MPI_MAX, MPI_REPLACE, MPI_NO_OP}[random() % 4];
    enum { put, get, accumulate, get_accumulate };
    const int call = op == MPI_NO_OP ? get_accumulate : static_cast<int>(random() % 4);
    for (int i = 0; i < count; ++i) {
      T& cell = model[at.items[i]];
      const T operand = origin[from.items[i]];
      if (call == get || call == get_accumulate) expected[into.items[i]] = cell;
      if (call == get || op == MPI_NO_OP) continue;
      cell = call == put || op == MPI_REPLACE ? operand
             : op == MPI_SUM                  ? cell + operand
                                              : std::max(cell, operand);
    }
    MPI_Request request = MPI_REQUEST_NULL;
    if (call == put) {
      OK(MPI_Rput(origin.data(), 1, from_type, to, base, 1, at_type, win, &request));
    } else if (call == get) {
      OK(MPI_Rget(result.data(), 1, into_type, to, base, 1, at_type, win, &request));
    } else if (call == accumulate) {
      OK(MPI_Raccumulate(origin.data(), 1, from_type, to, base, 1, at_type, op, win, &request));
    } else {
      OK(MPI_Rget_accumulate(origin.data(), 1, from_type, result.data(), 1, into_type, to, base, 1, at_type,
                             op, win, &request));
    }
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    std::fill(origin.begin(), origin.end(), 77);
    ASSERT_TRUE(result == expected) << "round " << round << ", call " << call;
    OK(MPI_Win_flush(to, win));
  }
  OK(MPI_Win_unlock(to, win));
  std::vector<T> theirs(room);
  MPI_Sendrecv(model.data(), room, item, to, 0, theirs.data(), room, item, previous_rank(), 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  ASSERT_TRUE(win.contents<T>(room, misalignment) == theirs);
}

TEST_P(Data, RandomLayoutsMatchAModel) {
  const int rounds = scaled(24, 6);
  random_operations<std::int64_t>(GetParam(), MPI_INT64_T, 0, scaled(3000, 270), rounds);
  random_operations<std::int64_t>(GetParam(), MPI_INT64_T, 4, 200, rounds);
  random_operations<std::int32_t>(GetParam(), MPI_INT32_T, 0, scaled(20000, 200), rounds);
  random_operations<std::int16_t>(GetParam(), MPI_INT16_T, 1, 200, rounds);
  random_operations<double>(GetParam(), MPI_DOUBLE, 0, scaled(20000, 200), rounds);
}

// An epoch on the next rank. When it has ended, the previous rank's operations are complete here.
class RingEpoch {
 public:
  enum Kind { fence, ifence, start, shared, exclusive, unchecked, lock_all, flush, flush_all, iflush, kinds };
  RingEpoch(Kind kind, MPI_Win win) : kind_(kind), win_(win) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (kind <= ifence) succeed(MPI_Win_fence(MPI_MODE_NOPRECEDE, win));
    if (kind == start) {
      succeed(with_group(MPI_Win_post, previous_rank()));
      succeed(with_group(MPI_Win_start, next_rank()));
    }
    if (kind >= shared && kind <= unchecked) {
      succeed(MPI_Win_lock(kind == exclusive ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, next_rank(),
                           kind == unchecked ? MPI_MODE_NOCHECK : 0, win));
    }
    if (kind >= lock_all) succeed(MPI_Win_lock_all(0, win));
  }
  void complete() const {
    MPI_Request request = MPI_REQUEST_NULL;
    if (kind_ == fence) succeed(MPI_Win_fence(MPI_MODE_NOSUCCEED, win_));
    if (kind_ == ifence) succeed(MPIX_Win_ifence(MPI_MODE_NOSUCCEED, win_, &request));
    if (kind_ == start) succeed(MPI_Win_complete(win_));
    if (kind_ == start) succeed(MPI_Win_wait(win_));
    if (kind_ >= shared && kind_ <= unchecked) succeed(MPI_Win_unlock(next_rank(), win_));
    if (kind_ == lock_all) succeed(MPI_Win_unlock_all(win_));
    if (kind_ == flush) succeed(MPI_Win_flush(next_rank(), win_));
    if (kind_ == flush_all) succeed(MPI_Win_flush_all(win_));
    if (kind_ == iflush) succeed(MPIX_Win_iflush(next_rank(), win_, &request));
    succeed(MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (kind_ < shared) return;
    MPI_Sendrecv(nullptr, 0, MPI_INT, next_rank(), 0, nullptr, 0, MPI_INT, previous_rank(), 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    if (kind_ >= flush) succeed(MPI_Win_sync(win_));
  }
  RingEpoch(const RingEpoch&) = delete;
  RingEpoch& operator=(const RingEpoch&) = delete;
  ~RingEpoch() {
    if (kind_ >= flush) succeed(MPI_Win_unlock_all(win_));
  }

 private:
  static void succeed(int code) { EXPECT_TRUE(has_class(code, MPI_SUCCESS)); }
  int with_group(int (*call)(MPI_Group, int, MPI_Win), int rank) const {
    MPI_Group all = MPI_GROUP_NULL, one = MPI_GROUP_NULL;
    MPI_Win_get_group(win_, &all);
    MPI_Group_incl(all, 1, &rank, &one);
    const int code = call(one, 0, win_);
    MPI_Group_free(&one);
    MPI_Group_free(&all);
    return code;
  }

  Kind kind_;
  MPI_Win win_;
};

// All ranks do the same to their next one, so each has a model of its own memory. An epoch has one put or
// get, or three accumulates that overlap and must keep their order. Datatypes are freed before it ends.
template <class T>
void random_patches(Flavor flavor, MPI_Datatype item, std::vector<MPI_Op> ops, int rounds) {
  const int most_rows = scaled(130, 70), most_columns = scaled(70, 9);
  const int room = most_rows * (2 * most_columns + 8), to = next_rank();
  const TestWindow win(flavor, room * sizeof(T));
  std::vector<T> model(room);
  std::mt19937 random(static_cast<int>(flavor) * 100 + sizeof(T) + rounds);
  for (int round = 0; round < rounds; ++round) {
    enum { put, get, accumulates };
    const int call = std::min<int>(random() % 4, accumulates);
    const bool is_large = round % 7 == 3;
    const int rows = is_large ? most_rows : 1 + static_cast<int>(random() % 70);
    const int columns = is_large ? most_columns : std::array{1, 1, 2, 9}[random() % 4];
    const auto seed = random();
    std::vector<std::vector<T>> origins, results, expected;
    const RingEpoch epoch(static_cast<RingEpoch::Kind>((round + seed % 2 * 5) % RingEpoch::kinds), win);
    for (int step = 0; step < (call == accumulates ? 3 : 1); ++step) {
      // The first and the third have equal layouts at the target, which then keeps an irregular one.
      std::mt19937 again(seed + step % 2);
      const bool is_short = step == 1 && random() % 2 == 0;
      const auto shape = [&](std::mt19937& from) {
        return random_shape(from, is_short ? 1 : rows, columns, item);
      };
      const Shape at = shape(again), from = shape(random), into = shape(random);
      std::vector<T>& origin = origins.emplace_back(from.span());
      std::vector<T>& result = results.emplace_back(into.span(), T(99));
      std::vector<T>& wanted = expected.emplace_back(result);
      for (T& value : origin) value = static_cast<T>(static_cast<int>(random() % 50));
      const MPI_Op op = call == accumulates ? ops[random() % ops.size()]
                        : call == put       ? MPI_REPLACE
                                            : MPI_NO_OP;
      const bool fetches = op == MPI_NO_OP || (call == accumulates && random() % 2 == 0);
      for (std::size_t i = 0; i < at.items.size(); ++i) {
        T& cell = model[at.items[i]];
        const T operand = origin[from.items[i]];
        if (fetches) wanted[into.items[i]] = cell;
        if (op == MPI_SUM) cell += operand;
        if (op == MPI_REPLACE || (op == MPI_MAX && std::real(operand) > std::real(cell))) cell = operand;
      }
      const MPI_Aint base = win.at(to);
      if (call == put) {
        OK(MPI_Put(origin.data(), from.count, *from.type, to, base, at.count, *at.type, win));
      } else if (call == get) {
        OK(MPI_Get(result.data(), into.count, *into.type, to, base, at.count, *at.type, win));
      } else if (fetches) {
        OK(MPI_Get_accumulate(origin.data(), from.count, *from.type, result.data(), into.count, *into.type,
                              to, base, at.count, *at.type, op, win));
      } else {
        OK(MPI_Accumulate(origin.data(), from.count, *from.type, to, base, at.count, *at.type, op, win));
      }
    }
    epoch.complete();
    EXPECT_TRUE(win.contents<T>(room) == model) << "round " << round << ", call " << call;
    EXPECT_TRUE(results == expected) << "round " << round << ", call " << call;
  }
}

TEST_P(Data, PatchesMatchAModelInEveryEpoch) {
  const std::vector<MPI_Op> ops{MPI_SUM, MPI_SUM, MPI_MAX, MPI_REPLACE, MPI_NO_OP};
  random_patches<double>(GetParam(), MPI_DOUBLE, ops, scaled(30, 10));
  random_patches<std::int64_t>(GetParam(), MPI_INT64_T, ops, 3);
  if (over_verbs()) return;
  random_patches<std::int32_t>(GetParam(), MPI_INT32_T, ops, 10);
  random_patches<std::complex<float>>(GetParam(), MPI_C_FLOAT_COMPLEX, {MPI_SUM, MPI_SUM, MPI_REPLACE}, 5);
}

TEST_P(Data, LargeTransfersAndAccumulates) {
  const int count = scaled(400000, 40000);
  const TestWindow win(GetParam(), count * sizeof(double));
  const int to = next_rank();
  std::vector<double> data(count), old(count), back(count);
  std::iota(data.begin(), data.end(), rank_in());
  OK(MPI_Win_fence(MPI_MODE_NOPRECEDE, win));
  OK(MPI_Put_c(data.data(), count, MPI_DOUBLE, to, win.at(to), count, MPI_DOUBLE, win));
  OK(MPI_Win_fence(0, win));
  OK(MPI_Get_accumulate_c(data.data(), count, MPI_DOUBLE, old.data(), count, MPI_DOUBLE, to, win.at(to),
                          count, MPI_DOUBLE, MPI_SUM, win));
  OK(MPI_Accumulate_c(data.data(), count, MPI_DOUBLE, to, win.at(to), count, MPI_DOUBLE, MPI_SUM, win));
  OK(MPI_Win_fence(0, win));
  OK(MPI_Get_c(back.data(), count, MPI_DOUBLE, to, win.at(to), count, MPI_DOUBLE, win));
  OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
  EXPECT_TRUE(old == data);
  for (double& value : data) value *= 3;
  EXPECT_TRUE(back == data);
}

TEST_P(Data, AccumulateThroughALowerBound) {
  const TestWindow win(GetParam(), 8 * sizeof(int));
  std::fill_n(win.memory<int>(), 8, 20);
  const std::array data{1, 2, 3, 4};
  const std::array starts{1, 5};
  const Type blocks(MPI_Type_create_indexed_block, 2, 2, starts.data(), MPI_INT);
  OK(MPI_Win_fence(0, win));
  OK(MPI_Accumulate(data.data(), 4, MPI_INT, next_rank(), win.at(next_rank()), 1, blocks, MPI_SUM, win));
  OK(MPI_Win_fence(0, win));
  EXPECT_EQ(win.contents<int>(8), (std::vector{20, 21, 22, 20, 20, 23, 24, 20}));
}

TEST_P(Data, RputBetweenUnlikeLayouts) {
  const TestWindow win(GetParam(), 9 * sizeof(int));
  std::array<int, 11> data{};
  std::iota(data.begin(), data.end(), 30);
  const Type from(MPI_Type_create_indexed_block, 3, 3, std::array{0, 4, 8}.data(), MPI_INT);
  const Type at(MPI_Type_create_indexed_block, 3, 3, std::array{0, 3, 6}.data(), MPI_INT);
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next_rank(), 0, win));
  OK(MPI_Rput_c(data.data(), 1, from, next_rank(), win.at(next_rank()), 1, at, win, &request));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  OK(MPI_Win_unlock(next_rank(), win));
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_EQ(win.contents<int>(9), (std::vector{30, 31, 32, 34, 35, 36, 38, 39, 40}));
}

TEST_P(Data, PairsKeepTheirPadding) {
  struct Pair {
    short value, padding;
    int index;
  };
  constexpr int count = 300;  // More runs than one piece takes.
  const TestWindow win(GetParam(), count * sizeof(Pair));
  std::vector<Pair> data(count), old(count, {0, 6, 0});
  for (int i = 0; i < count; ++i) {
    win.memory<Pair>()[i] = {1, 7, i};
    data[i] = {static_cast<short>(i % 3), 8, 150};
  }
  OK(MPI_Win_fence(0, win));
  OK(MPI_Get_accumulate(data.data(), count, MPI_SHORT_INT, old.data(), count, MPI_SHORT_INT, next_rank(),
                        win.at(next_rank()), count, MPI_SHORT_INT, MPI_MAXLOC, win));
  OK(MPI_Win_fence(0, win));
  for (int i = 0; i < count; ++i) {
    const Pair now = win.memory<Pair>()[i];
    ASSERT_EQ(std::tuple(old[i].value, old[i].padding, old[i].index), std::tuple(1, 6, i));
    ASSERT_EQ(std::tuple(now.value, now.padding, now.index),
              std::tuple(std::max(1, i % 3), 7, (std::array{i, std::min(i, 150), 150}[i % 3])));
  }
}

template <class T>
void single_elements(const TestWindow& win, MPI_Datatype type, MPI_Aint byte) {
  const int to = next_rank();
  const MPI_Aint at = win.at(to, byte);
  // No flush between them: accumulates from one origin keep their order.
  const std::array<MPI_Op, 7> ops{MPI_REPLACE, MPI_SUM, MPI_PROD, MPI_BXOR, MPI_MIN, MPI_LAND, MPI_NO_OP};
  const std::array<T, 7> operands{5, 2, 3, 1, 4, 9, 0};
  std::array<T, 7> old{};
  for (std::size_t i = 0; i < ops.size(); ++i)
    OK(MPI_Fetch_and_op(&operands[i], &old[i], type, to, at, ops[i], win));
  OK(MPI_Win_flush_local(to, win));
  EXPECT_EQ(old, (std::array<T, 7>{0, 5, 7, 21, 20, 4, 1}));

  const T desired = 40, wrong = 3;
  T missed = 0, expected = 1, last = 0;
  std::array<MPI_Request, 2> requests{};
  OK(MPI_Compare_and_swap(&desired, &wrong, &missed, type, to, at, win));
  OK(MPIX_Rcompare_and_swap(&desired, &expected, &expected, type, to, at, win, &requests[0]));
  OK(MPIX_Rfetch_and_op(nullptr, &last, type, to, at, MPI_NO_OP, win, &requests[1]));
  OK(MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE));
  EXPECT_EQ(std::tuple(expected, last), std::tuple(1, 40));
  OK(MPI_Win_flush_local_all(win));
  EXPECT_EQ(missed, 1);
}

TEST_P(Data, SingleElementsInOrder) {
  const TestWindow win(GetParam(), 64);
  OK(MPI_Win_lock_all(0, win));
  single_elements<std::int64_t>(win, MPI_INT64_T, 0);
  single_elements<std::uint64_t>(win, MPI_UINT64_T, 9);
  single_elements<int>(win, MPI_INT, 20);
  single_elements<unsigned short>(win, MPI_UNSIGNED_SHORT, 24);
  single_elements<std::int8_t>(win, MPI_INT8_T, 27);
  OK(MPI_Win_unlock_all(win));
}

TEST_P(Data, TheDestinationMayBeLonger) {
  const TestWindow win(GetParam(), 4 * sizeof(long));
  const int to = next_rank();
  const std::array<long, 3> data{1, 2, 3};
  std::array<long, 5> old{9, 9, 9, 9, 9}, back = old;
  std::array<MPI_Request, 3> requests{};
  OK(MPI_Win_lock(MPI_LOCK_SHARED, to, 0, win));
  OK(MPI_Put(data.data(), 3, MPI_LONG, to, win.at(to), 4, MPI_LONG, win));
  OK(MPI_Win_flush(to, win));
  OK(MPI_Raccumulate_c(data.data(), 1, MPI_LONG, to, win.at(to), 4, MPI_LONG, MPI_SUM, win, &requests[0]));
  OK(MPI_Rget_accumulate_c(data.data(), 2, MPI_LONG, old.data(), 5, MPI_LONG, to, win.at(to), 4, MPI_LONG,
                           MPI_SUM, win, &requests[1]));
  OK(MPI_Win_flush(to, win));
  OK(MPI_Rget_c(back.data(), 5, MPI_LONG, to, win.at(to), 4, MPI_LONG, win, &requests[2]));
  OK(MPI_Request_free(&requests[2]));
  OK(MPI_Win_unlock(to, win));
  OK(MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE));
  EXPECT_EQ(old, (std::array<long, 5>{2, 2, 3, 0, 9}));
  EXPECT_EQ(back, (std::array<long, 5>{3, 4, 3, 0, 9}));
}

TEST_P(Data, OutOfRangeChangesNothing) {
  const TestWindow win(GetParam(), 4 * sizeof(int));
  const int to = next_rank();
  std::array data{1, 2, 3, 4, 5};
  const Type gaps(MPI_Type_vector, 3, 1, 2, MPI_INT);
  const Type backwards(MPI_Type_create_resized, MPI_INT, 0, -4);
  const Type vast(MPI_Type_create_resized, MPI_INT, 0, INT64_MAX / 2 + 1);
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Win_lock_all(0, win));
  FAILS_WITH(MPI_ERR_RMA_RANGE, MPI_Put(data.data(), 5, MPI_INT, to, win.at(to), 5, MPI_INT, win));
  FAILS_WITH(MPI_ERR_RMA_RANGE, MPI_Put(data.data(), 1, MPI_INT, to, win.at(to, -1), 1, MPI_INT, win));
  FAILS_WITH(MPI_ERR_RMA_RANGE, MPI_Put(data.data(), 1, MPI_INT, to, INT64_MAX, 1, MPI_INT, win));
  FAILS_WITH(MPI_ERR_RMA_RANGE, MPI_Put(data.data(), 5, MPI_INT, to, win.at(to), 5, vast, win));
  FAILS_WITH(MPI_ERR_RMA_RANGE, MPI_Put(data.data(), 3, MPI_INT, to, win.at(to, 4), 3, backwards, win));
  FAILS_WITH(MPI_ERR_RMA_RANGE,
             MPI_Accumulate(data.data(), 3, MPI_INT, to, win.at(to), 1, gaps, MPI_SUM, win));
  FAILS_WITH(MPI_ERR_RMA_RANGE,
             MPI_Rget(data.data(), 1, MPI_INT, to, win.at(to, 13), 1, MPI_INT, win, &request));
  FAILS_WITH(MPI_ERR_RMA_RANGE,
             MPI_Fetch_and_op(&data[0], &data[1], MPI_INT, to, win.at(to, 16), MPI_SUM, win));
  OK(MPI_Put(data.data(), 2, MPI_INT, to, win.at(to, 4), 2, backwards, win));
  OK(MPI_Win_unlock_all(win));
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_EQ(win.contents<int>(4), (std::vector{2, 1, 0, 0}));
}

// A target that has been reached once is served by the quick paths, which must refuse what the others do.
TEST_P(Data, AnOpenTargetStillRefusesBadCalls) {
  const TestWindow win(GetParam(), 16);
  const int to = next_rank();
  MPI_Datatype word = MPI_INT64_T;
  std::int64_t one = 1, old = -1;
  OK(MPI_Win_lock_all(0, win));
  OK(MPI_Put(&one, 1, word, to, win.at(to), 1, word, win));
  OK(MPI_Fetch_and_op(&one, &old, word, to, win.at(to, 8), MPI_SUM, win));
  OK(MPI_Win_flush(to, win));
  for (const MPI_Aint place : {win.at(to, -8), win.at(to, 9), win.at(to, 16), MPI_Aint{INT64_MAX}}) {
    FAILS_WITH(MPI_ERR_RMA_RANGE, MPI_Put(&one, 1, word, to, place, 1, word, win));
    FAILS_WITH(MPI_ERR_RMA_RANGE, MPI_Get(&old, 1, word, to, place, 1, word, win));
    FAILS_WITH(MPI_ERR_RMA_RANGE, MPI_Fetch_and_op(&one, &old, word, to, place, MPI_SUM, win));
    FAILS_WITH(MPI_ERR_RMA_RANGE, MPI_Compare_and_swap(&one, &one, &old, word, to, place, win));
  }
  FAILS_WITH(MPI_ERR_COUNT, MPI_Put(&one, -1, word, to, win.at(to), -1, word, win));
  FAILS_WITH(MPI_ERR_RANK, MPI_Put(&one, 1, word, size_of(), win.at(to), 1, word, win));
  OK(MPI_Win_unlock_all(win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Put(&old, 1, word, to, win.at(to), 1, word, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Fetch_and_op(&one, &old, word, to, win.at(to, 8), MPI_SUM, win));
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_EQ(old, 0);
  EXPECT_EQ(win.contents<std::int64_t>(2), (std::vector<std::int64_t>{1, 1}));
}

}  // namespace
