// Runs every test on every rank. Errors are returned, on both predefined communicators.
// TEST_THREADS=1 in the environment asks for MPI_THREAD_MULTIPLE.
#include <cstdlib>

#include "support/mpi_test.hpp"

namespace {

// The other ranks would wait for ever for one that left a test early.
class AbortOnFailure : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& test) override {
    if (test.result()->Failed()) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Barrier(MPI_COMM_WORLD);
  }
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  int provided = 0;
  MPI_Init_thread(&argc, &argv,
                  std::getenv("TEST_THREADS") != nullptr ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                  &provided);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  testing::UnitTest::GetInstance()->listeners().Append(new AbortOnFailure);
  const int failed = RUN_ALL_TESTS();
  const bool ran_none = testing::UnitTest::GetInstance()->test_to_run_count() == 0;
  MPI_Finalize();
  return ran_none ? 1 : failed;
}
