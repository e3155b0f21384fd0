// random_deaths SEED FILE: mixed traffic, during which timers kill some ranks. The survivors recover each
// time, and the lowest prints "survived" at the end. A wrong value under MPI_SUCCESS, an error of another
// class or a death that was not planned ends the job with status 1.
#include <mpi-ext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace {

using Longs = std::vector<long>;
constexpr int longest = 40'000, slot = 512;

[[noreturn]] void give_up(const std::string& what) {
  std::fprintf(stderr, "random_deaths: %s\n", what.c_str());
  MPI_Abort(MPI_COMM_WORLD, 1);
  std::_Exit(1);
}

struct Failed {};

bool survives(int code) {
  if (code != MPI_SUCCESS && code != MPIX_ERR_PROC_FAILED && code != MPIX_ERR_REVOKED) {
    std::string text(MPI_MAX_ERROR_STRING, '\0');
    int length = 0;
    MPI_Error_string(code, text.data(), &length);
    give_up(text);
  }
  return code == MPI_SUCCESS;
}

void call(int code) {
  if (!survives(code)) throw Failed{};
}

// The objects of one generation of survivors, and the operations on them. All ranks draw the same numbers.
class Traffic {
 public:
  Traffic(MPI_Comm comm, const char* path, unsigned seed) : comm_(comm), random_(seed), path_(path) {
    MPI_Comm_rank(comm, &rank_);
    MPI_Comm_size(comm, &size_);
  }
  Traffic(const Traffic&) = delete;
  Traffic& operator=(const Traffic&) = delete;
  ~Traffic() {
    if (win_ != MPI_WIN_NULL) survives(MPI_Win_free(&win_));
    if (file_ != MPI_FILE_NULL) survives(MPI_File_close(&file_));
  }

  void open() {
    memory_.resize(static_cast<std::size_t>(size_) * slot);
    const auto bytes = static_cast<MPI_Aint>(memory_.size() * sizeof(long));
    window_memory_ = memory_.data();
    call(random_() % 2 == 0
             ? MPI_Win_allocate(bytes, sizeof(long), MPI_INFO_NULL, comm_, &window_memory_, &win_)
             : MPI_Win_create(window_memory_, bytes, sizeof(long), MPI_INFO_NULL, comm_, &win_));
    MPI_Win_set_errhandler(win_, MPI_ERRORS_RETURN);
    MPI_Info hints = MPI_INFO_NULL;
    MPI_Info_create(&hints);
    for (const char* key : {"romio_cb_write", "romio_cb_read"}) MPI_Info_set(hints, key, "enable");
    const int code = MPI_File_open(comm_, path_, MPI_MODE_RDWR | MPI_MODE_CREATE, hints, &file_);
    MPI_Info_free(&hints);
    call(code);
  }

  void step() {
    static constexpr std::array operations{&Traffic::shift,     &Traffic::wildcards, &Traffic::allreduce,
                                           &Traffic::allreduce, &Traffic::bcast,     &Traffic::alltoall,
                                           &Traffic::gatherv,   &Traffic::barrier,   &Traffic::constructor,
                                           &Traffic::fence,     &Traffic::locks,     &Traffic::file_access};
    salt_ = static_cast<long>(random_() % 1'000'000);
    count_ = static_cast<int>(1 + random_() % std::array{4, 4, 600, longest}[random_() % 4]);
    root_ = static_cast<int>(random_() % size_);
    blocks_ = random_() % 2 == 0;
    operation_ = random_() % operations.size();
    (this->*operations[operation_])();
  }

 private:
  Longs from(int rank, int count) const {
    Longs values(count);
    std::iota(values.begin(), values.end(), salt_ + 7L * rank);
    return values;
  }
  void expect(bool holds) const {
    if (!holds)
      give_up("a wrong value in operation " + std::to_string(operation_) + " of " + std::to_string(count_));
  }
  int wait(int code) { return code != MPI_SUCCESS ? code : MPI_Wait(&request_, MPI_STATUS_IGNORE); }
  int next() const { return (rank_ + 1) % size_; }
  int previous() const { return (rank_ + size_ - 1) % size_; }

