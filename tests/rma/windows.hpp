// Windows of every kind behind one interface, so that a test runs on each of them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "runtime/runtime.hpp"
#include "support/mpi_test.hpp"

enum class Flavor { created, allocated, dynamic, locking };

// This reads the test's environment, since asking the library would let a silent fallback pass.
inline bool over_verbs() { return std::getenv("VERBENA_DEVICE") != nullptr; }
inline bool with_nic_atomics() { return over_verbs() && std::getenv("VERBENA_VERBS_ATOMICS") == nullptr; }
// The lab is far slower than the host.
inline int scaled(int on_host, int in_lab) { return over_verbs() ? in_lab : on_host; }

inline int next_rank() { return (rank_in() + 1) % size_of(); }
inline int previous_rank() { return (rank_in() + size_of() - 1) % size_of(); }

// This thread and the service thread are synchronised through other processes, where ThreadSanitizer cannot
// see it. Taking the service channel's lock shows it that order.
inline void meet_service_thread() { const vb::Guard guard = vb::runtime::service_channel().guard(); }

// Zeroed memory on every rank, addressed in bytes. Errors are returned.
class TestWindow {
 public:
  // The hint `flag`, if there is one, is set to true.
  TestWindow(Flavor flavor, MPI_Aint size, const char* flag = nullptr) : bases_(size_of()) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    if (flag != nullptr) MPI_Info_set(info, flag, "true");
    if (flavor == Flavor::locking) MPI_Info_set(info, "verbena_accumulate_lock", "true");
    if (flavor == Flavor::created || flavor == Flavor::dynamic) {
      own_.resize(size);
      memory_ = own_.data();
    }
    if (flavor == Flavor::created) {
      EXPECT_EQ(MPI_Win_create(memory_, size, 1, info, MPI_COMM_WORLD, &win_), MPI_SUCCESS);
    } else if (flavor == Flavor::dynamic) {
      EXPECT_EQ(MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &win_), MPI_SUCCESS);
      MPI_Win_attach(win_, memory_, size);
      MPI_Allgather(&memory_, 1, MPI_AINT, bases_.data(), 1, MPI_AINT, MPI_COMM_WORLD);
    } else {
      EXPECT_EQ(MPI_Win_allocate(size, 1, info, MPI_COMM_WORLD, &memory_, &win_), MPI_SUCCESS);
    }
    MPI_Info_free(&info);
    MPI_Win_set_errhandler(win_, MPI_ERRORS_RETURN);
#ifdef __SANITIZE_THREAD__
    meet_service_thread();
    MPI_Barrier(MPI_COMM_WORLD);
#endif
  }
  TestWindow(const TestWindow&) = delete;
  TestWindow& operator=(const TestWindow&) = delete;
  ~TestWindow() {
    if (!testing::Test::HasFailure()) {
      EXPECT_TRUE(has_class(MPI_Win_free(&win_), MPI_SUCCESS));
    }
  }

  operator MPI_Win() const { return win_; }  // NOLINT(google-explicit-constructor)
  MPI_Aint at(int rank, MPI_Aint byte = 0) const { return bases_[rank] + byte; }
  template <class T>
  T* memory(MPI_Aint byte = 0) const {
    meet_service_thread();
    return reinterpret_cast<T*>(memory_ + byte);
  }
  template <class T>
  std::vector<T> contents(std::size_t count, MPI_Aint byte = 0) const {
    std::vector<T> items(count);
    std::memcpy(items.data(), memory<char>(byte), count * sizeof(T));
    return items;
  }

 private:
  MPI_Win win_ = MPI_WIN_NULL;
  char* memory_ = nullptr;
  std::vector<char> own_;
  std::vector<MPI_Aint> bases_;
};

// Rank 1 sends nothing while rank 0 works.
template <class Work>
void at_origin(Work work) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == 0) {
    work();
    MPI_Send(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
  } else if (rank_in() == 1) {
    MPI_Recv(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}

// Commits a datatype, and frees it at the end of the scope.
struct Type {
  template <class Constructor, class... Args>
  explicit Type(Constructor construct, Args... args) {
    construct(args..., &type);
    MPI_Type_commit(&type);
  }
  Type(const Type&) = delete;
  Type& operator=(const Type&) = delete;
  ~Type() { MPI_Type_free(&type); }
  operator MPI_Datatype() const { return type; }  // NOLINT(google-explicit-constructor)
  MPI_Datatype type = MPI_DATATYPE_NULL;
};

// An info object with one key.
struct Hint {
  Hint(const char* key, const std::string& value) {
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value.c_str());
  }
  Hint(const Hint&) = delete;
  Hint& operator=(const Hint&) = delete;
  ~Hint() { MPI_Info_free(&info); }
  operator MPI_Info() const { return info; }  // NOLINT(google-explicit-constructor)
  MPI_Info info = MPI_INFO_NULL;
};

inline std::string flavor_name(const testing::TestParamInfo<Flavor>& info) {
  return std::array{"created", "allocated", "dynamic", "locking"}[info.index];
}

#define ON_EVERY_FLAVOR(Suite)                                                                        \
  struct Suite : testing::TestWithParam<Flavor> {};                                                   \
  INSTANTIATE_TEST_SUITE_P(                                                                           \
      , Suite, testing::Values(Flavor::created, Flavor::allocated, Flavor::dynamic, Flavor::locking), \
      flavor_name)
