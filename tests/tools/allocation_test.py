"""mpiexec in Slurm's allocations, inside scripts/minislurm with three nodes. The ranks are mostly shell scripts."""

import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import BUILD, MPIEXEC, CommandTest, environment

FATES, FAMILY, PRINTER = (BUILD / "tests/tools" / name for name in ("fates", "family", "printer"))
WHERE = ("sh", "-c", 'echo $PMI_RANK $(uname -n)')
# Prints each signal that it gets, until the file "end" exists. Real-time signals are queued, so none hides another.
LISTENER = """
import os, signal
wanted = {signal.SIGUSR1, signal.SIGTERM, signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("up")
while not os.path.exists("end"):
    if got := signal.sigtimedwait(wanted, 0.05):
        print(signal.Signals(got.si_signo).name)
"""


def salloc(options: str) -> list[str]:
    return ["salloc", "-Q", *options.split()]


class AllocationTest(CommandTest):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def hosts(self, allocation: str, *words: object) -> str:
        """The node of each rank. An @ stands for the program."""
        words = [piece for word in words for piece in (WHERE if word == "@" else [word])]
        done = self.run_command(*salloc(allocation), MPIEXEC, *words)
        self.assertEqual(done.stderr, "")
        return "".join(line[-1] for line in sorted(done.stdout.splitlines(), key=lambda line: int(line.split()[0])))

    def submit(self, options: str, *command: object) -> str:
        job = self.output("sbatch", "--parsable", "-o", "log", "--open-mode=append", *options.split(), "--wrap",
                          "exec " + shlex.join(map(str, command)), cwd=self.folder).strip()
        self.addCleanup(self.run_command, "scancel", "--quiet", job)
        (self.folder / "log").touch()
        return job

    def await_lines(self, line: str, count: int) -> None:
        deadline = time.monotonic() + 100
        while (lines := (self.folder / "log").read_text().splitlines()).count(line) < count:
            self.assertLess(time.monotonic(), deadline, lines)
            time.sleep(0.1)
        self.assertEqual(lines.count(line), count, lines)

    def expect_each_signal_once(self, allocation: str) -> None:
        job = self.submit(allocation, MPIEXEC, sys.executable, "-Sc", LISTENER)
        self.await_lines("up", 3)
        # With no flag, scancel signals the steps, as sbatch --signal does; with --batch, it signals mpiexec.
        for count, flags in (3, []), (6, ["--batch"]):
            for number in signal.SIGUSR1, signal.SIGRTMIN:
                self.run_command("scancel", *flags, f"--signal={number.value}", job)
                self.await_lines(number.name, count)
        self.run_command("scancel", "--batch", "--signal=TERM", job)
        self.await_lines("SIGTERM", 3)
        (self.folder / "end").touch()
        for name in "SIGUSR1", "SIGRTMIN":
            self.await_lines(name, 6)

    def expect_time_limit(self, allocation: str) -> None:
        done = self.run_command(*salloc(allocation), MPIEXEC, "sh", "-c", "trap '' TERM; sleep 100", status=124,
                                env=environment(MPIEXEC_TIMEOUT="1"), timeout=60)
        self.assertRegex(done.stderr, r"\Ampiexec: .*MPIEXEC_TIMEOUT")
        self.assertIn('"soon"', self.complaint(*salloc(allocation), MPIEXEC, "true", status=2,
                                               env=environment(MPIEXEC_TIMEOUT="soon")))

    def expect_options(self, allocation: str) -> None:
        (show := self.folder / "show").write_text('echo "$A|$B|$PWD|$1|${MPIEXEC_OPTIONS_0-}"\n'
                                                  'grep -sa "hid[d]en" /proc/[0-9]*/cmdline; true')
        lines = [f'-x A=1 -x "B=hidden \\" value" -wdir /usr sh {show} :x',
                 f'-x A=2 -env B {"x" * 110000} sh -c "echo $A ${{#B}}"']
        self.assertCountEqual(
            self.output(*salloc(allocation), MPIEXEC, "-configfile", "/dev/stdin", input="\n".join(lines)).splitlines(),
            ['1|hidden " value|/usr|:x|', "2 110000"])
        self.assertIn("-wdir", self.complaint(*salloc(allocation), MPIEXEC, "-wdir", "/none", "true"))


