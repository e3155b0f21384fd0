"""A run's results, and the file that keeps them."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from jobs import Times

FORMAT = 1


@dataclass
class Run:
    """A file needs only the first two fields."""
    title: str
    microseconds: Times
    date: str = ""
    rounds: int = 0
    pair: str = ""
    group: str = ""
    hosts: dict[str, dict[str, int]] = field(default_factory=dict)  # For "pair" and "group", each host's ranks.
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # The least and most time of a row's rounds.

    def range_of(self, row: str) -> tuple[float, float]:
        return self.ranges.get(row, (self.microseconds[row],) * 2)

    def write(self, path: Path) -> None:
        path.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n")


def read_run(path: Path) -> Run:
    try:
        saved = json.loads((path / "results.json" if path.is_dir() else path).read_bytes())
        run = Run(str(saved["title"]), {str(row): float(time) for row, time in saved["microseconds"].items()},
                  date=str(saved.get("date", "")), rounds=int(saved.get("rounds", 0)),
                  pair=str(saved.get("pair", "")), group=str(saved.get("group", "")))
        run.hosts = {job: {host: int(ranks) for host, ranks in hosts.items()}
                     for job, hosts in saved.get("hosts", {}).items()}
        run.ranges = {row: (float(low), float(high)) for row, (low, high) in saved.get("ranges", {}).items()}
        if saved["format"] != FORMAT or not all(0 < time < math.inf for time in run.microseconds.values()):
            raise ValueError("another format")
        return run
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"{path} has no results in format {FORMAT} ({error}); name a run's --output") from error


def read_runs(paths: list[Path]) -> list[Run]:
    runs: list[Run] = []
    for path in paths:
        run = read_run(path)
        if any(other.title == run.title for other in runs):
            run.title += f" ({path})"
        runs.append(run)
    return runs
