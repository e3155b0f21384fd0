// What every multi-rank test needs.
#pragma once

#include <gtest/gtest.h>
#include <mpi-ext.h>
#include <mpi.h>

#include <string>

#include "base/counter.hpp"

inline int rank_in(MPI_Comm comm = MPI_COMM_WORLD) {
  int rank = -1;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

inline int size_of(MPI_Comm comm = MPI_COMM_WORLD) {
  int size = -1;
  MPI_Comm_size(comm, &size);
  return size;
}

inline bool on_one_node() {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  const bool all = size_of(node) == size_of();
  MPI_Comm_free(&node);
  return all;
}

inline int class_of(int code) {
  int error_class = -1;
  MPI_Error_class(code, &error_class);
  return error_class;
}

inline std::string message_of(int code) {
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  text.resize(length);
  return text;
}

inline testing::AssertionResult has_class(int code, int error_class) {
  if (class_of(code) == error_class) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "rank " << rank_in() << " got: " << message_of(code);
}

#define OK(call) ASSERT_TRUE(has_class(call, MPI_SUCCESS))
#define FAILS_WITH(error_class, call) EXPECT_TRUE(has_class(call, error_class))

// How far one of the library's counters has moved since this was made.
class Tally {
 public:
  explicit Tally(std::string_view name) : counter_(vb::Counter::named(name)), start_(counter_.get()) {}
  std::uint64_t operator()() const { return counter_.get() - start_; }

 private:
  const vb::Counter& counter_;
  std::uint64_t start_;
};
