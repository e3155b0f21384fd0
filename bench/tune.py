"""Measures thresholds and the cost model's parameters, and gives the lines of a settings file."""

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
LONG = 256 << 10  # A shorter message says little about bandwidth.
SWITCH_NODES = 16  # The default of VERBENA_COLL_NETWORK_SWITCH_NODES.
REDUCED = 1 << 20  # The bytes of the row reduce-local.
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


def link_parameters(times: Times, largest: int) -> dict[str, float]:
    """Nanoseconds and megabytes a second, from the curves of two ranks. In a stream each end is busy with one
    message at a time."""
    sweeps = curves(times)
    pingpong, stream = sweeps["pingpong"], sweeps["stream"]
    found = {"overhead": 1000 * stream[8], "latency": 1000 * (pingpong[8] - 2 * stream[8])}
    if largest >= LONG:
        found["bandwidth"] = max(pingpong) / pingpong[max(pingpong)]
        found["total_bandwidth"] = max(size / time for size, time in stream.items() if size >= LONG // 4)
        found["rendezvous"] = 1000 * (pingpong[THRESHOLDS[0]] - pingpong[8] - THRESHOLDS[0] / found["total_bandwidth"])
    return found


def cost_model(benchmark: Benchmark, pair: str, group: str) -> dict[str, int]:
    """A link that `pair` does not cross keeps its defaults."""
    rows = ["pingpong-[0-9]*[0-9km]", "pingpong-8", "stream-[0-9]*[0-9km]", "stream-8", "reduce-local"]
    [times] = benchmark.run(pair, rows, "cost model", [{}])
    found = link_parameters(times, benchmark.largest)
    if benchmark.nodes(pair) == 1:
        found = {f"node_{name}": value for name, value in found.items() if name != "rendezvous"}
    else:
        found.pop("bandwidth", None)
        found = {f"network_{name.removeprefix('total_')}": value for name, value in found.items()}
    if "network_bandwidth" in found and (nodes := benchmark.nodes(group)) > 2 * SWITCH_NODES:
        [exchange] = benchmark.run(group, ["alltoall-4k"], "taper", [{"VERBENA_COLL_ALLTOALL": "pairwise"}])
        far_bytes = 4096 * (benchmark.ranks(group) / nodes) ** 2 * (nodes - SWITCH_NODES)
        found["network_far_percent"] = min(100, 100 * far_bytes / exchange["alltoall-4k"] / found["network_bandwidth"])
    found["reduce_bandwidth"] = REDUCED / times["reduce-local"]
    return {f"coll_{name}": max(1, round(value)) for name, value in found.items()}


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
    model = cost_model(benchmark, pair, group)
    yield from (f"{name} = {value}" for name, value in model.items())
    with_model = {f"VERBENA_{name.upper()}": str(value) for name, value in model.items()}
    manual = subprocess.check_output([info, "--markdown"], text=True)
    ranks = benchmark.ranks(group)
    for family in COLLECTIVES:
        name = "coll_" + family.replace("-", "_")
        [(listed, rest)] = re.findall(rf"`VERBENA_{name.upper()}` \| \w+ \| one of ([^;]+)([^|]*)", manual)
        aliases = re.findall(r"(\w+) means", rest)
        algorithms = [each for each in listed.split(", ") if each not in ("multicast", *aliases)]
        results = benchmark.run(group, [f"{family}-[0-9]*[0-9km]", f"{family}-8"], name,
                                [{**with_model, f"VERBENA_{name.upper()}": each} for each in algorithms])
        choices = {each: curves(times)[family] for each, times in zip(algorithms, results)}
        yield f"{name} = {ladder(choices, ranks if family in ('allgather', 'reduce-scatter') else 1)}"
