"""The library under mpiexec and alone, and verbena-info."""

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

TRAFFIC = BUILD / "tests/tools/traffic"
INFO = BUILD / "bin/verbena-info"


class Start(CommandTest):
    def test_singleton(self) -> None:
        self.assertRegex(self.output(TRAFFIC), r"\A0 \S+ none\n\Z")

    def test_several_programs_form_one_job(self) -> None:
        lines = self.output(MPIEXEC, "-n", 2, TRAFFIC, ":", "-n", 3, TRAFFIC).splitlines()
        self.assertCountEqual([line.split()[::2] for line in lines],
                              [[str(rank), "shm" if rank < 4 else "none"] for rank in range(5)])

    def test_abort(self) -> None:
        self.assertIn("rank 1 aborted", self.complaint(MPIEXEC, "-n", 3, TRAFFIC, "abort", status=42))

    def test_missing_finalize(self) -> None:
        self.assertRegex(self.complaint(MPIEXEC, "-n", 3, TRAFFIC, "exit"), "rank 1.*MPI_Finalize")


class Info(CommandTest):
    def test_shows_the_environment(self) -> None:
        report = self.output(INFO, env=environment(VERBENA_OVERSUBSCRIBED=" ON "))
        self.assertRegex(report, r"\AVerbena \d")
        self.assertRegex(report, r"RDMA devices\n  \S")
        self.assertIn("VERBENA_OVERSUBSCRIBED=on\n", report)

    def test_names_bad_input(self) -> None:
        self.assertIn("VERBENA_OVERSUBSCRIBED", self.complaint(INFO, env=environment(VERBENA_OVERSUBSCRIBED="?")))
        self.assertIn("VERBENA_DEVISE", self.complaint(INFO, status=0, env=environment(VERBENA_DEVISE="x")))
        self.assertIn("--all", self.complaint(INFO, "--all"))

    def test_the_manual_is_current(self) -> None:
        self.assertEqual((SOURCE / "docs/settings.md").read_text(), self.output(INFO, "--markdown"),
                         "run: verbena-info --markdown >docs/settings.md")