class OneNode(AllocationTest):
    def test_the_allocation_gives_the_node_and_the_count(self) -> None:
        for allocation, options, hosts in [("-N1 -wn2", "", "2"), ("-n4 -wn2", "", "2222"), ("-n2 -c3", "", "11"),
                                           ("-N1 --ntasks-per-node=3", "", "111"), ("-n2", "-n 5", "11111"),
                                           ("-n4", "-ppn 2", "11"), ("-n4", "-host N1:3", "111"),
                                           ("-n4", "-soft 1:9:2", "111")]:
            self.assertEqual(self.hosts(allocation, *options.split(), "@"), hosts, (allocation, options))
        self.assertIn("allocation is n1", self.complaint(*salloc("-n2"), MPIEXEC, "-host", "n2", "true"))

    def test_ranks_see_the_allocations_variables(self) -> None:
        script = "echo $SLURM_NTASKS $SLURM_CPUS_PER_TASK $SLURM_CPUS_ON_NODE"
        self.assertEqual(self.output(*salloc("-n2 -c3"), MPIEXEC, "sh", "-c", script), "2 3 6\n" * 2)

    def test_statuses_programs_and_spawning_are_as_outside_slurm(self) -> None:
        mpiexec = (*salloc("-n3"), MPIEXEC)
        for fate, status in ("abort", 42), ("kill", 137), ("exit", 1):
            done = self.run_command(*mpiexec, PRINTER, fate, status=status)
            self.assertIn("out 3\n", done.stdout)
            self.assertRegex(done.stderr, r"\A(err\n)?.*rank 2")
        self.run_command(*mpiexec, "./none", status=127)
        lines = sorted(self.output(*mpiexec, FATES, ":", "-n", 2, FATES).splitlines())
        self.assertEqual([line.split()[2] for line in lines], ["0", "1", "1"])
        self.assertEqual(self.output(*mpiexec, FAMILY, "a b"), "3 children\n")

    def test_binary_input_and_output(self) -> None:
        data = random.Random(1).randbytes(1_000_001)
        done = subprocess.run([*salloc("-n2"), MPIEXEC, "cat"], input=data, capture_output=True, timeout=120)
        self.assertTrue(done.stdout == data, done.stderr)

    def test_two_jobs_at_once(self) -> None:
        meet = '"$0" sh -c "touch $1; until [ -e $2 ]; do sleep 0.1; done"'
        self.run_command(*salloc("-n1"), "sh", "-c", f"f() {{ {meet}; }}; f a b & f b a", MPIEXEC, cwd=self.folder)

    def test_a_batch_job_with_no_srun_in_its_path(self) -> None:
        self.submit("-n3", "env", "PATH=/none", MPIEXEC, shutil.which("echo"), "here")
        self.await_lines("here", 3)

    def test_signals(self) -> None:
        self.expect_each_signal_once("-n3")

    def test_time_limit(self) -> None:
        self.expect_time_limit("-n2")

    def test_options(self) -> None:
        self.expect_options("-n2")


class SeveralNodes(AllocationTest):
    def test_placement(self) -> None:
        (file := self.folder / "hosts").write_bytes(b"\xef\xbb\xbf# Two.\r\n\r\nN3 slots = 2 # No.\r\nn1.example\r\n")
        for options, hosts in [("@", "111122223333"), ("-n 2 @", "12"), ("-n 7 @", "1112233"), ("-ppn 1 @", "123"),
                               ("-ppn 3 -n 7 @", "1112223"), ("-n 3 -ppn 2 @", "112"), ("-host n2 @", "2222"),
                               ("-host n[2-3] -n 5 @", "22233"), ("-host n3,n1 -ppn 2 @", "3311"),
                               ("-host n1:1,n3:3 @", "1333"), ("-host n1:2,n2 -n 5 @", "11211"),
                               ("-host n3 -n 1 @ : -host n1:2 @ : @", "3113"), (f"-hostfile {file} @", "331"),
                               ("-host n2 -n 5 --oversubscribe @", "22222"),
                               ("-ppn 5 -n 7 --oversubscribe @", "1111122")]:
            self.assertEqual(self.hosts("-N3 --ntasks-per-node=4", *options.split()), hosts, options)

    def test_what_does_not_fit_is_refused(self) -> None:
        for options, cause in [("-host n3", "n[1-2]"), ("-ppn 1 -n 3", "do not fit"), ("-n 9", "--oversubscribe"),
                               ("-host n2 -n 5", "--oversubscribe")]:
            self.assertIn(cause, self.complaint(*salloc("-N2 --ntasks-per-node=4"), MPIEXEC, *options.split(), "true"))

    def test_ranks_find_their_neighbours_in_any_order(self) -> None:
        lines = sorted(self.output(*salloc("-N2 --ntasks-per-node=2"), MPIEXEC, "-host", "n2:2,n1", FATES).splitlines())
        self.assertEqual(lines, ["0 n2 0 shm", "1 n2 0 ucx", "2 n1 0 ucx"])

    def test_cpus_per_task(self) -> None:
        self.assertEqual(self.output(*salloc("-N2 -n2 -c3 --exclusive"), MPIEXEC, "printenv", "SLURM_CPUS_ON_NODE"),
                         "3\n" * 2)

    def test_heterogeneous(self) -> None:
        allocation = "-N1 -n2 : -N2 --ntasks-per-node=2"
        script = 'for options in "" "-n 1 $1 : -n 3" "-ppn 1" "-host n3"; do "$0" $options "$1" | sort; done'
        lines = self.output(*salloc(allocation), "sh", "-c", script, MPIEXEC, FATES).splitlines()
        self.assertEqual(["".join(line.split()[i][-1] for line in lines) for i in range(4)],
                         ["012345" "0123" "012" "01", "112233" "1223" "123" "33", "000000" "0111" "000" "00",
                          "mxmxmx" "xmxx" "xxx" "mm"])
        self.submit(allocation, MPIEXEC, "uname", "-n")
        for node in "n1", "n2", "n3":
            self.await_lines(node, 2)

    def test_signals(self) -> None:
        self.expect_each_signal_once("-N2 -n3")

    def test_time_limit(self) -> None:
        self.expect_time_limit("-N2")

    def test_options(self) -> None:
        self.expect_options("-N2")

    def test_the_first_line_names_the_rank_that_has_failed(self) -> None:
        launchers = [("srun", "--mpi=pmi2"), ("srun", "--mpi=pmix"), (MPIEXEC,)]
        for launcher in launchers * int(os.environ.get("REPEATS", 1)):
            for fate in "kill", "abort":
                done = self.run_command(*salloc("-N2 -n4"), *launcher, PRINTER, fate, status=None)
                self.assertRegex(done.stderr, r"\A(err\n)?Verbena:? rank 3\b", launcher)
                self.assertIn("out 4\n", done.stdout)
