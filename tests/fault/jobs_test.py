"""Whole jobs that lose ranks. TEST_SEEDS=FIRST:END runs more of the random ones."""

import os
import signal
import subprocess
import tempfile
import time

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

RANDOM, HEAT, SILENCE = (BUILD / "tests/fault" / name for name in ("random_deaths", "resilient_heat", "silence"))
TOLERANT = MPIEXEC, "--with-ft", "ulfm"


class FaultTest(CommandTest):
    def run_seeds(self, count, layouts, *wrapper, says=""):
        for seed in range(*map(int, os.environ.get("TEST_SEEDS", f"0:{count}").split(":"))):
            ranks, variables = layouts[seed % len(layouts)]
            with self.subTest(seed=seed), tempfile.NamedTemporaryFile() as file:
                command = *TOLERANT, "--timeout", 60, "-n", ranks, *wrapper, RANDOM, seed, file.name
                done = self.run_command(*command, env=environment(**variables))
                self.assertEqual(done.stdout, "survived\n")
                self.assertIn(says, done.stderr)

    def disturb(self, command, ranks, action, **variables):
        """Returns how many failures each survivor knows of, and the seconds until the last knew of one."""
        with subprocess.Popen(list(map(str, command)), env=environment(**variables), text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
            self.addCleanup(job.kill)
            pids = dict(map(int, job.stdout.readline().split()[1:]) for _ in range(ranks))
            start = time.time()
            action(job, pids)
            lines = [line.split() for line in job.stdout]
            self.said = job.stderr.read()
        self.status = job.returncode
        return [int(line[1]) for line in lines], max((float(line[2]) - start for line in lines), default=None)


class Host(FaultTest):
    def test_random_deaths(self):
        ucx = {"TEST_CONNECT_FIRST": "1"}
        self.run_seeds(12, [(5, {}), (4, ucx | {"VERBENA_NETMOD": "ucx"}), (7, ucx | {"VERBENA_NODE_SPLIT": "0,1,2"}),
                            (6, {"VERBENA_COLL_SHARED_AFTER": "0", "VERBENA_SHM_RING_SLOTS": "4"}),
                            (6, ucx | {"VERBENA_NODE_SPLIT": "0,0,1", "VERBENA_COLL_SHARED_AFTER": "0"}),
                            (4, {"VERBENA_CHANNELS": "3", "VERBENA_COLL_OFFLOAD": "always"})])

    def test_the_heat_solver_ends_with_the_same_answer(self):
        answer = self.output(MPIEXEC, "-n", 5, HEAT).split()[0]
        done = self.run_command(*TOLERANT, "-n", 5, HEAT, 0, 120, 3, 430)
        self.assertEqual(done.stdout, f"{answer} after 600 steps, with 3 ranks left\n")
        for rank in 0, 3:
            self.assertRegex(done.stderr, rf"rank {rank} was killed by signal 9 .*; the job goes on\n")

    def test_a_death_ends_a_job_that_has_not_asked_for_more(self):
        for options in [], ["--with-ft", "no"]:
            self.run_command(MPIEXEC, *options, "-n", 3, HEAT, 1, 10, status=137)
        self.assertIn("takes ulfm", self.complaint(MPIEXEC, "--with-ft", "often", "true"))

    def test_a_job_with_no_survivor_has_failed(self):
        self.run_command(*TOLERANT, "-n", 2, HEAT, 0, 10, 1, 10, status=137)

    def test_ranks_that_disagree_about_the_setting(self):
        said = self.complaint(MPIEXEC, "--timeout", 20, "-env", "VERBENA_FAULT_TOLERANCE", "ulfm", HEAT, ":", HEAT)
        self.assertIn("the same VERBENA_FAULT_TOLERANCE", said)

    def test_computing_is_no_silence_and_a_stopped_rank_cannot_return(self):
        def stop(_, pids):
            os.kill(pids[0], signal.SIGSTOP)

        counts, _ = self.disturb([*TOLERANT, "-n", 3, SILENCE, 2.5], 3, stop, VERBENA_FAULT_TIMEOUT="2")
        self.assertEqual((counts, self.status), ([1, 1], 0))
        self.assertIn("rank 0 was killed", self.said)

    def test_a_node_that_is_cut_off_ends_itself(self):
        command = [SOURCE / "tests/fault/cut-off", *TOLERANT, SILENCE, 4]
        counts, _ = self.disturb(command, 5, lambda job, _: job.send_signal(signal.SIGUSR1), VERBENA_FAULT_TIMEOUT="2")
        self.assertEqual((counts, self.status), ([2, 2, 2], 0), self.said)


class Slurm(FaultTest):
    def test_srun_and_mpiexec(self):
        answer = self.output(MPIEXEC, HEAT).split()[0]
        srun = "env", "VERBENA_FAULT_TOLERANCE=ulfm", "srun", "--mpi=pmi2", "--no-kill", "-N3", "-n5"
        for launcher in srun, ("salloc", "-Q", "-N3", "-n5", *TOLERANT):
            self.assertEqual(self.output(*launcher, HEAT, 0, 120, 4, 430, status=None),
                             f"{answer} after 600 steps, with 3 ranks left\n")


class Verbs(FaultTest):
    def test_random_deaths(self):
        variables = {"VERBENA_NETMOD": "shm,verbs", "TEST_SLOWDOWN": "30", "VERBENA_TCP_INTERFACE": "lo",
                     "VERBENA_PRINT_NETMODS": "on"}
        self.run_seeds(2, [(4, variables), (5, variables)], SOURCE / "tests/support/two-nodes", says="; verbs (rxe")
