"""One program under every launcher, and its faults. Slurm runs inside scripts/minislurm with three nodes, and the
rest inside support/loopback. PEERS in the environment names the folder that has Hydra and prterun."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

FATES = BUILD / "tests/tools/fates"
FAMILY = BUILD / "tests/tools/family"
RELATIVES = BUILD / "tests/tools/relatives"
LATE_SESSION = BUILD / "tests/tools/late_session"
PEERS = Path(os.environ.get("PEERS", ""))
# Rank 1 has UCX for its other node, and rank 0 would have made do without: they must agree.
UNEQUAL = ("sh", "-c", 'export VERBENA_NODE_SPLIT=0,1; [ "${PMI_RANK:-$PMIX_RANK}" = 0 ] || '
                       'export VERBENA_NETMOD=shm,ucx; exec "$0"', FATES)


def leftovers() -> list[str]:
    """Ranks, their watchers, and files in /dev/shm."""
    found = os.listdir("/dev/shm")
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command = (process / "cmdline").read_text().split("\0")[0]
        except OSError:
            continue
        found += [command] * (command in (str(FATES), "verbena-watch"))
    return found


class LauncherTest(CommandTest):
    def column(self, index: int, *command: object, **options: Any) -> str:
        return " ".join(line.split()[index] for line in sorted(self.output(*command, **options).splitlines()))

    def expect_works(self, *launcher: object) -> None:
        self.assertEqual(self.column(0, *launcher, "-n", 3, FATES), "0 1 2")
        self.assertEqual(self.column(3, *launcher, "-n", 3, *UNEQUAL), "ucx ucx shm")

    def expect_spawning(self, *launcher: object) -> None:
        self.assertEqual(self.output(*launcher, "-n", 2, FAMILY, "a b"), "3 children\n")

    def expect_helpers_and_late_sessions(self, *launcher: object) -> None:
        for way in "system", "copy":
            self.assertEqual(self.output(*launcher, "-n", 2, RELATIVES, way), "a job of 1\n" * 2)
        with tempfile.TemporaryDirectory() as folder:
            self.assertEqual(self.output(*launcher, "-n", 3, LATE_SESSION, folder), "3\n")

    def expect_clean_end(self, *command: object, status: int | None = None) -> None:
        done = self.run_command(*command, status=status, timeout=30)
        self.assertIn("rank 2", done.stderr)
        deadline = time.monotonic() + 10
        while leftovers() and time.monotonic() < deadline:
            time.sleep(0.1)
        self.assertEqual(leftovers(), [])


class Slurm(LauncherTest):
    def test_layouts(self) -> None:
        for pmi in "pmi2", "pmix":
            srun = ("srun", f"--mpi={pmi}", "--exclusive")
            self.expect_works(*srun, "-N1")
            for layout, hosts, netmods in [("block", "n1 n1 n2 n2 n3", "shm ucx shm ucx ucx"),
                                           ("cyclic", "n1 n2 n3 n1 n2", "ucx ucx ucx ucx ucx"),
                                           ("plane=3", "n1 n1 n1 n2 n3", "shm shm ucx ucx ucx")]:
                lines = sorted(self.output(*srun, "-N3", "-n5", "-m", layout, FATES).splitlines())
                self.assertEqual([" ".join(line.split()[i] for line in lines) for i in (1, 3)], [hosts, netmods])

    def test_several_programs(self) -> None:
        with tempfile.NamedTemporaryFile("w") as programs:
            print(f"0 {FATES}\n1-2 {FATES} other", file=programs, flush=True)
            for pmi in "pmi2", "pmix":
                self.assertEqual(self.column(0, "srun", f"--mpi={pmi}", "-N2", "-n3", "--multi-prog", programs.name),
                                 "0 1 2")

    def test_a_rank_that_is_killed_alone_on_its_node(self) -> None:
        for pmi in "pmi2", "pmix":
            self.expect_clean_end("srun", f"--mpi={pmi}", "-N3", "-n3", FATES, "kill")
            self.expect_clean_end("srun", f"--mpi={pmi}", "-N1", "-n3", FATES, "kill")

    def test_the_dead_ranks_name_arrives_before_srun_stops_reading(self) -> None:
        for _ in range(15):
            self.expect_clean_end("srun", "--mpi=pmi2", "-N3", "-n3", FATES, "kill")

    def test_abort(self) -> None:
        self.expect_clean_end("srun", "--mpi=pmi2", "-N3", "-n3", FATES, "abort")
        self.expect_clean_end("srun", "--mpi=pmix", "-N3", "-n3", FATES, "abort")

    def test_spawning(self) -> None:
        for pmi in "pmi2", "pmix":
            self.expect_spawning("srun", f"--mpi={pmi}", "-N2")
        self.expect_spawning("srun", "--mpi=pmix", "-N1")

    def test_a_spawned_step_takes_the_free_cpus_or_the_named_host(self) -> None:
        cpus = self.output("sinfo", "--noheader", "--nodes=n1", "--format=%c").strip()
        full = ("salloc", "-Q", "-N2", "--exclusive", "srun", "--mpi=pmix", "-N1", "-n1", f"-c{cpus}")
        self.assertEqual(self.output(*full, RELATIVES, "hosts", 2), "n2 tcp\n" * 2)
        self.assertEqual(self.output(*full, RELATIVES, "hosts", 1, "n1"), "n1 shm\n")
        self.assertRegex(self.complaint(*full, RELATIVES, "hosts", 1, "n3"), "(?s)host n3.*MPI_ERR_SPAWN")

    def test_helpers_and_late_sessions(self) -> None:
        for pmi in "pmi2", "pmix":
            self.expect_helpers_and_late_sessions("srun", f"--mpi={pmi}", "-N2")

    def test_mpiexec_hands_over(self) -> None:
        mpiexec = ("salloc", "-Q", "-N3", "-n3", MPIEXEC)
        self.assertEqual(self.column(1, *mpiexec, FATES), "n1 n2 n3")
        self.assertEqual(self.column(2, *mpiexec, "-n", 1, FATES, ":", "-n", 2, FATES, "a 'b"), "0 1 1")
        self.assertEqual(self.column(1, *mpiexec, "-host", "n2,n3", "-n", 2, FATES), "n2 n3")
        self.assertEqual(self.output(*mpiexec, "-n", 3, "-x", "A=a b", "-wdir", "/usr", "sh", "-c", 'echo "$A $PWD"'),
                         "a b /usr\n" * 3)


class Others(LauncherTest):
    def launcher(self, path: str, *options: str) -> tuple[object, ...]:
        self.assertTrue((PEERS / path).exists(), f"no {path}; `scripts/test host` installs it with micromamba")
        return PEERS / path, *options

    def expect_all(self, *launcher: object) -> None:
        self.expect_works(*launcher)
        self.assertEqual(self.column(2, *launcher, "-n", 1, FATES, ":", "-n", 2, FATES), "0 1 1")
        self.expect_clean_end(*launcher, "-n", 3, FATES, "kill")
        self.expect_clean_end(*launcher, "-n", 3, FATES, "abort", status=42)
        self.expect_spawning(*launcher)
        self.assertEqual(self.column(1, *launcher, "-n", 1, RELATIVES, "hosts", 2), "shm shm")
        self.expect_helpers_and_late_sessions(*launcher)

    def test_mpiexec(self) -> None:
        self.expect_all(MPIEXEC)

    def test_hydra(self) -> None:
        hydra = self.launcher("mpich/bin/mpiexec.hydra", "-launcher", "fork", "-iface", "lo")
        self.expect_all(*hydra)
        self.assertEqual(self.column(0, *hydra, "-pmi-port", "-n", 3, FATES), "0 1 2")
        self.assertEqual(self.column(3, *hydra, "-hosts", "127.0.0.1:2,127.0.0.2:1", "-n", 4, FATES),
                         "shm ucx ucx shm")

    def test_prterun(self) -> None:
        self.expect_all(*self.launcher("openmpi/bin/prterun", "--allow-run-as-root", "--map-by", ":oversubscribe"))

    def test_a_full_dev_shm(self) -> None:
        script = 'mount -t tmpfs -o size=4k tmpfs /dev/shm; head -c 4096 /dev/zero >/dev/shm/full; exec "$@"'
        self.expect_works("unshare", "--mount", "sh", "-c", script, "sh", MPIEXEC)


class Relatives(LauncherTest):
    def test_helpers_and_late_sessions(self) -> None:
        self.expect_helpers_and_late_sessions(MPIEXEC)

    def test_the_first_communicator_of_a_session_reports_a_failed_start(self) -> None:
        variables = environment(VERBENA_NETMOD="ucx", VERBENA_UCX_LIBRARY="/absent")
        with tempfile.TemporaryDirectory() as folder:
            self.assertRegex(self.complaint(MPIEXEC, "-n", 2, LATE_SESSION, folder, env=variables),
                             "MPI_Comm_create_from_group.*/absent")

    def test_a_spawn_that_times_out_leaves_nothing_to_wait_for(self) -> None:
        variables = environment(VERBENA_SPAWN_TIMEOUT="1")
        self.assertEqual(self.output(MPIEXEC, RELATIVES, "stuck", env=variables, timeout=30), "MPI_ERR_SPAWN\n")

    def test_a_job_ends_when_a_connected_one_dies(self) -> None:
        self.assertIn("rank 0 of a connected job has died", self.complaint(RELATIVES, "bereft"))
        self.assertIn("rank 0 of a connected job has died", self.complaint(RELATIVES, "orphan"))
        over_tcp = environment(VERBENA_NETMOD="ucx")
        self.assertIn("is rank 0 of a connected job", self.complaint(RELATIVES, "bereft", env=over_tcp))


@contextmanager
def running(ranks: int, *command: object, **variables: str) -> Iterator[subprocess.Popen[str]]:
    """A job whose ranks have each printed a line."""
    with subprocess.Popen(list(map(str, [MPIEXEC, "-n", ranks, *command])), env=environment(**variables), text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        try:
            assert job.stdout
            for _ in range(ranks):
                job.stdout.readline()
            yield job
        finally:
            job.terminate()


class Diagnosis(CommandTest):
    def expect_report(self, job: subprocess.Popen[str]) -> None:
        assert job.stderr
        report = "".join(job.stderr.readline() for _ in range(7))
        for line in [r"rank 0: has waited .* in MPI_Recv\n  receive from rank 1, tag 7, on MPI_COMM_WORLD",
                     "message of 4 bytes from rank 1, tag 8, on MPI_COMM_WORLD: no receive posted",
                     r"rank 1: has waited .* in MPI_Ssend\n  send of 4 bytes to rank 0, tag 8, on MPI_COMM_WORLD",
                     "rank 2: has waited .* in MPI_Bcast, root 0, on MPI_COMM_WORLD"]:
            self.assertRegex(report, line)

    def test_a_launcher_without_pmi_is_no_job_of_one(self) -> None:
        self.assertIn("MV2_COMM_WORLD_SIZE is 2", self.complaint(FATES, env=environment(MV2_COMM_WORLD_SIZE="2")))
        lines = self.output(MPIEXEC, "-n", 2, "env", "-u", "PMI_FD", FATES).splitlines()
        self.assertEqual([line[0] for line in lines], ["0", "0"])

    def test_a_stuck_job_answers_a_signal(self) -> None:
        with running(3, FATES, "stuck") as job:
            time.sleep(0.3)
            job.send_signal(signal.SIGUSR2)
            self.expect_report(job)

    def test_a_stuck_job_reports_after_a_time(self) -> None:
        with running(3, FATES, "stuck", VERBENA_STUCK_AFTER="1") as job:
            self.expect_report(job)

    def test_each_rank_says_which_netmod_and_why(self) -> None:
        said = self.complaint(MPIEXEC, "-x", "VERBENA_PRINT_NETMODS=on", "-n", 2, *UNEQUAL, status=0)
        self.assertRegex(said, r"rank 0: on .*; ucx \(UCX .*tcp/lo.*\) to other nodes, because \w")
        self.assertRegex(said, r'rank 1: on .*because VERBENA_NETMOD is "shm,ucx"')

    def test_a_misspelt_setting(self) -> None:
        for typed in "VERBENA_EAGER_LIMT", "VERBNA_EAGER_LIMIT", "verbena_eager_limit", "VERBENA_EAGER_L":
            self.assertRegex(self.complaint(FATES, status=0, env=environment(**{typed: "1"})),
                             f"{typed} .* VERBENA_EAGER_LIMIT")

    def test_info_names_problems_and_remedies(self) -> None:
        report = self.output(BUILD / "bin/verbena-info", env=environment(VERBENA_UCX_LIBRARY="/absent"))
        self.assertRegex(report, r"\n  PMIx +OpenPMIx")
        self.assertRegex(report, r"(?s)\nProblems\n.*no fallback.*/absent.*VERBENA_UCX_LIBRARY")


class Lab(CommandTest):
    on_two_nodes = SOURCE / "tests/support/two-nodes"

    def test_a_link_that_stays_down(self) -> None:
        with running(2, self.on_two_nodes, FATES, "chatter", VERBENA_VERBS_ACK_TIMEOUT="15",
                     VERBENA_VERBS_CONNECT_TIMEOUT="3") as job:
            self.addCleanup(self.run_command, "/usr/sbin/ip", "link", "set", "port1", "nomaster", "master", "switch")
            self.run_command("/usr/sbin/ip", "link", "set", "port1", "nomaster")
            self.assertRegex(job.communicate(timeout=60)[1],
                             r"rank \d has not answered over rxe\d:1 for 3 s; check that it runs")
            self.assertNotEqual(job.returncode, 0)

    def test_the_first_line_names_the_rank_that_has_failed(self) -> None:
        done = self.run_command(MPIEXEC, "-n", 4, self.on_two_nodes, BUILD / "tests/tools/printer", "kill", status=137)
        self.assertRegex(done.stderr, r"\Aerr\nmpiexec: rank 3 was killed")
        self.assertIn("out 4\n", done.stdout)

    def test_ucx_takes_over_for_a_rank_without_verbs(self) -> None:
        script = '[ $PMI_RANK != 2 ] || export VERBENA_NETMOD=shm,ucx; exec "$0" "$1"'
        variables = environment(VERBENA_NODE_SPLIT="0,1,2", UCX_TLS="tcp,self", UCX_NET_DEVICES="lo")
        job = (MPIEXEC, "-n", 3, "sh", "-c", script, self.on_two_nodes)
        self.assertEqual([line.split()[3] for line in sorted(self.output(*job, FATES, env=variables).splitlines())],
                         ["verbs", "ucx", "ucx"])
        self.run_command(*job, BUILD / "tests/tools/traffic", env=variables)

    def test_info_names_a_low_memlock_limit(self) -> None:
        self.assertRegex(self.output("prlimit", "--memlock=65536", BUILD / "bin/verbena-info"),
                         r"(?s)\nProblems\n.*raise the memlock limit of 64 KiB")
