"""What --check prints, and the report that it writes."""

import os
import re
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from check_link import Link
from check_survey import Finding, Node, Port

MOST_NAMES, MOST_OUTPUT = 8, 200
# Why a path whose data was right may have gone another way.
EXCUSES = {
    "UD": "no message was sent as a datagram",
    "eager": "no eager message was sent over an RC queue pair; see VERBENA_EAGER_LIMIT",
    "rendezvous": "long messages were copied, not read by RDMA; see ulimit -l",
    "atomics": "the adapter did not carry them out; see VERBENA_VERBS_ATOMICS",
    "put and get": "they did not go by RDMA over verbs; see ulimit -l",
    "multicast": "no datagram of the group arrived; check IGMP snooping or the subnet manager",
    "UCC": "it carried out no collective",
}


@dataclass
class Results:
    nodes: list[Node]
    rails: list[list[Port]]
    faults: list[Finding]
    proved: dict[str, set[Port]]  # For each path, the ports whose counters show that it carried right data.
    counters: dict[str, Counter[str]] = field(default_factory=dict)  # By path, summed over all ranks.
    notes: list[str] = field(default_factory=list)
    links: list[tuple[str, Link]] = field(default_factory=list)  # With the job's label.
    jobs: list[tuple[str, list[str]]] = field(default_factory=list)  # How each ended, and its output.


def columns(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def path_verdict(results: Results, path: str) -> str:
    whole = f"{len(results.nodes)} nodes" if path == "UCC" else f"{sum(map(len, results.rails))} ports"
    if results.proved[path]:
        return f"proved on {len(results.proved[path])} of {whole}"
    if not results.counters.get(path):
        return "not reached"
    if path in ("atomics", "put and get", "multicast") and not all(node.rails for node in results.nodes):
        return "not available: a node has no rail, so the jobs use UCX for this; mend it or leave it out"
    said = (found[1] for _, output in results.jobs for line in output
            if (found := re.search(f"go without {path}: (.*)", line)))
    return f"not available: {next(said, EXCUSES[path])}"


def rail_verdict(results: Results, rail: list[Port]) -> str:
    text = f"{len(rail)} ports, such as {rail[0]}: {rail[0].kind}, {rail[0].gigabits:g} Gb/s, on {rail[0].network}"
    ports = set(rail)
    if links := [link for _, link in results.links if link.finished and ports.issuperset(link.ends)]:
        text += (f"; median {statistics.median(link.latency for link in links):.3g} µs, "
                 f"{statistics.median(link.bandwidth for link in links):.3g} Gb/s")
    return text


def summary(results: Results, most: int = MOST_NAMES) -> str:
    """It gives at most `most` faults of each kind."""
    lines = [f"{len(results.nodes)} nodes"]
    lines += columns([[f"rail {number}", rail_verdict(results, rail)] for number, rail in enumerate(results.rails, 1)])
    lines += ["Paths", *columns([[path, path_verdict(results, path)] for path in results.proved])]
    lines += [f"Note: {note}." for note in results.notes[:most]]
    shown: Counter[str] = Counter()
    for fault in results.faults:
        shown[fault.what] += 1
        if shown[fault.what] <= most:
            lines += [f"FAULT {fault.where}: {fault.what}", f"  {fault.cause}."]
            lines += [f"  {fault.evidence}."] * bool(fault.evidence)
    lines += [f"The report has {count - most} more of: {what}" for what, count in shown.items() if count > most]
    return "\n".join([*lines, f"{len(results.faults) or 'No'} fault{'s' * (len(results.faults) != 1)} found"])


def link_row(label: str, link: Link) -> list[str]:
    fault = link.fault()
    return [label, str(link), f"{link.latency:.3g} µs", f"{link.bandwidth:.3g} Gb/s",
            fault.what if fault else "passed" if link.finished else "cut short"]


def full_report(results: Results, command: str, seconds: float) -> str:
    sections = {
        "Settings": [f"  {name}={value}" for name, value in sorted(os.environ.items())
                     if name.startswith(("VERBENA_", "UCX_", "UCC_"))],
        "Nodes": columns([[node.name, f"rank {node.rank}", node.software] for node in results.nodes]),
        "Ports": columns([[str(port), port.kind, f"{port.gigabits:g} Gb/s", f"MTU {port.mtu}", port.network,
                           f"firmware {port.firmware or '?'}", f"PCIe x{port.lanes or '?'}", port.unused or "a rail"]
                          for node in results.nodes for port in node.ports]),
        "Counters, summed over the ranks": columns(
            [[path, ", ".join(f"{name} {count}" for name, count in counts.items() if count)]
             for path, counts in results.counters.items()]),
        "Links": columns([link_row(*each) for each in results.links]),
        "Jobs": [line for ending, output in results.jobs
                 for line in [f"  {ending}", *(f"    {each}" for each in output[:MOST_OUTPUT])]],
    }
    lines = [f"verbena-bench --check: {command}",
             f"{time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime())}, after {seconds:.0f} s", "",
             summary(results, len(results.faults) + len(results.notes))]
    for title, body in sections.items():
        lines += ["", title, *body]
    return "\n".join([*lines, ""])
