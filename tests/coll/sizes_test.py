"""Sizes so far apart that the ranks choose different algorithms."""

from commands import BUILD, MPIEXEC, CommandTest, environment

SIZES = BUILD / "tests/coll/sizes"


class Sizes(CommandTest):
    def test_the_job_ends_with_both_sizes(self) -> None:
        variables = environment(VERBENA_NETMOD="shm", VERBENA_COLL_ALLREDUCE="linear:16,rabenseifner")
        self.assertRegex(self.complaint(MPIEXEC, "-n", 3, SIZES, 1, 5000, 0, env=variables, timeout=60),
                         "MPI_Allreduce: MPI_ERR_TRUNCATE: a collective cannot finish.* "
                         "passed (4 bytes.* 20000|20000 bytes.* 4);")

    def test_a_wait_in_shared_memory_is_found_too(self) -> None:
        variables = environment(VERBENA_NETMOD="shm", VERBENA_COLL_ALLREDUCE="linear:16,hierarchical",
                                VERBENA_COLL_SHARED_AFTER="0", VERBENA_NODE_SPLIT="0,0,1")
        self.assertIn("MPI_Allreduce: MPI_ERR_TRUNCATE",
                      self.complaint(MPIEXEC, "-n", 3, SIZES, 5000, 1, 0, env=variables))

    def test_a_rank_that_is_only_late_ends_nothing(self) -> None:
        self.run_command(MPIEXEC, "-n", 3, SIZES, 5000, 5000, 4, env=environment(VERBENA_NETMOD="shm"))
