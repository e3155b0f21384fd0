"""What a rank costs in a large job. Verbs needs the lab."""

import os
import re
import socket
import subprocess
from collections import Counter

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

FOOTPRINT = BUILD / "tests/tools/footprint"
MIB = 1024
# On a busy machine long messages may take one copy, and so leave the pool untouched.
TWO_COPIES = environment(VERBENA_SHM_SINGLE_COPY="off")
# The most bytes for each rank, by the kinds of objects.c. A duplicate and an allreduce keep nothing for each rank, and
# their limit is below one int. The others' limits are about 3 above what they take, which varies by 2 from run to
# run. An alltoall by nodes has three copies of its blocks of one int, and a list of the ranks.
BYTES_FOR_EACH_RANK = {"duplicate": 3, "shuffled": 9, "shuffled_after_allreduce": 16, "window": 15,
                       "window_after_puts": 360, "iallreduce": 3, "ialltoall": 20}


def first_rank_of(size: int, **variables: str) -> tuple[Counter[str], int, str]:
    """Plays the launcher for rank 0 alone, on a node of its own. Gives its requests, its KiB and its complaints."""
    ours, theirs = socket.socketpair()
    store = {"PMI_process_mapping": f"(vector,(0,{size},1))"}
    requests: Counter[str] = Counter()
    answers = {"init": "response_to_init", "get_my_kvsname": "my_kvsname kvsname=verbena", "get_appnum": "appnum",
               "put": "put_result", "barrier_in": "barrier_out", "finalize": "finalize_ack"}
    variables.update(PMI_FD=str(theirs.fileno()), PMI_RANK="0", PMI_SIZE=str(size), VERBENA_PRINT_COUNTERS="on")
    with ours, subprocess.Popen([FOOTPRINT, "alone"], env=environment(**variables), pass_fds=[theirs.fileno()],
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as rank:
        theirs.close()
        for line in ours.makefile():
            request = dict(field.split("=", 1) for field in line.split())
            requests[command := request["cmd"]] += 1
            key = request.get("key", "").replace("card-1", "card-0")
            if command == "put":
                store[key] = request["value"]
            found = f"get_result value={store[key]}" if key in store else "get_result rc=-1"
            ours.sendall(f"cmd={answers.get(command, found)}\n".encode())
        output, complaints = rank.communicate()
    return requests, int(output.split()[1]), complaints


class ScaleTest(CommandTest):
    def expect_idle_peers_are_free(self, fences: int, **variables: str) -> None:
        (few, small, _), (many, large, counters) = first_rank_of(2, **variables), first_rank_of(100002, **variables)
        print(f"{small} KiB in a job of 2 ranks, {large} KiB in one of 100,002; {dict(many)}")
        self.assertEqual(few, many)
        self.assertEqual(many["barrier_in"], fences + 1)  # And one at the end.
        self.assertLessEqual((large - small) * 1024, 64 * 100000)
        self.assertNotIn("connections", counters)

    def expect_within_budget(self, ranks: int, kib_for_peers: int, *wrapper: object) -> None:
        for mode in "single", "threads":
            busy = int(self.output(MPIEXEC, "-n", ranks, *wrapper, FOOTPRINT, mode, env=TWO_COPIES).split()[2])
            print(f"{busy} KiB a rank, of {ranks} in mode {mode}")
            self.assertTrue(MIB < busy < 16 * MIB + kib_for_peers)


class Host(ScaleTest):
    def start_under_pmix(self, layout: str, nodes: int) -> tuple[int, int]:
        """Gives the look-ups that rank 0 makes, and the ranks that PMIx lists for it."""
        variables = environment(VERBENA_PMIX_LIBRARY=str(BUILD / "tests/tools/libplayed_pmix.so"), PMIX_RANK="0",
                                PMIX_NAMESPACE="played", PLAYED_LAYOUT=layout, PLAYED_NODES=str(nodes),
                                PMIX_DSTORE_21_BASE_PATH=str(BUILD),
                                VERBENA_NETMOD="shm,ucx", VERBENA_PRINT_NETMODS="on")
        report = self.run_command("prlimit", "--cpu=3", FOOTPRINT, "alone", env=variables).stderr
        self.assertIn("within its node of 128 ranks", report)
        counts = re.search(r"played: (\d+) look-ups, (\d+) ranks listed", report)
        assert counts, report
        return int(counts[1]), int(counts[2])

    def test_start_under_pmix(self) -> None:
        # Rank 0 sums up a batch of 2,048 ranks, as one rank in so many does, and reads the sum of each batch.
        one_batch, _ = self.start_under_pmix("mapping", 16)
        look_ups = one_batch + 782 * 128 // 2048
        print(f"{look_ups} look-ups by rank 0 of 100,096")
        self.assertLess(one_batch, 2048 + 16)
        self.assertEqual(self.start_under_pmix("mapping", 782), (look_ups, 0))
        self.assertEqual(self.start_under_pmix("block", 782), (look_ups + 2 * 782, 0))
        # Nothing but the lists describes this layout.
        self.assertEqual(self.start_under_pmix("cyclic", 782), (look_ups + 2 * 782, 782 * 128))
        # One step for each of two billion ranks would exceed the limit on processor time.
        self.assertLess(self.start_under_pmix("mapping", 16_000_000)[0], 100_000)

    def test_idle_peers_over_ucx(self) -> None:
        self.expect_idle_peers_are_free(2, VERBENA_NETMOD="ucx")

    def test_buffers_on_one_node(self) -> None:
        self.expect_within_budget(17, 16 * 64)

    def test_another_user_cannot_attach(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("only root can be another user")
        script = 'echo $$; exec "$0" stuck'
        command = [MPIEXEC, "-n", "1", "sh", "-c", script, BUILD / "tests/tools/fates", ":", "-n", "1",
                   BUILD / "tests/tools/fates", "stuck"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as job:
            try:
                assert job.stdout
                pid = min(job.stdout.readline() for _ in range(3)).strip()
                paths = [f"/proc/{pid}/fd/{number}" for number in os.listdir(f"/proc/{pid}/fd")]
                segment = next(path for path in paths if "memfd:verbena" in os.readlink(path))
                self.run_command("test", "-r", segment)
                self.assertIn("Permission denied", self.complaint("head", "-c1", segment, user=65534, group=65534))
            finally:
                job.terminate()


class Objects(CommandTest):
    """What a communicator, a window and a collective in progress keep for each of their ranks."""

    def heap_of(self, kind: str, ranks: int) -> int:
        nodes_of_four = ",".join(str(rank // 4) for rank in range(ranks))
        # glibc counts the free blocks in its per-thread cache as in use.
        variables = environment(VERBENA_NETMOD="shm", VERBENA_NODE_SPLIT=nodes_of_four,
                                GLIBC_TUNABLES="glibc.malloc.tcache_count=0")
        return int(self.output(MPIEXEC, "-n", ranks, BUILD / "tests/tools/objects", kind, env=variables))

    def bytes_for_each_rank(self, kind: str) -> float:
        # The sizes lie far apart, so that one step of a pool or a table adds less than a byte for each rank.
        small, large = self.heap_of(kind, 20), self.heap_of(kind, 100)
        self.assertGreater(small, 0)
        print(f"{kind}: {small} bytes at 20 ranks, {large} at 100, so {(large - small) / 80} for each rank")
        return (large - small) / 80

    def test_bytes_for_each_rank(self) -> None:
        for kind, limit in BYTES_FOR_EACH_RANK.items():
            # Messages that happen to arrive early enlarge a pool in one run. A table that has grown shows in all.
            self.assertTrue(any(self.bytes_for_each_rank(kind) <= limit for _ in range(3)), f"{kind} exceeds {limit}")


class FullNode(CommandTest):
    def test_a_rank_among_128_with_20_communicators_and_10_windows(self) -> None:
        variables = {**TWO_COPIES, "VERBENA_NETMOD": "shm", "VERBENA_COLL_SHARED_AFTER": "0"}
        figures = self.output(MPIEXEC, "-n", 128, FOOTPRINT, "objects", env=variables, timeout=500).split()
        print(f"{figures[2]} KiB a rank, and {figures[3]} KiB of page tables")
        self.assertTrue(3 * MIB < int(figures[2]) < 7 * MIB, figures)
        self.assertLess(int(figures[3]), 3 * MIB)


class Verbs(ScaleTest):
    def test_idle_peers(self) -> None:
        self.expect_idle_peers_are_free(1)

    def test_buffers(self) -> None:
        self.expect_within_budget(2, 256, SOURCE / "tests/support/two-nodes")
