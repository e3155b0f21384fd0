"""How a job ends under Slurm, and what its spawns give away. It runs inside scripts/minislurm with three nodes."""

from commands import BUILD, CommandTest, environment

LIFETIME = BUILD / "tests/lifetime_test"
PROCESSES = BUILD / "tests/processes_test"


class End(CommandTest):
    def test_no_node_passes_the_fence_by_itself(self) -> None:
        for pmi in "pmi2", "pmix":
            self.run_command("srun", f"--mpi={pmi}", "-N3", "-n7", LIFETIME,
                             "--gtest_filter=Departure.TheLaunchersFenceWaitsForEveryRank")

    def test_ranks_wait_longer_than_slurms_fence_would(self) -> None:
        done = self.run_command("srun", "-Q", "--mpi=pmix", "-N3", "-n3", LIFETIME,
                                "--gtest_filter=Departure.OneRankWorksOnInItsSession",
                                env=environment(SLURM_PMIX_TIMEOUT="3"))
        self.assertEqual(done.stderr, "")


class Spawn(CommandTest):
    def test_no_command_line_holds_the_secret(self) -> None:
        self.run_command("salloc", "-Q", "-n2", "srun", "--mpi=pmi2", "-n1", PROCESSES,
                         "--gtest_filter=Strangers.CannotReadASpawnsSecret")
