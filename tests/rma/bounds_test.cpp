// What a rank knows of the others' parts of a window, and what it keeps for them.
#include "rma/window.hpp"
#include "windows.hpp"

namespace {

vb::rma::Targets& all_targets(MPI_Win win) {
  return vb::find<vb::rma::Window>(reinterpret_cast<std::uintptr_t>(win))->targets;
}

TEST(Bounds, EachRankHasItsOwnSizeAndUnit) {
  const auto unit_of = [](int rank) { return rank + 1; };
  const auto units_of = [](int rank) { return size_of() + rank; };
  char* memory = nullptr;
  MPI_Win win = MPI_WIN_NULL;
  OK(MPI_Win_allocate(MPI_Aint{units_of(rank_in())} * unit_of(rank_in()), unit_of(rank_in()), MPI_INFO_NULL,
                      MPI_COMM_WORLD, &memory, &win));
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  const auto mark = static_cast<char>(rank_in() + 1);
  OK(MPI_Win_fence(0, win));
  for (int rank = 0; rank < size_of(); ++rank) {
    EXPECT_TRUE(
        has_class(MPI_Put(&mark, 1, MPI_CHAR, rank, units_of(rank), 1, MPI_CHAR, win), MPI_ERR_RMA_RANGE));
    OK(MPI_Put(&mark, 1, MPI_CHAR, rank, units_of(rank) - 1 - rank_in(), 1, MPI_CHAR, win));
  }
  OK(MPI_Win_fence(0, win));
  meet_service_thread();
  for (int origin = 0; origin < size_of(); ++origin)
    EXPECT_EQ(memory[MPI_Aint{units_of(rank_in()) - 1 - origin} * unit_of(rank_in())], origin + 1);
  OK(MPI_Win_free(&win));
}

TEST(Bounds, SynchronisingMakesNoTargetForAnotherRank) {
  const TestWindow win(Flavor::allocated, 8);
  OK(MPI_Win_fence(0, win));
  OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
  OK(MPI_Win_lock_all(0, win));
  OK(MPI_Win_flush_all(win));
  OK(MPI_Win_flush(next_rank(), win));
  OK(MPI_Win_unlock_all(win));
  for (int rank = 0; rank < size_of(); ++rank)
    EXPECT_EQ(all_targets(win).find(rank) != nullptr, rank == rank_in()) << rank;
}

}  // namespace
