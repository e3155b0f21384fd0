"""verbena-bench --check: tests each port with one partner, and tests again only those that have failed.

A job takes one rail of all nodes at once, so the number of jobs does not grow with the cluster.
"""

import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import check_survey
from check_job import EVERYONE, Launcher, Outcome, Role, Step
from check_link import Link
from check_report import Results, full_report, summary
from check_survey import Finding, Port

TIMEOUT = 8  # Seconds. A lost packet is sent again after one.
MOST_ROUNDS = 6
FEWEST_TO_COMPARE = 3
Pairs = list[tuple[Port, Port]]

# Whether the counters of one rank's step prove that it took the path.
PROOFS: dict[str, Callable[[Counter[str]], bool]] = {
    "UD": lambda count: count["verbs_datagrams"] > 0,
    "eager": lambda count: count["verbs_eager_messages"] > 0 and count["verbs_messages"] > count["verbs_datagrams"],
    "rendezvous": lambda count: min(count["verbs_rendezvous_messages"], count["zero_copy_bytes"],
                                    count["verbs_rdma_bytes"]) > 0,
    "atomics": lambda count: count["verbs_atomics"] > 0,
    "put and get": lambda count: count["verbs_rdma_bytes"] > 0,
    "multicast": lambda count: count["multicast_arrivals"] > 0,
    "UCC": lambda count: count["ucc_operations"] > 0,
}


def pair_up(ports: list[Port], turn: int) -> Pairs:
    """At first a port's partner is half the cluster away, so that the traffic crosses the upper switches."""
    half = len(ports) // 2
    if len(ports) % 2:
        ports = ports[turn % len(ports):] + ports[:turn % len(ports)]
    pairs = [(ports[i], ports[half + (i + turn) % half]) for i in range(half)]
    return pairs + [(ports[-1], ports[0])] * (len(ports) % 2)


