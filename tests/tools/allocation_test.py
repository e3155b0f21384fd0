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

import mpir
from commands import BUILD, MPIEXEC, CommandTest, environment

FATES, FAMILY, PRINTER = (BUILD / "tests/tools" / name for name in ("fates", "family", "printer"))
LAUNCHERS = [("srun", "--mpi=pmi2"), ("srun", "--mpi=pmix"), (MPIEXEC,)]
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


class AllocationTest(CommandTest):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def salloc(self, options: str) -> list[str]:
        self.await_empty_queue()
        return ["salloc", "-Q", *options.split()]

    def await_empty_queue(self) -> None:
        """Slurm hands out the first nodes only once the last job has left them."""
        deadline = time.monotonic() + 100
        while jobs := self.output("squeue", "--noheader"):
            self.assertLess(time.monotonic(), deadline, jobs)
            time.sleep(0.05)

    def hosts(self, allocation: str, *words: object) -> str:
        """The node of each rank. An @ stands for the program."""
        words = [piece for word in words for piece in (WHERE if word == "@" else [word])]
        done = self.run_command(*self.salloc(allocation), MPIEXEC, *words)
        self.assertEqual(done.stderr, "")
        return "".join(line[-1] for line in sorted(done.stdout.splitlines(), key=lambda line: int(line.split()[0])))

    def submit(self, options: str, *command: object, within: tuple[str, ...] = ()) -> str:
        self.await_empty_queue()
        job = self.output(*within, "sbatch", "--parsable", "-o", "log", "--open-mode=append", *options.split(),
                          "--wrap", "exec " + shlex.join(map(str, command)), cwd=self.folder).strip()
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
        for count, flags in (3, []), (6, ["--batch"]):
            self.run_command("scancel", *flags, "--signal=TERM", job)
            self.await_lines("SIGTERM", count)
        (self.folder / "end").touch()
        self.await_empty_queue()
        for name in "SIGUSR1", "SIGRTMIN", "SIGTERM":
            self.await_lines(name, 6)

    def expect_time_limit(self, allocation: str) -> None:
        done = self.run_command(*self.salloc(allocation), MPIEXEC, "sh", "-c", "trap '' TERM; sleep 100", status=124,
                                env=environment(MPIEXEC_TIMEOUT="1"), timeout=60)
        self.assertRegex(done.stderr, r"\Ampiexec: .*MPIEXEC_TIMEOUT")
        self.assertIn('"soon"', self.complaint(*self.salloc(allocation), MPIEXEC, "true", status=2,
                                               env=environment(MPIEXEC_TIMEOUT="soon")))

    def expect_options(self, allocation: str) -> None:
        (show := self.folder / "show").write_text('echo "$A|$B|$PWD|$1|${MPIEXEC_OPTIONS_0-}"\n'
                                                  'grep -sa "hid[d]en" /proc/[0-9]*/cmdline; true')
        lines = [f'-x A=1 -x "B=hidden \\" value" -wdir /usr sh {show} :x',
                 f'-x A=2 -env B {"x" * 110000} sh -c "echo $A ${{#B}}"']
        output = self.output(*self.salloc(allocation), MPIEXEC, "-configfile", "/dev/stdin", input="\n".join(lines))
        self.assertCountEqual(output.splitlines(), ['1|hidden " value|/usr|:x|', "2 110000"])
        self.assertIn("-wdir", self.complaint(*self.salloc(allocation), MPIEXEC, "-wdir", "/none", "true"))
        self.assertIn("but n1 is", self.complaint(*self.salloc(allocation), MPIEXEC, "-arch", "vax", "true"))

    def expect_shell_of_srun(self, allocation: str, hosts: str) -> None:
        self.await_empty_queue()
        script = '[ $SLURM_PROCID != 0 ] || "$0" uname -n >log'
        with_terminal = "import pty, sys; pty.spawn(sys.argv[1:])"
        self.run_command(sys.executable, "-Sc", with_terminal, "srun", *allocation.split(), "--pty", "sh", "-c", script,
                         MPIEXEC, cwd=self.folder)
        self.assertCountEqual((self.folder / "log").read_text().split(), hosts.split())


