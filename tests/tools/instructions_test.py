"""The short paths to the adapter stay short. Needs the lab, and a build without assertions."""

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

# The targets in docs/performance.md. A fifth is allowed for other compilers; the general paths are far longer.
TARGETS = {"isend": 150, "put": 100, "fetch-op": 100, "completion": 150}


class Instructions(CommandTest):
    def counts(self, *arguments: str, **variables: str) -> tuple[dict[str, int], list[int]]:
        """Gives the instructions, and how often each path has called the provider."""
        report = self.output(MPIEXEC, "-n", 2, SOURCE / "tests/support/two-nodes", BUILD / "tests/tools/instructions",
                             "librxe", *arguments, env=environment(VERBENA_NETMOD="shm,verbs", **variables))
        print(report)
        lines = [line.split() for line in report.splitlines()]
        return {name: int(count) for name, count, *_ in lines}, [int(line[-5]) for line in lines]

    def test_budgets(self) -> None:
        (single, calls), (multiple, _) = self.counts(), self.counts("threads")
        classic, classic_calls = self.counts(VERBENA_VERBS_EXTENDED="off")
        # A receive is a poll that finds it and one that finds nothing. ibv_wr_* and ibv_cq_ex take four calls for one.
        self.assertEqual((calls, classic_calls), ([4, 4, 4, 5], [1, 1, 1, 2]))
        for name, target in TARGETS.items():
            self.assertTrue(0 < single[name] <= 1.2 * target, single)
            self.assertTrue(0 < classic[name] <= 1.2 * target, classic)
            self.assertTrue(0 < multiple[name] <= single[name] + 30, multiple)
