"""The cluster's ports as verbena-info --ports lists them, and the faults that show without any traffic."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

Value = TypeVar("Value", int, float, str)


class Finding(NamedTuple):
    where: str
    what: str
    cause: str  # The likely one, with its remedy.
    evidence: str = ""


class Port(NamedTuple):
    node: str
    rank: int  # The one that tests this node.
    name: str
    kind: str
    gigabits: float
    mtu: int
    network: str
    firmware: str
    lanes: str  # Of PCIe; empty if sysfs does not say.
    most_lanes: str
    unused: str  # Why no rank would use it; empty for a rail.

    def __str__(self) -> str:
        return f"{self.node} {self.name}"


@dataclass
class Node:
    name: str
    rank: int
    software: str
    ports: list[Port] = field(default_factory=list)

    @property
    def rails(self) -> list[Port]:
        return sorted((port for port in self.ports if not port.unused), key=lambda port: (port.network, port.name))


def usual(values: Iterable[Value]) -> Value:
    """The most common value, or the greatest of several."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def read_nodes(lines: list[str]) -> list[Node]:
    """Each host's lowest rank stands for it. On a single host, every rank counts as a node."""
    rows = [found[0].split("\t") for line in lines if (found := re.search(r"verbena-(host|port)\t\d+\t.*", line))]
    tasks = sorted((int(row[1]), row[2], row[3], row[4]) for row in rows if row[0] == "verbena-host" and len(row) == 5)
    if len(tasks) < 2 or [task[0] for task in tasks] != list(range(len(tasks))):
        raise ValueError(f"the command started {len(tasks)} task(s), numbered {[task[0] for task in tasks[:8]]}; "
                         "--check needs two or more MPI ranks, best one on each node")
    one_host = len({task[1] for task in tasks}) == 1
    by_name: dict[str, Node] = {}
    for rank, host, kernel, version in tasks:
        name = f"{host} (rank {rank})" if one_host else host
        by_name.setdefault(name, Node(name, rank, f"Verbena {version}, Linux {kernel}"))
    nodes = {node.rank: node for node in by_name.values()}
    for row in rows:
        if row[0] == "verbena-port" and (node := nodes.get(int(row[1]))):
            name, kind, gigabits, mtu, network, firmware, lanes, most_lanes, unused = (*row[3:], "")[:9]
            node.ports.append(Port(node.name, node.rank, name, kind, float(gigabits), int(mtu), network, firmware,
                                   lanes, most_lanes, unused))
    # A node whose InfiniBand is down may have taken a RoCE port, which reaches none of the others.
    if kinds := Counter(node.rails[0].kind for node in nodes.values() if node.rails):
        kind = min(kinds, key=lambda each: (-kinds[each], each))
        for node in nodes.values():
            node.ports = [port._replace(unused=f"is on {port.kind}, and most nodes are on {kind}")
                          if not port.unused and port.kind != kind else port for port in node.ports]
    return list(nodes.values())


def arrange_rails(nodes: list[Node]) -> list[list[Port]]:
    """Each rail has at most one port of each node. A node that lacks some puts the rest where their like are."""
    rails: list[list[Port]] = [[] for _ in range(max(len(node.rails) for node in nodes))]
    seen: list[Counter[str]] = [Counter() for _ in rails]
    for node in sorted(nodes, key=lambda node: -len(node.rails)):
        free = list(range(len(rails)))
        for port in node.rails:
            index = max(free, key=lambda each: (seen[each][port.network] > 0, seen[each][port.name]))
            free.remove(index)
            rails[index].append(port)
            seen[index].update([port.network, port.name])
    return [sorted(rail, key=lambda port: port.rank) for rail in rails]


def faults(nodes: list[Node], rails: list[list[Port]]) -> Iterator[Finding]:
    expected = max(1, usual(len(node.rails) for node in nodes))
    names = {port.name for rail in rails for port in rail}
    for node in nodes:
        if len(node.rails) >= expected:
            continue
        count = f"The node has {len(node.rails)} rail(s) of {expected}"
        unused = [port for port in node.ports if port.unused]
        # A port that no node uses is probably not meant to be cabled.
        for port in [port for port in unused if port.name in names] or unused:
            if port.unused.startswith("is active"):
                yield Finding(str(port), "passed over", "It lacks an address, or its link came up slower than the "
                              "node's others: check its IP configuration and its cable", f"{count}. It {port.unused}")
            else:
                what = "link down" if port.unused.startswith("is not active") else "unusable"
                yield Finding(str(port), what, f"It {port.unused}", count)
        if not unused:
            yield Finding(node.name, "adapter missing", "Check that the adapter is seated and its driver loaded", count)
    for rail in rails:
        gigabits, mtu = usual(port.gigabits for port in rail), usual(port.mtu for port in rail)
        for port in rail:
            if port.gigabits < gigabits:
                yield Finding(str(port), "slow link", "It came up with fewer or slower lanes: reseat or replace the "
                              "cable", f"{port.gigabits:g} Gb/s, where most have {gigabits:g}")
            if port.mtu < mtu:
                yield Finding(str(port), "small MTU", "Its interface is set up differently: give it the others' MTU",
                              f"MTU {port.mtu}, where most have {mtu}")
