"""What the test of one link between two ports shows, and the likely cause if it has failed."""

from collections import Counter
from dataclasses import dataclass

from check_job import Outcome, Step
from check_survey import Finding, Port

LAST_PATH = "put and get"
# A link is slow below this share of the usual bandwidth, or above this multiple of the usual latency. The
# first catches half the lanes. The second leaves room for more switches on the way.
SLOW_BANDWIDTH, SLOW_LATENCY = 0.7, 4


@dataclass
class Link:
    ends: tuple[Port, Port]  # The lower rank, which sends first and checks the data, comes first.
    steps: tuple[list[Step], list[Step]]
    complaint: str
    # Of the links on its rail. They stay 0 if there are too few to compare.
    usual_bandwidth: float = 0
    usual_latency: float = 0

    @staticmethod
    def of(one: Port, other: Port, outcome: Outcome) -> "Link":
        low, high = sorted((one, other), key=lambda port: port.rank)
        steps = [[step for step in outcome.steps.get(own.rank, []) if step.peer == peer.rank]
                 for own, peer in ((low, high), (high, low))]
        complaints = [outcome.complaints.get(port.rank, "") for port, own in zip((low, high), steps)
                      if own and not own[-1].ended]
        return Link((low, high), (steps[0], steps[1]), max(complaints, default=""))

    def __str__(self) -> str:
        return f"{self.ends[0]} to {self.ends[1]}"

    def one_way(self, path: str) -> tuple[int, float]:
        """The bytes and seconds of the path's first step."""
        return next(((step.size, step.seconds / 2) for step in self.steps[0] if step.path == path), (0, 0))

    @property
    def latency(self) -> float:
        """In microseconds."""
        return 1e6 * self.one_way("eager")[1]

    @property
    def bandwidth(self) -> float:
        """In Gb/s."""
        size, seconds = self.one_way("rendezvous")
        return 8e-9 * size / seconds if seconds else 0

    @property
    def finished(self) -> bool:
        return all(own and own[-1].ended and own[-1].path == LAST_PATH for own in self.steps)

    def losses(self, end: int) -> Counter[str]:
        """The first step is left out, since late packets from the port's previous partner may fall into it."""
        return sum((Counter(step.errors) for step in self.steps[end][1:]), Counter())

    def stop(self) -> Step | None:
        """Where the link has failed. Not if one end was still busy elsewhere, or the job was cut short."""
        if self.finished or not all(self.steps):
            return None
        stopped = [own[-1] for own in self.steps if not own[-1].ended]
        return stopped[0] if stopped and (self.complaint or all(step.stalled for step in stopped)) else None

    def fault(self, where: Port | None = None) -> Finding | None:
        """`where` is the end that is known to be at fault."""
        def finding(what: str, cause: str, evidence: str) -> Finding:
            said = f". The library said: {self.complaint}" if self.complaint else ""
            return Finding(str(where or self), what, cause, f"From {self}, {evidence}{said}")

        if wrong := next((step for own in self.steps for step in own if step.wrong), None):
            return finding("wrong data", "Links have checksums, so suspect the adapter, the memory or Verbena, and "
                           "send this report", f"{wrong.path} gave {wrong.wrong} wrong result(s) at {wrong.size} bytes")
        stop = self.stop()
        # The other end may already have counted packets of the step that stalled.
        if stop and not self.losses(0) and (cause := self.cause_of_stop(stop)):
            return finding(*cause, f"{stop.path} stalled at {stop.size} bytes")
        if self.losses(0) or self.losses(1):
            counted = [f"{port} counted " + ", ".join(f"{name} {count}" for name, count in self.losses(end).items())
                       for end, port in enumerate(self.ends) if self.losses(end)]
            return finding("packet loss", "A bad cable, transceiver or switch port; on RoCE also flow control that "
                           "is off for VERBENA_VERBS_TRAFFIC_CLASS", "; ".join(counted))
        if stop:
            return finding("stall", "Short messages pass. Read the kernel's log on both nodes for IOMMU or "
                           "registration errors, and check ulimit -l", f"{stop.path} stalled at {stop.size} bytes")
        if self.finished and (self.bandwidth < SLOW_BANDWIDTH * self.usual_bandwidth
                              or 0 < SLOW_LATENCY * self.usual_latency < self.latency):
            narrow = [f"{port} has {port.lanes} of its {port.most_lanes} PCIe lanes: reseat the adapter"
                      for port in self.ends if port.lanes != port.most_lanes and where in (port, None)]
            return finding("slow link", narrow[0] if narrow else "A slow or congested switch port, or other work or "
                           "power saving on the node", f"{self.bandwidth:.3g} Gb/s and {self.latency:.3g} µs, where "
                           f"{self.usual_bandwidth:.3g} and {self.usual_latency:.3g} are usual")
        return None

    def cause_of_stop(self, stop: Step) -> tuple[str, str] | None:
        passed = max((step.size for step in self.steps[0] if step.ended), default=0)
        if not passed and self.ends[0].network != self.ends[1].network:
            return "no connection", (f"The ports are on {self.ends[0].network} and {self.ends[1].network}: check "
                                     "the addresses, the cabling and the routes")
        if not passed:
            return "no connection", ("The link is up but nothing passes: check the switch port, its VLAN or "
                                     "partition, and the switch's uplinks")
        if stop.path in ("UD", "eager") and stop.size > passed >= 256:
            return "small MTU", (f"A switch port on the way drops long packets: raise its MTU, or set "
                                 f"VERBENA_VERBS_MTU={passed} on all ranks")
        return None