  void shift() {
    Longs got(count_);
    call(MPI_Sendrecv(from(rank_, count_).data(), count_, MPI_LONG, next(), 0, got.data(), count_, MPI_LONG,
                      previous(), 0, comm_, MPI_STATUS_IGNORE));
    expect(got == from(previous(), count_));
  }
  void wildcards() {
    const int tag = static_cast<int>(1 + salt_);
    if (rank_ != root_)
      return call(MPI_Ssend(from(rank_, count_).data(), count_, MPI_LONG, root_, tag, comm_));
    Longs got(count_);
    MPI_Status status;
    for (int heard = 1; heard < size_; ++heard) {
      call(MPI_Recv(got.data(), count_, MPI_LONG, MPI_ANY_SOURCE, tag, comm_, &status));
      expect(got == from(status.MPI_SOURCE, count_));
    }
  }
  void allreduce() {
    Longs sums = from(rank_, count_);
    call(blocks_
             ? MPI_Allreduce(MPI_IN_PLACE, sums.data(), count_, MPI_LONG, MPI_SUM, comm_)
             : wait(MPI_Iallreduce(MPI_IN_PLACE, sums.data(), count_, MPI_LONG, MPI_SUM, comm_, &request_)));
    for (int i = 0; i < count_; ++i) expect(sums[i] == size_ * (salt_ + i) + 7L * size_ * (size_ - 1) / 2);
  }
  void bcast() {
    Longs data = from(rank_, count_);
    call(blocks_ ? MPI_Bcast(data.data(), count_, MPI_LONG, root_, comm_)
                 : wait(MPI_Ibcast(data.data(), count_, MPI_LONG, root_, comm_, &request_)));
    expect(data == from(root_, count_));
  }
  void alltoall() {
    const int each = 1 + count_ / size_;
    const Longs out = from(rank_, each * size_);
    Longs in(out.size());
    call(blocks_
             ? MPI_Alltoall(out.data(), each, MPI_LONG, in.data(), each, MPI_LONG, comm_)
             : wait(MPI_Ialltoall(out.data(), each, MPI_LONG, in.data(), each, MPI_LONG, comm_, &request_)));
    for (int i = 0; i < each * size_; ++i) expect(in[i] == salt_ + 7L * (i / each) + rank_ * each + i % each);
  }
  void gatherv() {
    std::vector<int> counts, starts;
    Longs expected;
    for (int rank = 0; rank < size_; ++rank) {
      starts.push_back(static_cast<int>(expected.size()));
      std::ranges::copy(from(rank, counts.emplace_back(count_ / (rank + 1))), std::back_inserter(expected));
    }
    Longs all(expected.size());
    const Longs own = from(rank_, counts[rank_]);
    call(blocks_ ? MPI_Gatherv(own.data(), counts[rank_], MPI_LONG, all.data(), counts.data(), starts.data(),
                               MPI_LONG, root_, comm_)
                 : MPI_Allgatherv(own.data(), counts[rank_], MPI_LONG, all.data(), counts.data(),
                                  starts.data(), MPI_LONG, comm_));
    expect(all == expected || (blocks_ && rank_ != root_));
  }
  void barrier() { call(blocks_ ? MPI_Barrier(comm_) : wait(MPI_Ibarrier(comm_, &request_))); }
  void constructor() {
    MPI_Comm made = MPI_COMM_NULL;
    call(blocks_ ? MPI_Comm_split(comm_, rank_ % 2, -rank_, &made) : MPI_Comm_dup(comm_, &made));
    int size = 0;
    MPI_Comm_size(made, &size);
    MPI_Comm_free(&made);
    expect(size == (blocks_ ? (size_ + 1 - rank_ % 2) / 2 : size_));
  }
  void fence() {
    const int count = std::min(count_, slot);
    given_ = from(rank_, count);
    call(MPI_Win_fence(0, win_));
    call(MPI_Put(given_.data(), count, MPI_LONG, next(), MPI_Aint{slot} * rank_, count, MPI_LONG, win_));
    call(MPI_Win_fence(MPI_MODE_NOSUCCEED, win_));
    expect(std::ranges::equal(from(previous(), count),
                              std::span(window_memory_ + MPI_Aint{slot} * previous(), count)));
    call(MPI_Barrier(comm_));
  }
  // As doubles, the values take the accumulate lock.
  void locks() {
    const int count = std::min(count_, slot);
    MPI_Datatype type = blocks_ ? MPI_LONG : MPI_DOUBLE;
    given_ = from(rank_, count);
    fetched_.assign(count, 0);
    call(MPI_Win_lock(salt_ % 2 == 0 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, root_, 0, win_));
    const MPI_Aint at = MPI_Aint{slot} * rank_;
    const bool is_issued =
        survives(MPI_Accumulate(given_.data(), count, type, root_, at, count, type, MPI_REPLACE, win_)) &&
        survives(MPI_Get_accumulate(nullptr, 0, type, fetched_.data(), count, type, root_, at, count, type,
                                    MPI_NO_OP, win_));
    call(MPI_Win_unlock(root_, win_));
    if (!is_issued) throw Failed{};
    expect(fetched_ == given_);
  }
  void file_access() {
    const int count = std::min(count_, slot);
    const Longs given = from(rank_, count);
    Longs found(count);
    const MPI_Offset at = 8L * count * rank_;
    call(blocks_ ? MPI_File_write_at_all(file_, at, given.data(), count, MPI_LONG, MPI_STATUS_IGNORE)
                 : wait(MPI_File_iwrite_at_all(file_, at, given.data(), count, MPI_LONG, &request_)));
    call(MPI_File_read_at_all(file_, at, found.data(), count, MPI_LONG, MPI_STATUS_IGNORE));
    expect(found == given);
    call(MPI_File_read_shared(file_, found.data(), 1, MPI_LONG, MPI_STATUS_IGNORE));
  }

