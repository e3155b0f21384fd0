"""Builds the benchmark for one MPI library, and runs it."""

import os
import re
import shlex
import statistics
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
Times = dict[str, float]  # Microseconds, by row.
UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}
ALIKE = 1.35  # Cache-line times within this factor are the same placement of the cores.


@dataclass(frozen=True)
class Sample:
    microseconds: float
    before: float = 0  # A cache line's nanoseconds; 0 unless two ranks have a core each on one node.
    after: float = 0

    def taken_at(self, line: float) -> bool:
        return all(line / ALIKE <= probe <= line * ALIKE for probe in (self.before, self.after))


def family_and_size(row: str) -> tuple[str, int]:
    """A size of 0 for a row that is of no sweep."""
    found = re.fullmatch(r"(?!match|vector|write|accumulate|iall)(.+)-(\d+)([km]?)", row)
    return (found[1], int(found[2]) * UNITS[found[3]]) if found else (row, 0)


def size_text(size: int) -> str:
    unit = max((unit for unit in UNITS if size >= UNITS[unit]), key=UNITS.__getitem__)
    return f"{size // UNITS[unit]}{unit.upper()}"


def curves(times: Times) -> dict[str, dict[int, float]]:
    found: dict[str, dict[int, float]] = {}
    for row, time in times.items():
        family, size = family_and_size(row)
        if size:
            found.setdefault(family, {})[size] = time
    return found


class Benchmark:
    def __init__(self, mpicc: str, folder: Path, largest: int, rounds: int) -> None:
        self.program, self.largest, self.rounds = folder.resolve() / "bench", largest, rounds
        self.hosts: dict[str, Counter[str]] = {}  # By launcher, the ranks that its last job had on each host.
        self.ranges: dict[str, tuple[float, float]] = {}  # By row, how far its rounds lay apart when it last ran.
        subprocess.run([*shlex.split(mpicc), "-O3", *sorted(HERE.glob("*.c")), "-o", self.program], check=True)

    def job(self, launcher: str, arguments: list[str], label: str, variables: dict[str, str]) -> dict[str, Sample]:
        command = [*shlex.split(launcher), str(self.program), "--sweep", str(self.largest), "--hosts", *arguments]
        times = {}
        self.hosts[launcher] = Counter()
        with subprocess.Popen(command, env={**os.environ, **variables}, stdin=subprocess.DEVNULL,
                              stdout=subprocess.PIPE, text=True) as job:
            for line in job.stdout or []:
                if found := re.fullmatch(r"(\S+) +(\d+\.\d+) +(\d+) +(\d+)\n", line):
                    times[found[1]] = Sample(*map(float, found.groups()[1:]))
                    if sys.stderr.isatty():
                        print(f"\r\033[K{label}: {found[1]}", end="", file=sys.stderr, flush=True)
                elif line.startswith("host "):
                    self.hosts[launcher][line[5:].strip()] += 1
        print("\r\033[K" * sys.stderr.isatty() + f"{label}: {len(times)} rows", file=sys.stderr)
        if job.returncode != 0 or not times:
            raise ValueError(f"{shlex.join(command[:command.index('--sweep')])} failed with status {job.returncode}; "
                             "see its output above, and check the launcher's ranks")
        return times

    def run(self, launcher: str, patterns: list[str], label: str, variants: list[dict[str, str]]) -> list[Times]:
        """The median times with each set of variables. The sets take turns. If the cores move, a row's samples
        from their usual placement are preferred."""
        rounds = [[self.job(launcher, patterns, " ".join([label, *each.values(), f"{number + 1}/{self.rounds}"]), each)
                   for each in variants] for number in range(self.rounds)]
        usual = statistics.median_low(sample.before for jobs in rounds for job in jobs for sample in job.values())

        def median(row: str, samples: list[Sample]) -> float:
            alike = [sample for sample in samples if sample.taken_at(usual)]
            # A quarter at each end is left out, so that more rounds narrow the range and do not widen it.
            times = sorted(sample.microseconds for sample in (alike if len(alike) > 1 else samples))
            self.ranges[row] = times[len(times) // 4], times[-1 - len(times) // 4]
            return statistics.median(sample.microseconds for sample in alike or samples)

        return [{row: median(row, [job[row] for job in jobs]) for row in jobs[0]} for jobs in zip(*rounds)]

    def ranks(self, launcher: str) -> int:
        return len(subprocess.check_output([*shlex.split(launcher), "echo", "rank"], stdin=subprocess.DEVNULL).split())

    def nodes(self, launcher: str) -> int:
        command = [*shlex.split(launcher), "cat", "/proc/sys/kernel/random/boot_id"]
        return len(set(subprocess.check_output(command, stdin=subprocess.DEVNULL).split()))
