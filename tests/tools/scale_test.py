"""What a rank costs in a large job. Verbs needs the lab."""

import os
import socket
import subprocess
from collections import Counter

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

FOOTPRINT = BUILD / "tests/tools/footprint"
MIB = 1024
# The most bytes for each rank, by the kinds of objects.c. A duplicate and an allreduce keep nothing for each rank, and
# their limit is below one int. The others' limits are a little above what they take.
BYTES_FOR_EACH_RANK = {"duplicate": 3, "shuffled": 11, "shuffled_after_allreduce": 34, "window": 76,
                       "window_after_puts": 390, "iallreduce": 3, "ialltoall": 7}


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
            busy = int(self.output(MPIEXEC, "-n", ranks, *wrapper, FOOTPRINT, mode).split()[2])
            print(f"{busy} KiB a rank, of {ranks} in mode {mode}")
            self.assertTrue(MIB < busy < 16 * MIB + kib_for_peers)


class Host(ScaleTest):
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
        # The same algorithms are chosen at both sizes.
        small, large = self.heap_of(kind, 20), self.heap_of(kind, 40)
        self.assertGreater(small, 0)
        print(f"{kind}: {small} bytes at 20 ranks, {large} at 40, so {(large - small) / 20} for each rank")
        return (large - small) / 20

    def test_bytes_for_each_rank(self) -> None:
        for kind, limit in BYTES_FOR_EACH_RANK.items():
            # Messages that happen to arrive early enlarge a pool in one run. A table that has grown shows in all.
            self.assertTrue(any(self.bytes_for_each_rank(kind) <= limit for _ in range(3)), f"{kind} exceeds {limit}")


class Verbs(ScaleTest):
    def test_idle_peers(self) -> None:
        self.expect_idle_peers_are_free(1)

    def test_buffers(self) -> None:
        self.expect_within_budget(2, 256, SOURCE / "tests/support/two-nodes")
