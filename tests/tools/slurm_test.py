"""Jobs under a real Slurm. Each class runs inside one scripts/minislurm; TwoNodes also needs the lab.

REPEATS in the environment sets how often the five-rank job runs.
"""

import os
import signal
import struct
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from commands import BUILD, MPIEXEC, CommandTest, environment

TRAFFIC = BUILD / "tests/tools/traffic"
SRUN = ("srun", "--mpi=pmi2", "--kill-on-bad-exit")
ON_OWN_DEVICE = ("sh", "-c", 'VERBENA_DEVICE=rxe$SLURM_NODEID exec "$0"', TRAFFIC)

# InfiniBand's opcodes for reliable connections.
SENDS, WRITES, READ_RESPONSES, COMPARE_SWAP, FETCH_ADD = range(0, 6), range(6, 12), range(13, 17), 19, 20
HEADERS = 14 + 20 + 8  # Ethernet, IPv4, UDP.


def packets(capture: bytes) -> Iterator[tuple[int, int]]:
    """The opcode and size of each packet in a pcap file, leaving out retransmissions."""
    seen = set()
    offset = 24
    while offset < len(capture):
        kept, size = struct.unpack_from("II", capture, offset + 8)
        frame = capture[offset + 16:offset + 16 + kept]
        offset += 16 + kept
        source, header = frame[26:30], frame[HEADERS:]
        opcode, queue_pair, sequence = header[0], header[5:8], header[9:12]
        if (identity := (source, opcode, queue_pair, sequence)) not in seen:
            seen.add(identity)
            yield opcode, size - HEADERS


class SlurmTest(CommandTest):
    def expect_job(self, hosts: str, *command: object) -> None:
        """Runs the traffic program, and expects rank r on node hosts[r], with verbs between nodes only."""
        netmods = ["shm" if host == hosts[-1] else "verbs" for host in hosts[:-1]] + ["none"]
        self.assertCountEqual(self.output(*command).splitlines(),
                              [f"{rank} n{host} {netmods[rank]}" for rank, host in enumerate(hosts)])


class OneNode(SlurmTest):
    def test_job(self) -> None:
        self.expect_job("111", *SRUN, "-n3", TRAFFIC)

    def test_bare_srun_is_refused(self) -> None:
        self.assertIn("--mpi=pmi2", self.complaint("srun", "-n2", TRAFFIC))

    def test_bare_srun_of_one_task_is_a_singleton(self) -> None:
        self.expect_job("1", "srun", "-n1", TRAFFIC)

    def test_mpiexec_inside_a_step(self) -> None:
        self.expect_job("111", *SRUN, "-n1", MPIEXEC, "-n", 3, TRAFFIC)

    def test_abort_ends_the_step(self) -> None:
        self.assertIn("42", self.complaint("srun", "--mpi=pmi2", "-n3", TRAFFIC, "abort", timeout=30))


class TwoNodes(SlurmTest):
    @contextmanager
    def capturing(self, file: Path) -> Iterator[None]:
        command = ["tcpdump", "-Z", "root", "-n", "-i", "port1", "-s", "64", "-B", "16384", "--immediate-mode",
                   "-w", str(file), "udp port 4791"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tcpdump:
            try:
                assert tcpdump.stderr
                self.assertIn("listening on port1", tcpdump.stderr.readline())
                yield
                time.sleep(0.5)
            finally:
                tcpdump.send_signal(signal.SIGINT)
            self.assertIn("\n0 packets dropped by kernel", tcpdump.stderr.read())

    def test_the_adapter_moves_the_data_and_does_the_atomics(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            with self.capturing(file := Path(folder, "capture")):
                self.expect_job("12", *SRUN, "-N2", "-n2", *ON_OWN_DEVICE)
            seen = list(packets(file.read_bytes()))
        counts = Counter(opcode for opcode, _ in seen)
        by_rdma = sum(size for opcode, size in seen if opcode in WRITES or opcode in READ_RESPONSES)
        by_send = sum(size for opcode, size in seen if opcode in SENDS)
        print(f"packets by opcode: {sorted(counts.items())}; {by_rdma} bytes by RDMA, {by_send} by send")
        self.assertTrue(4 << 20 <= by_rdma < 4.2 * (1 << 20))
        self.assertLess(by_send, 16384)
        self.assertLess(sum(counts[opcode] for opcode in SENDS), 100)
        self.assertGreaterEqual(min(counts[FETCH_ADD], counts[COMPARE_SWAP]), 100)
        self.assertLessEqual(counts[FETCH_ADD] + counts[COMPARE_SWAP], 208)

    def test_five_ranks_in_block_and_cyclic_layouts(self) -> None:
        for run in range(int(os.environ.get("REPEATS", 4))):
            layout, hosts = [("block", "11122"), ("cyclic", "12121")][run % 2]
            # Given whole nodes, Slurm spreads the tasks evenly.
            self.expect_job(hosts, *SRUN, "-N2", "-n5", "--exclusive", "-m", layout, *ON_OWN_DEVICE)
            print(f"run {run + 1} ({layout}) passed")

    def test_a_wrong_device_lists_the_real_ones(self) -> None:
        message = self.complaint(*SRUN, "-N2", "-n2", TRAFFIC, env=environment(VERBENA_DEVICE="mlx5_9"))
        for name in "VERBENA_DEVICE", "mlx5_9", "rxe0", "rxe1":
            self.assertIn(name, message)

    def test_bare_srun_is_refused(self) -> None:
        self.assertIn("--mpi=pmi2", self.complaint("srun", "-N2", "-n2", *ON_OWN_DEVICE))
