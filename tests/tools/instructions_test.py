"""The short paths to the adapter stay short. Needs the lab, and a build without assertions."""

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

# The targets in docs/performance.md. A fifth is allowed for other compilers; the general paths are far longer.
TARGETS = {"isend": 150, "put": 100, "fetch-op": 100, "completion": 150}


class Instructions(CommandTest):
    def counts(self, *arguments: str) -> dict[str, int]:
        report = self.output(MPIEXEC, "-n", 2, SOURCE / "tests/support/two-nodes", BUILD / "tests/tools/instructions",
                             "librxe", *arguments, env=environment(VERBENA_NETMOD="shm,verbs"))
        print(report)
        return {name: int(count) for name, count, *_ in map(str.split, report.splitlines())}

    def test_budgets(self) -> None:
        single, multiple = self.counts(), self.counts("threads")
        for name, target in TARGETS.items():
            self.assertTrue(0 < single[name] <= 1.2 * target, single)
            self.assertTrue(0 < multiple[name] <= single[name] + 30, multiple)
