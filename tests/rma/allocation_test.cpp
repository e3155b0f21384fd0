// Memory that the library allocates: its alignment, and its limits.
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <fstream>

#include "windows.hpp"

namespace {

constexpr const char* alignment_key = "mpi_minimum_memory_alignment";
constexpr MPI_Aint mebibyte = 1 << 20;

MPI_Aint offset_in(const void* address, MPI_Aint alignment) {
  return reinterpret_cast<MPI_Aint>(address) % alignment;
}

MPI_Comm own_node() {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  return node;
}

TEST(Allocation, EachRankGetsTheAlignmentThatItAsksFor) {
  for (const MPI_Aint least : {MPI_Aint{8192}, 2 * mebibyte, 64 * mebibyte}) {
    const MPI_Aint alignment = least << rank_in() % 2;
    const Hint info(alignment_key, std::to_string(alignment));
    int* base = nullptr;
    OK(MPI_Alloc_mem(100, info, &base));
    EXPECT_EQ(offset_in(base, alignment), 0);
    OK(MPI_Free_mem(base));

    MPI_Win win = MPI_WIN_NULL;
    OK(MPI_Win_allocate(100, 4, info, MPI_COMM_WORLD, &base, &win));
    EXPECT_EQ(offset_in(base, alignment), 0);
    const int me = rank_in();
    OK(MPI_Win_fence(0, win));
    OK(MPI_Put(&me, 1, MPI_INT, next_rank(), 24, 1, MPI_INT, win));
    OK(MPI_Win_fence(0, win));
    meet_service_thread();
    EXPECT_EQ(base[24], previous_rank());
    OK(MPI_Win_free(&win));
  }
}

TEST(Allocation, SharedMemoryIsAlignedAtItsStartOrAtEachPart) {
  MPI_Comm node = own_node();
  for (const bool apart : {false, true}) {
    const Hint info(alignment_key, " 4M\r\n");
    MPI_Info_set(info, "alloc_shared_noncontig", apart ? "true" : "false");
    char* base = nullptr;
    MPI_Win win = MPI_WIN_NULL;
    OK(MPI_Win_allocate_shared(100, 1, info, node, &base, &win));
    for (int rank = 0; rank < size_of(node); ++rank) {
      MPI_Aint size = 0;
      int unit = 0;
      OK(MPI_Win_shared_query(win, rank, &size, &unit, &base));
      EXPECT_EQ(offset_in(base, 4 * mebibyte), apart ? 0 : 100 * rank);
    }
    OK(MPI_Win_free(&win));
  }
  MPI_Comm_free(&node);
}

TEST(Allocation, AnAlignmentBeyondAllAddressesIsRefusedEverywhere) {
  const Hint info(alignment_key, std::to_string(rank_in() == 0 ? MPI_Aint{1} << 62 : 8));
  void* base = nullptr;
  MPI_Win win = MPI_WIN_NULL;
  FAILS_WITH(MPI_ERR_NO_MEM, MPI_Win_allocate(8, 1, info, MPI_COMM_WORLD, &base, &win));
}

TEST(Allocation, MoreThanTheLimitOnFilesIsRefusedEverywhere) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit low{64 * mebibyte, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &low), 0);
  void* base = nullptr;
  MPI_Win win = MPI_WIN_NULL;
  FAILS_WITH(MPI_ERR_NO_MEM, MPI_Win_allocate(65 * mebibyte, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
  setrlimit(RLIMIT_FSIZE, &before);
}

// `limit` holds for the ranks of a node together.
void expect_refusals_beyond(MPI_Aint limit, const char* word) {
  MPI_Comm node = own_node();
  const MPI_Aint share = limit / size_of(node) + mebibyte;
  void* base = nullptr;
  MPI_Win win = MPI_WIN_NULL;
  const int code = MPI_Alloc_mem(limit, MPI_INFO_NULL, &base);
  FAILS_WITH(MPI_ERR_NO_MEM, code);
  EXPECT_NE(message_of(code).find(word), std::string::npos) << message_of(code);
  FAILS_WITH(MPI_ERR_NO_MEM, MPI_Win_allocate(rank_in() == size_of() - 1 ? limit : 8, 1, MPI_INFO_NULL,
                                              MPI_COMM_WORLD, &base, &win));
  FAILS_WITH(MPI_ERR_NO_MEM, MPI_Win_allocate(share, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
  FAILS_WITH(MPI_ERR_NO_MEM, MPI_Win_allocate_shared(share, 1, MPI_INFO_NULL, node, &base, &win));
  OK(MPI_Win_allocate(8 * mebibyte, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
  OK(MPI_Win_free(&win));
  MPI_Comm_free(&node);
}

TEST(Allocation, MoreThanTheNodeHasIsRefusedEverywhere) {
  struct sysinfo machine {};
  sysinfo(&machine);
  expect_refusals_beyond(static_cast<MPI_Aint>((machine.totalram + machine.totalswap) * machine.mem_unit),
                         "node");
}

// For the lab, where the test may make a cgroup. As under Slurm, the limit is on the parent of the ranks'
// own.
TEST(Cgroup, MoreThanItsLimitIsRefusedEverywhere) {
  const std::string root = "/sys/fs/cgroup", job = root + "/job",
                    task = job + "/" + std::to_string(rank_in());
  const auto write = [](const std::string& path, const char* text) {
    ASSERT_TRUE(std::ofstream(path) << text << std::flush) << path;
  };
  if (rank_in() == 0) {
    mount("none", root.c_str(), "cgroup2", 0, nullptr);
    write(root + "/cgroup.subtree_control", "+memory");
    mkdir(job.c_str(), 0755);
    write(job + "/memory.max", "256M");
  }
  MPI_Barrier(MPI_COMM_WORLD);
  mkdir(task.c_str(), 0755);
  write(task + "/cgroup.procs", "0");
  MPI_Barrier(MPI_COMM_WORLD);
  expect_refusals_beyond(257 * mebibyte, "cgroup");
  write(root + "/cgroup.procs", "0");
}

}  // namespace
