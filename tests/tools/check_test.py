"""verbena-bench --check: its conclusions about a simulated cluster, and its handling of the launcher.

tests/verbs/ports_test.py runs it on real faults.
"""

import contextlib
import io
import shlex
import sys
import tempfile
from pathlib import Path

from commands import BUILD, MPIEXEC, SOURCE, CommandTest

sys.path.insert(0, str(SOURCE / "bench"))
from check import Check  # noqa: E402
from check_job import EVERYONE, Launcher, Outcome, Role, Step  # noqa: E402
from check_report import full_report  # noqa: E402

STEPS = [("UD", 8), ("UD", 256), ("UD", 512), ("eager", 8), ("eager", 1024), ("eager", 2048), ("eager", 4096),
         ("rendezvous", 1 << 20), ("window", 0), ("atomics", 8), ("put and get", 1 << 16)]
COUNTERS = dict(verbs_datagrams=1, verbs_messages=2, verbs_eager_messages=2, verbs_rendezvous_messages=1,
                zero_copy_bytes=1, verbs_rdma_bytes=1, verbs_atomics=1, multicast_arrivals=1, ucc_operations=1)


class Cluster(Launcher):
    """`faults` gives a word for some (rank, rail). With `split`, the rails do not reach each other."""

    def __init__(self, nodes: int, rails: int, faults: dict[tuple[int, int], str], split: bool = False,
                 **counters: int) -> None:
        self.nodes, self.rails, self.faults, self.split = nodes, rails, faults, split
        self.counters, self.jobs = {**COUNTERS, **counters}, 0

    def survey(self) -> list[str]:
        lines = [f"verbena-host\t{rank}\tn{rank}\t6.1\t0.1" for rank in range(self.nodes)]
        for rank in range(self.nodes):
            for rail in range(self.rails):
                fault = self.faults.get((rank, rail))
                unused = "is not active (down); check its link" * (fault == "down")
                lines.append(f"verbena-port\t{rank}\tn{rank}\tp{rail}:1\tRoCE\t{50 if fault == 'rate' else 100}\t4096\t"
                             f"10.0.0.0/8\t1.0\t{8 if fault == 'slow' else 16}\t16\t{unused}")
        return lines

    def run(self, roles: dict[int, Role], collective: str, variables: dict[str, str]) -> Outcome:
        self.jobs += 1
        outcome = Outcome({rank: [] for rank in roles})
        fault = {rank: self.faults.get((rank, int(role.port[1]))) for rank, role in roles.items()}
        blocked: set[int] = set()
        waiting = {rank: list(role.peers) for rank, role in roles.items()}
        while ready := [(rank, peers[0]) for rank, peers in waiting.items() if peers and rank < peers[0]
                        and waiting[peers[0]][0] == rank and blocked.isdisjoint((rank, peers[0]))]:
            for pair in ready:
                words = {fault[rank] for rank in pair} | {self.faults.get((-1 - pair[0], pair[1]))}
                cut = "cut" in words or self.split and roles[pair[0]].port != roles[pair[1]].port
                for path, size in STEPS:
                    stalls = cut or "mtu" in words and size > 1024
                    for rank, peer in pair, pair[::-1]:
                        outcome.steps[rank].append(Step(peer, path, size, stalled=True) if stalls else Step(
                            peer, path, size, True, False, 2e-6 + size * (4e-10 if "slow" in words else 2e-10),
                            "wrong" in words and path == "atomics", self.counters, {"symbol_error": "lossy" in words}))
                    if stalls:
                        blocked.update(pair)
                        break
                else:
                    for rank in pair:
                        waiting[rank].pop(0)
        outcome.complete = not blocked
        for rank in roles if collective != "none" else []:
            if not waiting[rank]:
                counters = {**self.counters, "multicast_arrivals": 0} if fault[rank] == "deaf" else self.counters
                outcome.steps[rank].append(Step(EVERYONE, collective, 8, not blocked, counters=counters))
        return outcome