class Check:
    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        nodes = check_survey.read_nodes(launcher.survey())
        rails = check_survey.arrange_rails(nodes)
        self.results = Results(nodes, rails, list(check_survey.faults(nodes, rails)),
                               {path: set() for path in PROOFS})
        self.sound: list[list[Port]] = []  # For each rail, the ports that have passed.
        # With no shm, ranks of one host use their adapters too. A rank with no rail can start only with UCX.
        all_have_rails = all(node.rails for node in nodes)
        self.variables = {"VERBENA_NETMOD": "verbs" if all_have_rails else "verbs,ucx", "VERBENA_UCC": "off",
                          "VERBENA_VERBS_RECOVERY": "off",
                          "VERBENA_COLL_BCAST": "multicast", "VERBENA_COLL_ALLREDUCE": "auto"}

    def job(self, label: str, ports: list[Port], pairs: Pairs, collective: str, **variables: str) -> Outcome:
        print(f"{label}: {len(ports)} ports", end="", file=sys.stderr, flush=True)
        roles = {port.rank: Role(port.name) for port in ports}
        for one, other in pairs:
            roles[one.rank].peers.append(other.rank)
            roles[other.rank].peers.append(one.rank)
        start = time.monotonic()
        outcome = self.launcher.run(roles, collective, {**self.variables, **variables})
        took = f"{time.monotonic() - start:.1f} s"
        print(f", {took}", file=sys.stderr)
        self.results.jobs.append((f"{label}: it {outcome.ending}, after {took}", outcome.output))
        for port in ports:
            if port.rank in outcome.hosts and outcome.hosts[port.rank] != port.node.split(" (rank ")[0]:
                raise ValueError(f"rank {port.rank} has moved from {port.node} to {outcome.hosts[port.rank]}; the "
                                 "command must take the same nodes each time, so run the check inside an allocation")
            for step in outcome.steps.get(port.rank, []):
                self.results.counters.setdefault(step.path, Counter()).update(step.counters)
                if step.path in PROOFS and step.ended and not step.wrong and PROOFS[step.path](Counter(step.counters)):
                    self.results.proved[step.path].add(port)
        if not outcome.steps:
            said = [*outcome.complaints.values(), *outcome.output[-1:] * outcome.ending.startswith("exited")]
            self.results.faults.append(Finding(label, "the job did not start", f"It {outcome.ending}; see its output "
                                               "in the report, or raise --timeout", next(iter(said), "")))
        return outcome

    def test_links(self, label: str, pairs: Pairs, collective: str = "none") -> tuple[list[Link], Outcome]:
        outcome = self.job(label, list(dict.fromkeys(port for pair in pairs for port in pair)), pairs, collective)
        links = [Link.of(*pair, outcome) for pair in pairs]
        self.results.links += [(label, link) for link in links]
        return links, outcome

    def test_rail(self, label: str, ports: list[Port]) -> list[Port]:
        """A port is sound once it has passed with anybody, and at fault once it has failed a second time, with a
        sound partner. Returns the sound ones."""
        pending, sound = dict.fromkeys(ports), list[Port]()
        failures: dict[Port, list[Link]] = {port: [] for port in ports}
        bandwidth = latency = 0.0
        first = Outcome()
        for turn in range(MOST_ROUNDS):
            if not pending or not sound and min(map(len, failures.values())) >= min(len(ports), 3):
                break
            # A broken link can end the job, so the ports that were cut short get one without the suspects.
            fresh = [port for port in pending if not failures[port]]
            batch = fresh if len(fresh) > 1 else list(pending)
            pairs = ([(port, sound[(i + turn) % len(sound)]) for i, port in enumerate(batch)] if sound
                     else pair_up(batch, turn))
            links, outcome = self.test_links(label + ", again" * bool(turn), pairs, "none" if turn else "multicast")
            if not outcome.steps:
                return sound
            first = first if turn else outcome
            if not bandwidth and len(finished := [link for link in links if link.finished]) >= FEWEST_TO_COMPARE:
                bandwidth = statistics.median(link.bandwidth for link in finished)
                latency = statistics.median(link.latency for link in finished)
            for link in links:
                link.usual_bandwidth, link.usual_latency = bandwidth, latency
                for port in link.ends:
                    if link.fault():
                        failures[port].append(link)
                    elif link.finished and port in pending:
                        sound.append(port)
                        del pending[port]
            passed = set(sound)
            for port in [port for port in pending if len(failures[port]) > 1]:
                if not passed.isdisjoint(failures[port][-1].ends) and (fault := failures[port][-1].fault(port)):
                    self.results.faults.append(fault)
                    del pending[port]
        self.explain_the_rest(list(pending), set(sound), failures)
        if len(sound) == len(ports) and first.complete:
            self.judge_collective(label, "multicast", sound, first)
        elif len(sound) > 1:
            self.judge_collective(label, "multicast", sound, self.job(f"{label}, multicast", sound, [], "multicast"))
        return sound

    def explain_the_rest(self, undecided: list[Port], sound: set[Port], failures: dict[Port, list[Link]]) -> None:
        faults = []
        for port in undecided:
            link = failures[port][-1] if failures[port] else None
            faults.append((link.fault(None if sound.isdisjoint(link.ends) else port) if link else None)
                          or Finding(str(port), "not tested", "Its jobs ended early; see their output in the report"))
        # A failure between two sound ports lies between their switches, or has passed. Slowness there is no news,
        # since all pairs of the first job share those links.
        for link in [link for port, links in failures.items() for link in links if port == link.ends[0]]:
            if sound.issuperset(link.ends) and (fault := link.fault()) and fault.what != "slow link":
                if fault.what == "packet loss":
                    self.note_single_loss(fault)
                else:
                    faults.append(fault._replace(cause="Both ports work with other partners, so look between their "
                                                 f"switches. {fault.cause}"))
        self.results.faults += dict.fromkeys(faults)

    def note_single_loss(self, loss: Finding) -> None:
        self.results.notes.append(f"Packets were lost once, and not again. {loss.evidence}")

    def judge_collective(self, label: str, path: str, ports: list[Port], outcome: Outcome) -> None:
        if not outcome.steps:
            return
        steps = {port: next((step for step in outcome.steps.get(port.rank, []) if step.peer == EVERYONE),
                            Step(EVERYONE, path, 0)) for port in ports}
        missed = [port for port in ports if port not in self.results.proved[path]]
        if not all(step.ended for step in steps.values()):
            self.results.faults.append(Finding(label, f"{path} did not finish", "Each port works by itself, so look "
                                               "between the switches, and at the job's output in the report",
                                               next(iter(outcome.complaints.values()), "")))
        elif wrong := [port for port in ports if steps[port].wrong]:
            self.results.faults += [Finding(str(port), "wrong data", f"Suspect {path} or Verbena, and send this report")
                                    for port in wrong]
        elif path == "multicast" and 2 * len(missed) < len(ports):
            self.results.faults += [Finding(str(port), "no multicast", "Its switch port does not forward the group: "
                                            "check IGMP snooping or the subnet manager") for port in missed]

    def test_across_rails(self) -> None:
        """Ranks take any port of a network, so two rails that seem to be one network must reach each other."""
        pairs: Pairs = []
        taken: set[int] = set()
        leaders: dict[str, list[Port]] = {}  # The first rail on each network.
        for rail in filter(None, self.sound):
            leader = leaders.setdefault(rail[0].network, rail)
            if leader is rail:
                continue
            pair = next(((one, other) for one in leader if one.rank not in taken for other in rail
                         if other.rank not in taken and other.rank != one.rank and other.network == one.network), None)
            if pair is None:  # The nodes are too few to take all rails in one job.
                self.test_crossings(pairs)
                pairs, taken = [], set()
                pair = next(((one, other) for one in leader for other in rail
                             if other.rank != one.rank and other.network == one.network), None)
            if pair:
                pairs.append(pair)
                taken.update(port.rank for port in pair)
        self.test_crossings(pairs)

    def test_crossings(self, pairs: Pairs) -> None:
        """As on a rail, packet loss is a fault only if it happens again."""
        links = self.test_links("across rails", pairs)[0] if pairs else []
        losses = {link.ends: fault for link in links if (fault := link.fault()) and fault.what == "packet loss"}
        if losses:
            again = self.test_links("across rails, again", list(losses))[0]
            passed = [link.ends for link in again if link.finished and not link.fault()]
            for ends in passed:
                self.note_single_loss(losses[ends])
            links = [link for link in links if link.ends not in passed]
        for link in links:
            if (fault := link.fault()) and fault.what == "no connection":
                self.results.faults.append(fault._replace(
                    what="separate networks", cause=f"Both rails are on {link.ends[0].network}, but they do not reach "
                    "each other: give each its own subnet or subnet prefix, or name two ports in VERBENA_DEVICE"))
            elif fault:
                self.results.faults.append(fault)

    def run(self) -> Results:
        for number, rail in enumerate(self.results.rails, 1):
            if len(rail) > 1:
                self.sound.append(self.test_rail(f"rail {number}", rail))
            else:
                self.results.notes.append(f"{rail[0]} is not tested, since no other node has that rail")
        self.test_across_rails()
        # UCC chooses its own ports, so it runs once, on the nodes whose ports are all sound.
        sound = {port for rail in self.sound for port in rail}
        ports = [node.rails[0] for node in self.results.nodes if node.rails and sound.issuperset(node.rails)]
        if len(ports) > 1:
            self.judge_collective("UCC", "UCC", ports,
                                  self.job("UCC", ports, [], "UCC", VERBENA_UCC="on", VERBENA_COLL_BCAST="auto"))
        return self.results


def main(command: str, prefix: Path, report: Path, timeout: float) -> int:
    """Returns the exit status."""
    report.write_text("")  # A path that cannot be written should fail before the long part.
    # A job has a session of its own, so these signals miss it. It is ended as the exception unwinds.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    start = time.monotonic()
    results = Check(Launcher(command, prefix, timeout)).run()
    report.write_text(full_report(results, command, time.monotonic() - start), encoding="utf-8")
    print(f"{summary(results)}\nThe report is {report}")
    return 1 if results.faults else 0
