"""mpiexec on several nodes outside Slurm. A real sshd serves the addresses 127.0.0.N of a private network."""

import os
import pty
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import mpir
from commands import BUILD, MPIEXEC, CommandTest, environment

SSH = Path(os.environ["PEERS"]) / "openssh/bin"
FATES = BUILD / "tests/tools/fates"
TWO = "-host", "127.0.0.2:2,127.0.0.3:1"
# The last number of the address by which the rank's node was reached.
WHERE = "bash", "-c", "set -- ${SSH_CONNECTION:-- - 1}; echo $PMI_RANK ${3##*.} $MPI_LOCALRANKID/$MPI_LOCALNRANKS"


def processes(name):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            if f"({name}) " in (text := path.read_text()) and ") Z " not in text:
                found.append(int(path.parent.name))
        except OSError:
            pass
    return found


class Ssh(CommandTest):
    @classmethod
    def setUpClass(cls):
        assert socket.if_nameindex() == [(1, "lo")], "run this through tests/support/loopback"
        cls.home = home = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        # sshd runs as an ordinary user, so that it needs no privileges. A login prints, as some sites' do.
        (home / "passwd").write_text(f"root:x:0:0::{home}:/bin/sh\nuser:x:1000:1000::{home}:{home}/shell\n")
        (home / "shell").write_text('#!/bin/sh\necho Welcome\nexec /bin/sh "$@"\n')
        (home / "shell").chmod(0o700)
        subprocess.run(["mount", "--bind", home / "passwd", "/etc/passwd"], check=True)
        subprocess.run([SSH / "ssh-keygen", "-qN", "", "-t", "ed25519", "-f", home / "key"], check=True)
        (home / ".ssh").mkdir()
        (home / ".ssh/config").write_text(f"User user\nPort 2222\nIdentityFile {home}/key\nLogLevel ERROR\n"
                                          "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n")
        (home / "sshd").write_text(f"Port 2222\nHostKey {home}/key\nAuthorizedKeysFile {home}/key.pub\n"
                                   "StrictModes no\nPidFile none\nMaxStartups 100\n")
        as_user = "unshare", "--map-user=1000", "--map-group=1000"
        server = subprocess.Popen([*as_user, SSH / "sshd", "-Df", home / "sshd"])
        cls.addClassCleanup(server.wait)
        cls.addClassCleanup(server.terminate)
        os.environ["PATH"] = f"{SSH}:{os.environ['PATH']}"
        os.environ.pop("SSH_CONNECTION", None)
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", 2222)) == 0:
                    return
            time.sleep(0.05)
        raise RuntimeError("sshd has not started")

    def tearDown(self):
        deadline = time.monotonic() + 20
        while left := processes("mpiexec") + processes("sleep") + processes("fates"):
            self.assertLess(time.monotonic(), deadline, f"processes outlive the job: {left}")
            time.sleep(0.05)

    def lines(self, *words, **options):
        return sorted(self.output(MPIEXEC, *words, **options).splitlines(), key=lambda line: int(line.split()[0]))

    def started(self, script):
        job = self.enterContext(subprocess.Popen([MPIEXEC, *TWO, "bash", "-c", script], text=True,
                                                 stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        self.addCleanup(job.kill)
        self.assertEqual([job.stdout.readline() for _ in range(3)], ["up\n"] * 3)
        return job

    def test_placement(self):
        self.assertEqual(self.lines("-host", "127.0.0.2,localhost,127.0.0.3", "-n", 4, "--map-by", "node", *WHERE),
                         ["0 2 0/2", "1 1 0/1", "2 3 0/1", "3 2 1/2"])
        (file := self.home / "nodes").write_bytes(b"localhost\r\n127.0.0.5\r\n\r\n127.0.0.5 \r\n")
        for variable in "PBS_NODEFILE", "LSB_DJOB_HOSTFILE":
            allocation = environment(**{variable: str(file)})
            self.assertEqual(self.lines(*WHERE, env=allocation), ["0 1 0/1", "1 5 0/2", "2 5 1/2"])
            self.assertIn(variable, self.complaint(MPIEXEC, "-host", "127.0.0.6", "true", env=allocation))

    def test_a_job_of_two_programs_uses_shared_memory_within_a_node(self):
        lines = self.lines(*TWO, "-n", 1, FATES, ":", "-n", 2, FATES)
        self.assertEqual([line.split()[2:] for line in lines], [["0", "shm"], ["1", "ucx"], ["1", "ucx"]])

    def test_two_levels_through_another_agent(self):
        (agent := self.home / "agent").write_text(f'#!/bin/sh\necho $PPID >>{self.home}/parents\nshift\nexec "$@"\n')
        agent.chmod(0o700)
        script = """ask() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }
                    for round in 1 2; do
                        ask put key=$round.$PMI_RANK value=$PMI_RANK; ask barrier_in
                        ask get key=$round.$(((PMI_RANK + 35) % 70))
                    done
                    echo $PMI_RANK ${reply##*=}"""
        self.assertEqual(self.lines("-launcher-exec", agent, "-host", "n[1-70]", "bash", "-c", script),
                         [f"{rank} {(rank + 35) % 70}" for rank in range(70)])
        parents = (self.home / "parents").read_text().split()
        self.assertEqual((len(parents), max(map(parents.count, parents))), (70, 32))

    def test_words_and_variables_arrive_as_typed_and_on_no_command_line(self):
        text = "a 'b' \"c\" $(d) `e`; *\n\\ :"
        script = 'printf "%s|" "$1" "$A" "$B" "$PWD" $(umask); ! grep -sa "hid[d]en" /proc/[0-9]*/cmdline'
        (folder := self.home / "a b").mkdir()
        output = self.output(MPIEXEC, "-host", "127.0.0.2", "-x", f"A={text}", "sh", "-c", script, "sh", text,
                             env=environment(B=text + "hidden"), cwd=folder, umask=0o27)
        self.assertEqual(output, f"{text}|{text}|{text}hidden|{folder}|0027|")

    def test_input_and_output(self):
        text = "".join(f"{line}\n" for line in range(300_000))
        done = self.run_command(MPIEXEC, *TWO, "sh", "-c", "cat; echo $PMI_RANK >&2", input=text)
        self.assertTrue(done.stdout == text)
        self.assertCountEqual(done.stderr.split(), "012")
        self.assertCountEqual(self.output(MPIEXEC, *TWO, "-l", "seq", 50_000).splitlines(),
                              [f"[{rank}] {line + 1}" for rank in range(3) for line in range(50_000)])
        self.assertEqual(self.output("sh", "-c", 'yes | "$@" | head -1', "sh", MPIEXEC, *TWO, "yes"), "y\n")

    def test_ranks_learn_that_their_errors_have_no_reader(self):
        job = MPIEXEC, *TWO, "sh", "-c", "while echo x >&2; do sleep 0.1; done"
        self.assertEqual(self.output("sh", "-c", '"$@" 2>&1 | head -1', "sh", *job, timeout=30), "x\n")

    def test_a_slow_reader_gets_the_last_words_of_a_failed_job(self):
        job = MPIEXEC, "-host", "127.0.0.2", "sh", "-c", "seq 60000 >&2; echo last >&2; exit 3"
        self.assertEqual(self.output("sh", "-c", '"$@" 2>&1 | (sleep 6; grep -c last)', "sh", *job), "1\n")

    def test_the_interrupt_key(self):
        """It reaches a wrapper's child, and ends a login that hangs."""
        child = "trap 'exit 0' INT; echo up; while :; do sleep 0.1; done"
        for words, status in [(["bash", "-c", 'bash -c "$0"; true', child], 0),
                              (["-launcher-exec", 'sh -c "echo up >&2; exec sleep 100"', "true"], 130)]:
            pid, terminal = pty.fork()
            if pid == 0:
                os.execv(MPIEXEC, ["mpiexec", "-host", "127.0.0.2", *words])
            self.addCleanup(os.close, terminal)
            self.assertIn(b"up", os.read(terminal, 100))
            os.write(terminal, b"\x03")
            self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), status)

    def test_failures(self):
        absent = "sh", "-c", f"[ $PMI_RANK = 2 ] || exec {FATES}"
        for words, status, cause in [((FATES, "abort"), 42, "rank 2 aborted the job with code 42 (on 127.0.0.3)"),
                                     ((FATES, "kill"), 137, "rank 2 was killed"), (("/none",), 127, "/none"),
                                     (absent, 1, "rank 2 exited while others wait"),
                                     (("--timeout", 2, "sh", "-c", "trap '' TERM; sleep 100"), 124, "--timeout"),
                                     (("-launcher-exec", "ssh -p 1", "true"), 1, "the link to 127.0.0."),
                                     (("-launcher-exec", "/no/agent", "true"), 127, "/no/agent")]:
            self.assertIn(cause, self.complaint(MPIEXEC, *TWO, *words, status=status, timeout=60))

    def test_signals(self):
        job = self.started("trap 'echo usr1' USR1; echo up; while :; do sleep 1000 & wait; done")
        job.send_signal(signal.SIGUSR1)
        self.assertEqual([job.stdout.readline() for _ in range(3)], ["usr1\n"] * 3)
        job.terminate()
        self.assertEqual(job.wait(30), 128 + signal.SIGTERM)

    def test_nothing_outlives_mpiexec(self):
        self.started("setsid sleep 1000 & echo up; wait").kill()
        self.tearDown()

    def test_a_link_that_dies_ends_the_job(self):
        job = self.started("setsid sleep 1000 & echo up; wait")
        os.kill(processes("ssh")[0], signal.SIGKILL)
        self.assertEqual(job.wait(30), 1)
        self.assertIn("the link to 127.0.0.", job.stderr.read())

    def test_a_debugger_gets_the_ranks_of_all_nodes(self):
        output = self.output(*mpir.launch(4, MPIEXEC, "-host", "127.0.0.2:2,localhost:1,127.0.0.3:1", FATES))
        held, released = output.split("released\n")
        self.assertEqual([host for host, _, _ in mpir.table(held)], ["127.0.0.2"] * 2 + ["localhost", "127.0.0.3"])
        self.assertEqual([line[9:] for line in held.splitlines() if line.startswith("PMI_RANK=")], list("0123"))
        self.assertNotIn(" ucx\n", held)
        self.assertIn("exited normally", released)

    def test_a_timeout_prints_what_the_ranks_of_all_nodes_wait_for(self):
        said = self.complaint(MPIEXEC, *TWO, "--timeout", 4, FATES, "stuck", status=124)
        for rank, call in enumerate(["MPI_Recv", "MPI_Ssend", "MPI_Bcast"]):
            self.assertRegex(said, f"rank {rank}: has waited .* in {call}")