  MPI_Comm comm_;
  std::mt19937 random_;
  const char* path_;
  int rank_ = 0, size_ = 0, count_ = 0, root_ = 0;
  long salt_ = 0;
  bool blocks_ = false;
  std::size_t operation_ = 0;
  MPI_Request request_ = MPI_REQUEST_NULL;
  MPI_Win win_ = MPI_WIN_NULL;
  MPI_File file_ = MPI_FILE_NULL;
  Longs memory_, given_, fetched_;  // The last two outlast an epoch that has failed.
  long* window_memory_ = nullptr;
};

void die_after(long microseconds) {
  sigevent event{.sigev_signo = SIGKILL, .sigev_notify = SIGEV_SIGNAL};
  timer_t timer{};
  const itimerspec when{.it_value = {microseconds / 1'000'000, microseconds % 1'000'000 * 1000 + 1}};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 || timer_settime(timer, 0, &when, nullptr) != 0)
    give_up("no timer");
}

// Later victims die with the first, during the recovery from it, or afterwards. Returns how many are to
// survive.
int plan_deaths(std::mt19937& random, int rank, int size) {
  const char* slowdown = std::getenv("TEST_SLOWDOWN");
  const long scale = slowdown != nullptr ? std::stol(slowdown) : 1;
  std::vector<int> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin() + static_cast<int>(random() % 2), order.end(), random);
  const int victims = 1 + static_cast<int>(random() % std::min(3, size - 2));
  long time = static_cast<long>(random() % 60'000) * scale;
  for (int victim = 0; victim < victims; ++victim) {
    if (order[victim] == rank) die_after(time);
    const unsigned kind = random() % 3;
    time += static_cast<long>(kind == 0   ? random() % 200
                              : kind == 1 ? 29'000 + random() % 6000
                                          : random() % 80'000 * scale);
  }
  return size - victims;
}

// Returns true once all have made a whole series of steps with no error.
bool run_generation(MPI_Comm comm, const char* path, unsigned seed, bool is_last) {
  Traffic traffic(comm, path, seed);
  int is_well = 1;
  try {
    traffic.open();
    for (int step = 0; !is_last || step < 40; ++step) traffic.step();
  } catch (const Failed&) {
    is_well = 0;
    MPIX_Comm_revoke(comm);
  }
  return survives(MPIX_Comm_agree(comm, &is_well)) && is_well != 0;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  int rank = 0, size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  // A UCX that is built with assertions fails one if a peer dies while the two are connecting.
  for (int step = 1; std::getenv("TEST_CONNECT_FIRST") != nullptr && step < size; ++step) {
    MPI_Sendrecv(nullptr, 0, MPI_BYTE, (rank + step) % size, 0, nullptr, 0, MPI_BYTE,
                 (rank + size - step) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  std::mt19937 random(std::stoul(argv[1]));
  const int survivors = plan_deaths(random, rank, size);
  MPI_Comm comm = MPI_COMM_WORLD;
  for (bool is_done = false; !is_done;) {
    MPI_Comm smaller = MPI_COMM_NULL;
    if (MPIX_Comm_shrink(comm, &smaller) != MPI_SUCCESS) give_up("the shrink has failed");
    if (comm != MPI_COMM_WORLD) MPI_Comm_free(&comm);
    MPI_Comm_size(comm = smaller, &size);
    is_done = run_generation(comm, argv[2], random(), size == survivors);
    if (size < survivors || (size == survivors && !is_done)) give_up("a failure that was not planned");
  }
  MPI_Comm_rank(comm, &rank);
  if (rank == 0) std::puts("survived");
  return MPI_Finalize();
}