class OneNode(AllocationTest):
    def test_the_allocation_gives_the_node_and_the_count(self) -> None:
        for allocation, options, hosts in [("-N1 -wn2", "", "2"), ("-n4 -wn2", "", "2222"), ("-n2 -c3", "", "11"),
                                           ("-N1 --ntasks-per-node=3", "", "111"), ("-n2", "-n 5", "11111"),
                                           ("-n4", "-ppn 2", "11"), ("-n4", "-host N1:3", "111"),
                                           ("-n4", "-soft 1:9:2", "111")]:
            self.assertEqual(self.hosts(allocation, *options.split(), "@"), hosts, (allocation, options))
        self.assertIn("allocation is n1", self.complaint(*self.salloc("-n2"), MPIEXEC, "-host", "n2", "true"))

    def test_ranks_see_the_allocations_variables(self) -> None:
        script = "echo $SLURM_NTASKS $SLURM_CPUS_PER_TASK $SLURM_CPUS_ON_NODE"
        self.assertEqual(self.output(*self.salloc("-n2 -c3"), MPIEXEC, "sh", "-c", script), "2 3 6\n" * 2)

    def test_statuses_programs_and_spawning_are_as_outside_slurm(self) -> None:
        mpiexec = (*self.salloc("-n3"), MPIEXEC)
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
        done = subprocess.run([*self.salloc("-n2"), MPIEXEC, "cat"], input=data, capture_output=True, timeout=120)
        self.assertTrue(done.stdout == data, done.stderr)

    def test_two_jobs_at_once(self) -> None:
        meet = '"$0" sh -c "touch $1; until [ -e $2 ]; do sleep 0.1; done"'
        self.run_command(*self.salloc("-n1"), "sh", "-c", f"f() {{ {meet}; }}; f a b & f b a", MPIEXEC, cwd=self.folder)

    def test_a_batch_job_keeps_statuses_and_programs(self) -> None:
        self.submit("-n3", "sh", "-c", '"$0" "$1" abort; echo status $?; "$0" "$2" : "$2"', MPIEXEC, PRINTER, FATES)
        for line in "out 3", "status 42", "0 n1 0 shm", "1 n1 1 shm":
            self.await_lines(line, 1)

    def test_ranks_inherit_from_the_batch_script(self) -> None:
        cpu = max(os.sched_getaffinity(0))
        script = f"""seq 2 | while read -r turn; do "$0" echo turn $turn; done
                     "$0" -n 1 cat <(echo descriptor)
                     taskset -c {cpu} "$0" grep Cpus_allowed_list /proc/self/status"""
        self.submit("-n2", "bash", "-c", script, MPIEXEC)
        for line, count in ("turn 2", 2), ("descriptor", 1), (f"Cpus_allowed_list:\t{cpu}", 2):
            self.await_lines(line, count)

    def test_a_batch_job_that_was_submitted_from_a_step(self) -> None:
        self.submit("-n3", MPIEXEC, "echo", "here", within=("srun", "-n1"))
        self.await_lines("here", 3)

    def test_the_shell_of_srun(self) -> None:
        self.expect_shell_of_srun("-n2", "n1 n1")

    def test_each_task_of_srun_keeps_to_itself(self) -> None:
        self.assertEqual(self.output("srun", "-n2", MPIEXEC, "echo"), "\n" * 2)

    def test_a_batch_job_in_which_srun_fails(self) -> None:
        (self.folder / "srun").symlink_to("/bin/false")
        self.submit("-n3", "env", f"PATH={self.folder}", MPIEXEC, shutil.which("echo"), "here")
        self.await_lines("here", 3)
        self.assertRegex((self.folder / "log").read_text(), r"\Ampiexec: .*--signal will not reach")

    def test_a_batch_job_with_no_srun_in_its_path(self) -> None:
        self.submit("-n3", "env", "PATH=/none", MPIEXEC, shutil.which("echo"), "here")
        self.await_lines("here", 3)

    def test_signals(self) -> None:
        self.expect_each_signal_once("-n3")

    def test_signals_under_salloc(self) -> None:
        with (self.folder / "log").open("w") as log:
            command = [*self.salloc("-n3"), MPIEXEC, sys.executable, "-Sc", LISTENER]
            job = self.enterContext(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, cwd=self.folder))
        self.addCleanup((self.folder / "end").touch)
        self.await_lines("up", 3)
        self.run_command("scancel", f"--signal={signal.SIGRTMIN.value}", self.output("squeue", "-ho%i").strip())
        self.await_lines("SIGRTMIN", 3)
        time.sleep(1)  # A second copy would come later than the first.
        (self.folder / "end").touch()
        self.assertEqual(job.wait(60), 0)
        self.await_lines("SIGRTMIN", 3)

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
                               ("-host n2 -n 5 --oversubscribe @", "22222"), ("--map-by node -n 7 @", "1231231"),
                               ("--map-by node -host n3,n3,n1,n1 @", "3131"), (f"-hostfile {file} -host n3 @", "33"),
                               ("--map-by node -host n3:2,n1:1 @", "313"), ("--map-by slot -n 5 @", "11112"),
                               ("--map-by ppr:2:node @", "112233"), ("-N 1 @", "123"),
                               ("-ppn 5 -n 7 --oversubscribe @", "1111122")]:
            self.assertEqual(self.hosts("-N3 --ntasks-per-node=4", *options.split()), hosts, options)

    def test_what_does_not_fit_is_refused(self) -> None:
        for options, cause in [("-host n3", "n[1-2]"), ("-ppn 1 -n 3", "do not fit"), ("-n 9", "--oversubscribe"),
                               ("-host n2 -n 5", "--oversubscribe")]:
            allocation = self.salloc("-N2 --ntasks-per-node=4")
            self.assertIn(cause, self.complaint(*allocation, MPIEXEC, *options.split(), "true"))

    def test_ranks_find_their_neighbours_in_any_order(self) -> None:
        output = self.output(*self.salloc("-N2 --ntasks-per-node=2"), MPIEXEC, "-host", "n2:2,n1", FATES)
        self.assertEqual(sorted(output.splitlines()), ["0 n2 0 shm", "1 n2 0 ucx", "2 n1 0 ucx"])

    def test_local_ranks_output_and_binding(self) -> None:
        show = "sh", "-c", "echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $MPI_LOCALRANKID/$MPI_LOCALNRANKS"
        for allocation in "-N2 --ntasks-per-node=2", "-N1 -n2 : -N1 -n2":
            output = self.output(*self.salloc(allocation), MPIEXEC, "-n", 3, "-l", *show)
            self.assertEqual(sorted(output.splitlines()), ["0: 0/3 0/2", "1: 1/3 1/2", "2: 2/3 0/1"])
        self.run_command(*self.salloc("-N2 --ntasks-per-node=2"), MPIEXEC, "-n", 3, "--map-by", "node:PE=1:hwtcpus",
                         "--report-bindings", "--output-filename", self.folder, FATES)
        self.assertEqual((self.folder / "1/rank.2/stdout").read_text(), "2 n1 0 shm\n")
        self.assertRegex((self.folder / "1/rank.1/stderr").read_text(), r"rank 1 on n2 may use the CPUs \d+\n")

    def test_cpus_per_task(self) -> None:
        allocation = self.salloc("-N2 -n2 -c3 --exclusive")
        self.assertEqual(self.output(*allocation, MPIEXEC, "printenv", "SLURM_CPUS_ON_NODE"), "3\n" * 2)

    def test_heterogeneous(self) -> None:
        allocation = "-N1 -n2 : -N2 --ntasks-per-node=2"
        script = 'for options in "" "-n 1 $1 : -n 3" "-ppn 1" "-host n3"; do "$0" $options "$1" | sort; done'
        lines = self.output(*self.salloc(allocation), "sh", "-c", script, MPIEXEC, FATES).splitlines()
        self.assertEqual(["".join(line.split()[i][-1] for line in lines) for i in range(4)],
                         ["012345" "0123" "012" "01", "112233" "1223" "123" "33", "000000" "0111" "000" "00",
                          "mxmxmx" "xmxx" "xxx" "mm"])
        self.submit(allocation, MPIEXEC, "uname", "-n")
        for node in "n1", "n2", "n3":
            self.await_lines(node, 2)

    def test_signals(self) -> None:
        self.expect_each_signal_once("-N2 -n3")

    def test_signals_reach_every_component(self) -> None:
        self.expect_each_signal_once("-n1 : -n2")

    def test_time_limit(self) -> None:
        self.expect_time_limit("-N2")
        said = self.complaint(*self.salloc("-N2 -n3"), MPIEXEC, "--timeout", 4, FATES, "stuck", status=124)
        self.assertRegex(said, "rank 2: has waited .* in MPI_Bcast")

    def test_a_debugger_is_sent_to_srun(self) -> None:
        said = self.run_command(*self.salloc("-N2"), *mpir.launch(0, MPIEXEC, FATES), status=None).stderr
        self.assertIn('run "srun --mpi=pmi2"', said)

    def test_options(self) -> None:
        self.expect_options("-N2")

    def test_the_shell_of_srun(self) -> None:
        self.expect_shell_of_srun("-N2 --ntasks-per-node=2", "n1 n1 n2 n2")

    def test_unflushed_output(self) -> None:
        for launcher in LAUNCHERS:
            for program in f"{PRINTER}_cxx", f"{PRINTER}_fortran":
                self.assertEqual(self.output(*self.salloc("-N2"), *launcher, program, status=None), "out 2\n")
            job = self.submit("-N2", *launcher, PRINTER, "hang")
            self.await_lines("out 2", 1)
            self.run_command("scancel", job)
            (self.folder / "log").unlink()

    def test_the_first_line_names_the_rank_that_has_failed(self) -> None:
        for launcher in LAUNCHERS * int(os.environ.get("REPEATS", 1)):
            for fate in "crash", "abort":
                done = self.run_command(*self.salloc("-N2 -n4"), *launcher, PRINTER, fate, status=None)
                self.assertRegex(done.stderr, r"\A(err\n)?(Verbena:? rank|srun: error: n2: task) 3\b", launcher)
                self.assertIn("out 4\n", done.stdout)
