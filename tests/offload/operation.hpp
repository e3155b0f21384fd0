// One call of an offloaded collective, with its buffers, in any form.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include "support/mpi_test.hpp"

enum class Which { barrier, bcast, reduce, allreduce, allgather, alltoall };
inline constexpr std::array all_six{Which::barrier,   Which::bcast,     Which::reduce,
                                    Which::allreduce, Which::allgather, Which::alltoall};
enum class Way { blocking, nonblocking, persistent };

struct Shape {
  Which which;
  int count = 1;  // Doubles in a block.
  bool in_place = false;
  bool gaps = false;  // After each double: on all ranks in a reduction, otherwise on the odd ones.
  int root = 0;
  MPI_Comm comm = MPI_COMM_WORLD;
};

class Operation : public Shape {
 public:
  explicit Operation(const Shape& shape, int seed = 0) : Shape(shape) {
    const bool reduces = which == Which::reduce || which == Which::allreduce;
    gaps &= reduces || rank_in(comm) % 2 == 1;
    in_place &= which != Which::reduce || rank_in(comm) == root;
    const std::size_t block = std::size_t{gaps ? 2U : 1U} * (which == Which::barrier ? 0 : count);
    send.resize(block * (which == Which::alltoall ? size_of(comm) : 1));
    receive.resize(block * (which == Which::alltoall || which == Which::allgather ? size_of(comm) : 1));
    fill(seed);
  }

  // Sums of these round differently in different orders.
  void fill(int seed) {
    std::uint32_t state = 1 + 1000 * seed + rank_in(comm);
    for (std::vector<double>* buffer : {&send, &receive}) {
      for (double *item = buffer->data(), *end = item + buffer->size(); item != end; ++item)
        *item = (state = state * 1664525 + 1013904223) * 0.001;
    }
  }

  // A derived datatype is freed before the call finishes.
  void call(Way way) {
    MPI_Datatype type = MPI_DOUBLE;
    if (gaps) {
      OK(MPI_Type_create_resized(MPI_DOUBLE, 0, 2 * sizeof(double), &type));
      OK(MPI_Type_commit(&type));
    }
    OK(dispatch(way, type));
    if (gaps) {
      OK(MPI_Type_free(&type));
    }
  }

  // Against the blocking call on the same input.
  void expect_result(int seed = 0) const {
    Operation blocking(*this, seed);
    blocking.call(Way::blocking);
    EXPECT_TRUE(receive.empty() ||
                std::memcmp(receive.data(), blocking.receive.data(), receive.size() * sizeof(double)) == 0)
        << "rank " << rank_in() << ": collective " << int(which) << ", count " << count << ", in place "
        << in_place << ", gaps " << gaps << ", root " << root << ", seed " << seed;
  }

  std::vector<double> send, receive;
  MPI_Request request = MPI_REQUEST_NULL;

 private:
  int dispatch(Way way, MPI_Datatype type) {
    const auto one_of = [&](auto blocking, auto nonblocking, auto persistent, auto... arguments) {
      if (way == Way::blocking) return blocking(arguments..., comm);
      return way == Way::nonblocking ? nonblocking(arguments..., comm, &request)
                                     : persistent(arguments..., comm, MPI_INFO_NULL, &request);
    };
    const void* in = in_place ? MPI_IN_PLACE : send.data();
    void* out = receive.data();
    switch (which) {
      case Which::barrier:
        return one_of(MPI_Barrier, MPI_Ibarrier, MPI_Barrier_init);
      case Which::bcast:
        return one_of(MPI_Bcast, MPI_Ibcast, MPI_Bcast_init, out, count, type, root);
      case Which::reduce:
        return one_of(MPI_Reduce, MPI_Ireduce, MPI_Reduce_init, in, out, count, type, MPI_SUM, root);
      case Which::allreduce:
        return one_of(MPI_Allreduce, MPI_Iallreduce, MPI_Allreduce_init, in, out, count, type, MPI_SUM);
      case Which::allgather:
        return one_of(MPI_Allgather, MPI_Iallgather, MPI_Allgather_init, in, count, type, out, count, type);
      default:
        return one_of(MPI_Alltoall, MPI_Ialltoall, MPI_Alltoall_init, in, count, type, out, count, type);
    }
  }
};

// Stays outside MPI until the tally has reached `count`; false if it never does.
inline bool sleep_until(const Tally& tally, std::uint64_t count) {
  for (int naps = 0; tally() < count && naps < 12'000; ++naps)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  return tally() == count;
}

inline std::uint64_t total(std::uint64_t mine) {
  MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  return mine;
}
