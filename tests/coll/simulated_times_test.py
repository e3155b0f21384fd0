"""bench/simulate. Simulated time is exact, so these are no timed tests."""

import math

from commands import BUILD, SOURCE, CommandTest, environment

SIMULATE = [SOURCE / "bench/simulate", "--build", BUILD]
FAT, TAPERED = SOURCE / "bench/simulation/fat-tree.xml", SOURCE / "bench/simulation/tapered-tree.xml"


class Simulate(CommandTest):
    def times(self, *words: object, **variables: str) -> list[float]:
        output = self.output(*SIMULATE, *words, env=environment(**variables))
        return [float(line.split()[1]) for line in output.splitlines()]

    def test_our_messages_are_charged_as_simgrids_own(self) -> None:
        for name, ours, theirs in [("allreduce", "recursive_doubling", "rdb"), ("bcast", "binomial", "binomial_tree"),
                                   ("reduce", "binomial", "binomial")]:
            cells = [f"{name}:{size}" for size in (8, 4096, 262144)]
            mine = self.times(FAT, 64, 1, *cells, **{f"VERBENA_COLL_{name.upper()}": ours})
            simgrids = self.times(FAT, 64, 1, *cells, "--simgrid", f"{name}:{theirs}")
            self.assertEqual(len(mine), 3)
            for cell, one, other in zip(cells, mine, simgrids):
                self.assertAlmostEqual(one / other, 1, delta=0.05, msg=cell)

    def test_against_the_model_of_open_mpi(self) -> None:
        cells = ["barrier:0", "bcast:8", "bcast:262144", "reduce:8", "reduce:262144", "allreduce:8", "allreduce:16384",
                 "allreduce:262144", "gather:128", "allgather:2048", "alltoall:8", "alltoall:128"]
        for platform, nodes, per_node in (FAT, 12, 6), (FAT, 70, 1), (TAPERED, 24, 3):
            ours = self.times(platform, nodes, per_node, *cells)
            theirs = self.times(platform, nodes, per_node, *cells, "--simgrid", "ompi")
            ratios = [mine / other for mine, other in zip(ours, theirs)]
            self.assertEqual(len(ratios), len(cells))
            self.assertLessEqual(max(ratios), 1.05, ratios)
            self.assertLessEqual(math.prod(ratios) ** (1 / len(ratios)), 0.6, ratios)

    def test_cyclic_placement_costs_no_more(self) -> None:
        cells = ["barrier:0", "bcast:65536", "reduce:8", "allreduce:16384", "allgather:64", "alltoall:8"]
        words = [FAT, 12, 5, *cells]
        for block, cyclic in zip(self.times(*words), self.times(*words, "--cyclic"), strict=True):
            self.assertLessEqual(cyclic, 1.01 * block)

    def test_long_calls_come_near_their_bounds(self) -> None:
        words = [FAT, 20, 1, "bcast:8388608", "reduce:8388608", "allreduce:8388608", "gather:400000",
                 "allgather:400000"]
        for time, bound in zip(self.times(*words), self.times(*words, "--bounds"), strict=True):
            self.assertTrue(bound <= time <= 2.5 * bound, (time, bound))

    def test_mistakes_are_named(self) -> None:
        self.assertIn("is not one of barrier", self.complaint(*SIMULATE, FAT, 2, 1, "broadcast:8"))
        self.assertIn("node0 to node299", self.complaint(*SIMULATE, TAPERED, 300, 1, "bcast:8"))
        self.assertIn("VERBENA_COLL_BCAST", self.complaint(*SIMULATE, FAT, 2, 1, "bcast:8",
                                                           env=environment(VERBENA_COLL_BCAST="best")))
