"""Jobs on a kernel that answers as Linux 4.18 does. Verbs needs the lab."""

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

OLD, TRAFFIC = BUILD / "tests/tools/old_kernel", BUILD / "tests/tools/traffic"
INFO = BUILD / "bin/verbena-info"


class Host(CommandTest):
    def test_a_job_on_one_node_loses_nothing_and_says_nothing(self) -> None:
        self.assertRegex(self.output(OLD, INFO), "userfaultfd +no")
        done = self.run_command(OLD, MPIEXEC, "-n", 3, TRAFFIC)
        self.assertEqual((done.stdout.count(" shm\n"), done.stderr), (2, ""))


class Verbs(CommandTest):
    def warnings(self, *wrapper: object, **variables: str) -> list[str]:
        done = self.run_command(*wrapper, MPIEXEC, "-n", 2, SOURCE / "tests/support/two-nodes", TRAFFIC,
                                env=environment(VERBENA_NETMOD="shm,verbs", **variables))
        self.assertIn(" verbs\n", done.stdout)
        return done.stderr.splitlines()

    def test_a_job_says_once_what_is_slower(self) -> None:
        [line] = self.warnings(OLD)
        self.assertRegex(line, "rank 0: warning: long messages between nodes are slower.*Linux 5.13")
        self.assertEqual(self.warnings(OLD, VERBENA_OLD_KERNEL_WARNING="Off"), [])
        self.assertEqual(self.warnings(), [])

    def test_verbena_info_lists_it(self) -> None:
        self.assertRegex(self.output(OLD, INFO).partition("Problems")[2], "long messages between nodes are slower")
