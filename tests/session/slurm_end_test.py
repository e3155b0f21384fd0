"""How a job ends under Slurm. It runs inside scripts/minislurm with three nodes."""

from commands import BUILD, CommandTest, environment

LIFETIME = BUILD / "tests/session/lifetime_test"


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
