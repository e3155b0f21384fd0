"""Measures thresholds, and gives the lines of a settings file."""

import math
import re
import statistics
import subprocess
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from jobs import Benchmark, Times, curves, family_and_size, size_text

MARGIN = 0.9  # Another choice must take less than this share of the default's time.
COLLECTIVES = ["bcast", "reduce", "allreduce", "gather", "allgather", "scatter", "alltoall", "reduce-scatter", "scan"]
PROTOCOLS = {"eager_limit": ["16K", "64K", "1M"], "shm_pool_size": ["256K", "2M", "8M"]}
THRESHOLDS = [16 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10]  # Above the default, up to the eager limit.


def ladder(choices: dict[str, dict[int, float]], scale: int) -> str:
    """The best choice at each size. One that wins at a single size is noise. `scale` turns a row's size into
    the one that the library chooses by."""
    usual = choices["auto"]
    best = {size: min(choices, key=lambda name: choices[name][size] / (1 if name == "auto" else MARGIN))
            for size in usual}
    steady = {size: name if name in (best.get(size // 2), best.get(size * 2)) else "auto"
              for size, name in best.items()}
    steps = [(name, max(sizes)) for name, sizes in groupby(steady, steady.__getitem__)]
    steps = steps[:-1] if steps[-1][0] == "auto" else steps
    return ",".join([*(f"{name}:{size_text(1 << (size * scale - 1).bit_length())}" for name, size in steps), "auto"])


def rendezvous_threshold(usual: Times, eager: Times) -> int | None:
    """The size up to which sending eagerly is clearly faster, going up from the default threshold."""
    best = None
    for size in THRESHOLDS:
        ratios = [eager[row] / usual[row] for row in usual if family_and_size(row)[1] == size]
        if not ratios or statistics.geometric_mean(ratios) >= MARGIN:
            break
        best = size
    return best


def settings(benchmark: Benchmark, info: Path, pair: str, group: str) -> Iterator[str]:
    for name, values in PROTOCOLS.items():
        variants = [{f"VERBENA_{name.upper()}": value} for value in ["", *values]]
        usual, *others = benchmark.run(pair, ["pingpong-*[km]", "stream-*[km]", "stream-8"], name, variants)
        ratio, value = min((math.prod(times[row] / usual[row] for row in usual) ** (1 / len(usual)), value)
                           for times, value in zip(others, values))
        yield f"{name} = {value}" if ratio < MARGIN else f"# {name}: the default is as good"
    name = "rendezvous_threshold"
    rows = [f"{family}-{size >> 10}k" for family in ("pingpong", "stream") for size in THRESHOLDS
            if size <= benchmark.largest]
    variants = [{f"VERBENA_{name.upper()}": size_text(size)} for size in (THRESHOLDS[0] // 2, THRESHOLDS[-1])]
    threshold = rendezvous_threshold(*benchmark.run(pair, rows, name, variants)) if rows else None
    yield f"{name} = {size_text(threshold)}" if threshold else f"# {name}: no higher one was found faster"
    manual = subprocess.check_output([info, "--markdown"], text=True)
    ranks = benchmark.ranks(group)
    for family in COLLECTIVES:
        name = "coll_" + family.replace("-", "_")
        [(listed, rest)] = re.findall(rf"`VERBENA_{name.upper()}` \| \w+ \| one of ([^;]+)([^|]*)", manual)
        aliases = re.findall(r"(\w+) means", rest)
        algorithms = [each for each in listed.split(", ") if each not in ("multicast", *aliases)]
        results = benchmark.run(group, [f"{family}-[0-9]*[0-9km]", f"{family}-8"], name,
                                [{f"VERBENA_{name.upper()}": each} for each in algorithms])
        choices = {each: curves(times)[family] for each, times in zip(algorithms, results)}
        yield f"{name} = {ladder(choices, ranks if family in ('allgather', 'reduce-scatter') else 1)}"
