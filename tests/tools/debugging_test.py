"""What a user learns of a job that crashes or hangs, with a debugger, with AddressSanitizer or with neither."""

import os
import re
import resource
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import mpir
from commands import BUILD, HAS_GFORTRAN, MPIEXEC, SOURCE, CommandTest, environment

CRASHES, BLOCKED, FATES = (BUILD / "tests/tools" / name for name in ("crashes", "blocked", "fates"))


def line_of(comment):
    lines = (SOURCE / "tests/tools/crashes.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(comment))


class JobTest(CommandTest):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *words, **variables):
        """The job is ended after a minute, so that a missing line fails the test and does not hang it."""
        job = self.enterContext(subprocess.Popen(
            [MPIEXEC, "--timeout", "60", *map(str, words)], env=environment(**variables), text=True, cwd=self.folder,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        self.addCleanup(job.terminate)
        return job

    def read_until(self, job, *patterns):
        text = ""
        while missing := [pattern for pattern in patterns if not re.search(pattern, text)]:
            text += (line := job.stderr.readline())
            self.assertTrue(line and not line.startswith("mpiexec:"), f"no {missing} in\n{text}")
        return text


class Crash(JobTest):
    def fail_with(self, way, status, *wrapper, **variables):
        return self.complaint(*wrapper, MPIEXEC, "-n", 2, CRASHES, way, status=status, cwd=self.folder,
                              env=environment(**variables))

    def test_a_fault_shows_its_line(self):
        for way in "fault", "thread":
            self.assertRegex(self.fail_with(way, 139), r"\AVerbena rank 1: SIGSEGV at address 0x8, in process \d+ on "
                             rf".*\nVerbena rank 1: backtrace:\n  #0 fail at .*crashes.c:{line_of('The fault.')} ")

    def test_other_crashes(self):
        self.assertRegex(self.fail_with("abort", 134), r"(?s)SIGABRT.*abort .* fail at .* main at ")
        self.assertRegex(self.fail_with("overflow", 139, "prlimit", "--stack=1000000"), r"\n  #20 recurse at ")
        self.assertRegex(self.fail_with("null-call", 139), r"SIGSEGV at address 0, .*\n.*backtrace:\n  #0 \?\? \(0\)")
        self.assertRegex(self.fail_with("bad-buffer", 139), r"MPI_Sendrecv .*\n.* fail at ")

    def test_a_fatal_error_shows_the_call(self):
        for way in "error", "early-error":
            self.assertRegex(self.fail_with(way, None), r"MPI_Send: MPI_ERR_(.*\n)+.*backtrace:\n"
                             rf"  #0 fail at .*crashes.c:{line_of('The error.')} .*\n  #1 main at ")

    def test_without_addr2line_there_are_addresses(self):
        offset = re.search(r"#0 \?\? \(.*/crashes\+(0x\w+)\)", self.fail_with("fault", 139, PATH="/absent"))
        self.assertIn(f"crashes.c:{line_of('The fault.')}", self.output("addr2line", "-e", CRASHES, offset[1]))

    def test_no_backtrace_where_none_is_wanted(self):
        for way, status, setting in [("handler-before", 77, ""), ("handler-after", 77, ""), ("MPI_Abort", 42, ""),
                                     ("fault", 139, "None"), ("error", 6, "none")]:
            self.assertNotIn("backtrace", self.fail_with(way, status, VERBENA_ON_FAILURE=setting))

    def test_the_handlers_of_python_and_fortran_stay(self):
        script = f"import ctypes; ctypes.CDLL('{BUILD}/lib/libmpi_abi.so.1').MPI_Init(None, None); ctypes.string_at(8)"
        said = self.complaint(sys.executable, "-X", "faulthandler", "-c", script, status=-11)
        self.assertIn("Fatal Python error", said)
        self.assertNotIn("Verbena", said)
        if not HAS_GFORTRAN:
            return  # flang's programs have no handler.
        self.run_command(BUILD / "bin/mpifort", "-ffree-form", "-xf95", "-", "-o", program := self.folder / "program",
                         input="call MPI_Init(i)\ncall kill(getpid(), 11)\ncall sleep(60)\nend\n")
        said = self.complaint(program, status=-11)
        self.assertIn("Program received signal SIGSEGV", said)
        self.assertNotIn("Verbena", said)
        self.read_until(self.start(program, VERBENA_ON_FAILURE="wait"), "waits for a debugger")

    def test_a_debugger_finds_the_rank_that_waits(self):
        for way in "fault", "error":
            job = self.start("-n", 2, CRASHES, way, VERBENA_ON_FAILURE="wait")
            said = self.read_until(job, f"rank 1: waits for a debugger on {socket.gethostname()}: gdb -p .*\n")
            self.assertRegex(mpir.stack(said.split()[-1]), r" fail \(.*crashes.c")
        self.read_until(self.start("-n", 2, CRASHES, "handler-before", VERBENA_ON_FAILURE="wait"),
                        "warning: the program handles SIGSEGV itself")

    def test_a_core_that_is_forbidden_is_named(self):
        self.assertIn("ulimit -Hc", self.fail_with("error", 6, "prlimit", "--core=0", VERBENA_ON_FAILURE="core"))

    def test_a_core_shows_the_line(self):
        pattern = Path("/proc/sys/kernel/core_pattern").read_text()
        if pattern.startswith("|") or "/" in pattern or resource.getrlimit(resource.RLIMIT_CORE)[1] == 0:
            self.skipTest("this machine puts no core into the working directory")
        for way, status, comment in ("fault", 139, "The fault."), ("error", 134, "The error."):
            self.fail_with(way, status, "prlimit", "--core=0:", VERBENA_ON_FAILURE="core")
            [core] = self.folder.iterdir()
            self.assertIn(f"crashes.c:{line_of(comment)}", self.output(*mpir.GDB, "-ex", "backtrace", CRASHES, core))
            core.unlink()


class Hang(JobTest):
    CALLS = ["MPI_Send", "short-MPI_Send", "MPI_Sendrecv_replace", "MPI_Probe", "MPI_Waitall", "MPI_Test",
             "MPI_Allreduce", "MPI_Comm_dup", "MPI_Win_fence", "MPI_Win_lock", "MPI_File_write", "MPI_Finalize"]

    def test_every_blocking_call_is_named(self):
        # A rank says that it is not waiting only if its last wait is a second old.
        job = self.start("-n", len(self.CALLS) + 1, BLOCKED, *self.CALLS, "pause", VERBENA_STUCK_AFTER="2")
        names = [call.removeprefix("short-") for call in self.CALLS]
        self.read_until(job, *(rf"rank {rank}: has waited .* in {name}\b" for rank, name in enumerate(names)))
        job.send_signal(signal.SIGUSR2)
        self.read_until(job, "rank 10: is in MPI_File_write\n", "rank 11: has waited .* in MPI_Finalize",
                        "rank 12: is not waiting")

    def test_the_keepalives_of_ucx_do_not_put_off_the_report(self):
        calls = "MPI_Probe", "MPI_Test", "MPI_Win_fence"
        jobs = [self.start("-n", len(calls) + 1, BLOCKED, *calls, "pause", VERBENA_STUCK_AFTER="2",
                           VERBENA_WAIT_SLEEP=sleep, VERBENA_NETMOD="ucx", UCX_TLS="tcp,self", UCX_NET_DEVICES="lo",
                           UCX_KEEPALIVE_INTERVAL="200ms") for sleep in ("on", "off")]
        for job in jobs:
            self.read_until(job, *(rf"rank {rank}: has waited .* in {call}\b" for rank, call in enumerate(calls)))

    def test_mpi_init_is_named(self):
        job = self.start(FATES, ":", "sh", "-c", "trap '' USR2; exec sleep 100", VERBENA_STUCK_AFTER="1")
        self.read_until(job, "rank 0: has waited .* in MPI_Init, for the other ranks")
        job.send_signal(signal.SIGUSR2)
        self.read_until(job, "rank 0: is in MPI_Init\n")

    def test_a_timeout_prints_the_report_also_through_a_script(self):
        ranks = "MPI_Send", "MPI_Finalize", "pause"
        said = self.complaint(MPIEXEC, "--timeout", 4, BLOCKED, *ranks, ":", "-env", "VERBENA_STUCK_SIGNAL", "none",
                              BLOCKED, *ranks, ":", "sh", "-c", '"$@"; exit', "sh", BLOCKED, *ranks, status=124)
        for line in ["mpiexec: the job ran out", r"rank 0: has waited .* in MPI_Send\n  send of 4194304 bytes",
                     "rank 1: has waited .* in MPI_Finalize", "rank 2: is not waiting"]:
            self.assertRegex(said, line)


class Mpir(JobTest):
    def test_a_debugger_starts_the_job(self):
        self.run_command("cp", FATES, other := self.folder / "other program")
        output = self.output(*mpir.launch(3, MPIEXEC, "-n", 2, FATES, ":", other))
        held, released = output.split("released\n")
        self.assertIn("size 3, state 1\n", held)
        self.assertEqual([entry[:2] for entry in mpir.table(held)],
                         [(socket.gethostname(), os.path.realpath(path)) for path in (FATES, FATES, other)])
        self.assertEqual(re.findall(r"PMI_RANK=(\d+)", held), ["0", "1", "2"])
        self.assertEqual((held.count(" shm\n"), released.count(" shm\n")), (0, 3))
        self.assertIn("exited normally", released)

    def test_a_debugger_attaches_to_the_job(self):
        job = self.start("-n", 3, FATES, "stuck")
        self.assertEqual([job.stdout.readline() for _ in range(3)], ["waiting\n"] * 3)
        table = mpir.table(self.output(*mpir.GDB, "-p", job.pid, *mpir.entries(3)))
        self.assertEqual(len(table), 3)
        for (_, _, pid), call in zip(table, ["MPI_Recv", "MPI_Ssend", "MPI_Bcast"]):
            self.assertIn(call, mpir.stack(pid))


class Sanitizer(JobTest):
    cases = [(way, size) for way in ("posted", "unexpected") for size in (4, 4096, 50_000, 1 << 20)]
    cases += [("strided", 4), ("strided", 1 << 20), ("bcast", 4)]

    def test_a_receive_into_freed_memory_is_found(self):
        self.run_command(BUILD / "bin/mpicc", "-g", "-fsanitize=address", SOURCE / "tests/tools/freed.c",
                         "-o", program := self.folder / "freed")
        job = MPIEXEC, "-n", 2, program
        for size in sorted({size for _, size in self.cases}):
            self.assertEqual(self.complaint(*job, "correct", size, status=0), "")
        for way, size in self.cases:
            with self.subTest(way=way, size=size):
                said = self.complaint(*job, way, size, env=environment(ASAN_OPTIONS="symbolize=0"))
                self.assertRegex(said, r"(?s)heap-use-after-free.*\nWRITE of size.*\nfreed by thread.*SUMMARY")
