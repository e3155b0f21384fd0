"""Starts the jobs of --check, collects what their ranks print, and ends a job that has stalled."""

import json
import os
import re
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

EVERYONE = -1  # The peer of a collective step.
# Multiples of the timeout. A launcher may need long to start, and a multicast join or UCC to be set up.
START_FACTOR, COLLECTIVE_FACTOR = 8, 3
GRACE = 3  # Seconds for a job to exit by itself, or after a signal.
RECORD = re.compile(r"verbena-check (\{.*\})")
ERROR = re.compile(r"Verbena rank (\d+): (?!warning: |\d\d:\d\d:)(.+)")  # Not a warning or a line of the log.


@dataclass
class Step:
    """One path at one size, as one rank saw it. bench/check/record.h has the meanings."""
    peer: int
    path: str
    size: int
    ended: bool = False
    stalled: bool = False  # It has not ended, and has had its time.
    seconds: float = 0
    wrong: int = 0
    counters: dict[str, int] = field(default_factory=dict)
    errors: dict[str, int] = field(default_factory=dict)


@dataclass
class Outcome:
    steps: dict[int, list[Step]] = field(default_factory=dict)  # By rank.
    hosts: dict[int, str] = field(default_factory=dict)  # By rank.
    complaints: dict[int, str] = field(default_factory=dict)  # The library's first error, by rank.
    output: list[str] = field(default_factory=list)  # All lines but the records.
    ending: str = ""
    complete: bool = False  # Every rank has taken all its steps.


@dataclass
class Role:
    port: str
    peers: list[int] = field(default_factory=list)


class Launcher:
    def __init__(self, command: str, prefix: Path, timeout: float) -> None:
        self.command, self.prefix, self.timeout = shlex.split(command), prefix, timeout

    def watch(self, words: list[str], variables: dict[str, str], take: Callable[[str], None],
              patience: Callable[[], float]) -> str:
        """Gives each line to `take`, until the job ends or has been silent for `patience`. Says how it ended."""
        # In a group of its own, a launcher behind a wrapper script can be signalled too.
        with subprocess.Popen([*self.command, *words], env={**os.environ, **variables}, stdin=subprocess.DEVNULL,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True) as job:
            assert job.stdout
            try:
                rest = b""
                while select.select([job.stdout], [], [], max(patience(), 0))[0]:
                    if not (data := os.read(job.stdout.fileno(), 1 << 16)):
                        take(rest.decode(errors="replace"))
                        return f"exited with status {job.wait(GRACE)}"
                    *lines, rest = (rest + data).split(b"\n")
                    for line in lines:
                        take(line.decode(errors="replace"))
            except subprocess.TimeoutExpired:
                pass
            finally:
                for number in signal.SIGTERM, signal.SIGKILL:
                    if job.poll() is None:
                        os.killpg(job.pid, number)
                        with suppress(subprocess.TimeoutExpired):
                            job.wait(3 * GRACE)
        return "was ended after it had fallen silent"

    def survey(self) -> list[str]:
        lines: list[str] = []
        ending = self.watch([str(self.prefix / "bin/verbena-info"), "--ports"], {}, lines.append,
                            lambda: START_FACTOR * self.timeout)
        if ending != "exited with status 0":
            raise ValueError("\n".join([f"{shlex.join(self.command)} verbena-info --ports {ending}; check that the "
                                        f"command starts tasks, and that all nodes see {self.prefix}",
                                        *[line for line in lines if line and "\t" not in line][:20]]))
        return lines

    def run(self, roles: dict[int, Role], collective: str, variables: dict[str, str]) -> Outcome:
        outcome = Outcome()
        heard: dict[int, float] = {}
        starting, linking, running = set(roles), set(roles), set(roles)
        last = time.monotonic()

        def take(line: str) -> None:
            nonlocal last
            try:
                record = json.loads(found[1]) if (found := RECORD.search(line)) else None
            except ValueError:
                record = None  # The launcher has cut the line.
            if record is None:
                outcome.output += [line] * bool(line)
                if error := ERROR.search(line):
                    outcome.complaints.setdefault(int(error[1]), error[2])
                return
            rank = record["rank"]
            last = heard[rank] = time.monotonic()
            steps = outcome.steps.setdefault(rank, [])
            starting.discard(rank)
            if record["event"] == "done" or record.get("peer") == EVERYONE:
                linking.discard(rank)
            if record["event"] == "done":
                running.discard(rank)
            elif record["event"] == "start":
                outcome.hosts[rank] = record["host"]
            elif record["event"] == "begin":
                steps.append(Step(record["peer"], record["path"], record["bytes"]))
            elif steps:
                steps[-1] = Step(steps[-1].peer, steps[-1].path, steps[-1].size, True, False, record["seconds"],
                                 record["wrong"], record["counters"], record["errors"])

        def patience() -> float:
            factor = START_FACTOR if starting else 1 if linking else COLLECTIVE_FACTOR
            return last + (factor * self.timeout if running else GRACE) - time.monotonic()

        words = [",".join(map(str, [rank, role.port, *role.peers])) for rank, role in roles.items()]
        outcome.ending = self.watch([str(self.prefix / "libexec/verbena-check"), collective, *words], variables, take,
                                    patience)
        outcome.complete = not running
        for rank, steps in outcome.steps.items():
            if steps and not steps[-1].ended:
                steps[-1].stalled = time.monotonic() - heard[rank] >= self.timeout
        return outcome