class Conclusions(CommandTest):
    def faults(self, cluster: Cluster) -> list[str]:
        with contextlib.redirect_stderr(io.StringIO()):
            results = Check(cluster).run()
        self.report = full_report(results, "srun", 0)
        return sorted(f"{fault.where}: {fault.what}" for fault in results.faults)

    def test_a_thousand_sound_nodes_take_one_job_for_each_rail_and_two_more(self) -> None:
        cluster = Cluster(1001, 3, {})
        self.assertEqual(self.faults(cluster), [])
        self.assertEqual(cluster.jobs, 5)
        self.assertEqual(self.report.count("proved on 3003 of 3003 ports"), 6)
        self.assertEqual(self.report.count("  across rails  "), 2)

    def test_each_fault_is_put_down_to_its_port_alone(self) -> None:
        # Ranks 0 and 50 are partners, and rank 100 waits for rank 0.
        cluster = Cluster(101, 2, {(0, 0): "cut", (50, 0): "mtu", (7, 0): "lossy", (8, 0): "deaf", (9, 1): "slow",
                                   (10, 1): "wrong", (11, 0): "rate", (12, 1): "down"})
        self.assertEqual(self.faults(cluster), [
            "n0 p0:1: no connection", "n10 p1:1: wrong data", "n11 p0:1: slow link", "n12 p1:1: link down",
            "n50 p0:1: small MTU", "n7 p0:1: packet loss", "n8 p0:1: no multicast", "n9 p1:1: slow link"])
        self.assertIn("8 of its 16 PCIe lanes", self.report)

    def test_small_clusters(self) -> None:
        self.assertEqual(self.faults(Cluster(2, 1, {(1, 0): "mtu"})), ["n0 p0:1 to n1 p0:1: small MTU"])
        for nodes in 3, 4, 5:
            for rank in range(nodes):
                self.assertEqual(self.faults(Cluster(nodes, 1, {(rank, 0): "cut"})), [f"n{rank} p0:1: no connection"])

    def test_a_fault_between_switches_blames_no_port(self) -> None:
        self.assertEqual(self.faults(Cluster(8, 1, {(-1 - 1, 5): "cut"})), ["n1 p0:1 to n5 p0:1: no connection"])

    def test_rails_that_only_seem_to_be_one_network(self) -> None:
        self.assertEqual(self.faults(Cluster(2, 3, {}, split=True)), ["n0 p0:1 to n1 p1:1: separate networks",
                                                                      "n0 p0:1 to n1 p2:1: separate networks"])

    def test_packet_loss_across_rails_is_a_fault_only_if_it_repeats(self) -> None:
        class LossyAcross(Cluster):
            def run(self, roles, collective, variables):
                loses = len({role.port for role in roles.values()}) > 1 and self.losses.pop(0)
                self.faults = {(0, 0): "lossy"} if loses else {}
                return super().run(roles, collective, variables)

        for again, faults in (False, []), (True, ["n0 p0:1 to n1 p1:1: packet loss"]):
            cluster = LossyAcross(2, 2, {})
            cluster.losses = [True, again]
            self.assertEqual(self.faults(cluster), faults)
            self.assertEqual("lost once, and not again" in self.report, not again)

    def test_a_path_that_was_not_taken_is_not_claimed(self) -> None:
        for path, counter in [("UD", "verbs_datagrams"), ("eager", "verbs_messages"), ("rendezvous", "zero_copy_bytes"),
                              ("atomics", "verbs_atomics"), ("multicast", "multicast_arrivals"),
                              ("UCC", "ucc_operations")]:
            self.assertEqual(self.faults(Cluster(3, 1, {}, **{counter: 0})), [])
            self.assertRegex(self.report, f"\n  {path} +not available")
            self.assertEqual(self.report.count("not available"), 1)


class Command(CommandTest):
    def test_a_job_that_stalls_is_ended(self) -> None:
        record = '0: verbena-check {"rank": 0, "event": "begin", "peer": 1, "path": "UD", "bytes": 8}'
        command = shlex.join(["sh", "-c", f"echo {shlex.quote(record)}; sleep 1000"])
        outcome = Launcher(command, Path(), 0.5).run({0: Role("p0:1", [1])}, "none", {})
        self.assertEqual(outcome.steps, {0: [Step(1, "UD", 8, stalled=True)]})

    def test_mistakes_are_named(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for words, message in [(["--check", f"{MPIEXEC} -n 1"], "two or more MPI ranks"),
                                   (["--check", "false"], "exited with status 1"),
                                   (["--check", "--rounds", 2], "takes no --rounds"), (["--timeout", 1], "--check")]:
                self.assertIn(message, self.complaint(BUILD / "bin/verbena-bench", "--output", folder, *words))
