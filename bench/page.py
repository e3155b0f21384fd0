"""One or more runs as a web page, and its plots alone as an image."""

import math
from html import escape
from itertools import cycle

import report
from jobs import curves, family_and_size, size_text
from results import Run

Curve = dict[int, float]
COLOURS = ["#6a3d9a", "#e66101", "#1b9e77", "#1f78b4", "#777777"]
WIDTH, HEIGHT = 320, 240  # Of one plot.
MEANINGS = {
    "pingpong": "Latency: half the round trip of MPI_Send and MPI_Recv between the pair.",
    "stream": "Bandwidth and message rate: the time for each message, with 64 in flight between the pair.",
    "put": "MPI_Put and MPI_Win_flush between the pair, on a window from MPI_Win_create.",
    "get": "MPI_Get and MPI_Win_flush between the pair, on a window from MPI_Win_create.",
    "put-flush": "MPI_Put of 8 bytes and MPI_Win_flush, on a window from MPI_Win_allocate.",
    "fetch-op": "MPI_Fetch_and_op of 8 bytes and MPI_Win_flush, on a window from MPI_Win_allocate.",
    "fetch-op-win-create": "MPI_Fetch_and_op of 8 bytes and MPI_Win_flush, on a window from MPI_Win_create.",
    "compare-swap": "MPI_Compare_and_swap of 8 bytes and MPI_Win_flush.",
    "accumulate-1m": "MPI_Accumulate that adds 1 MiB of doubles, and MPI_Win_flush.",
    "fence": "MPI_Put of 8 bytes and MPI_Win_fence.",
    "lock-unlock": "An exclusive MPI_Win_lock, MPI_Put of 8 bytes and MPI_Win_unlock.",
    "barrier": "MPI_Barrier in the group.",
    "allreduce": "MPI_Allreduce that sums a vector of this size in the group. It includes writing new input.",
    "bcast": "MPI_Bcast in the group, from each rank in turn. It includes writing new input.",
    "allgather": "MPI_Allgather in the group, of this size from each rank. It includes writing new input.",
    "alltoall": "MPI_Alltoall in the group, of this size from each rank to each. It includes writing new input.",
    "awaited": "MPI_Iallreduce in the group, and MPI_Wait at once.",
    "overlapped": "MPI_Iallreduce, a computation as long as the row “awaited”, and MPI_Wait. If it takes no longer "
                  "than that row, the computation has hidden all of the collective.",
}
STYLE = """body{font-family:sans-serif;max-width:62em;margin:1em auto;padding:0 1em;line-height:1.4}
table{border-collapse:collapse}td,th{padding:.1em 1.2em .1em 0;text-align:left;vertical-align:top}
th{border-bottom:1px solid #999}svg{width:28em;max-width:100%;height:auto}h3{margin-bottom:0}h3+p{margin-top:.2em}
.figures :is(td,th):not(:first-child){text-align:right}section{display:flex;flex-wrap:wrap;align-items:start}
.warning{background:#fff3cd;border-left:4px solid #e66101;padding:.6em}summary{cursor:pointer}
.runs td{white-space:pre-line}td:first-child,.runs td:nth-child(2){white-space:nowrap}"""


def meaning(family: str) -> str:
    form, _, name = family.partition("-")
    if form == "whole":
        return MEANINGS.get(name, "")
    if form == "halves":
        return f"The same bytes as whole-{name}, in two calls on the halves of the buffers."
    return MEANINGS.get(family, "")


def plot(title: str, quantity: str, lines: list[Curve]) -> str:
    """One line for each run, against the size. Both axes are logarithmic."""
    sizes, values = [size for line in lines for size in line], [value for line in lines for value in line.values()]
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
    first, last = min(sizes).bit_length() - 1, max(sizes).bit_length() - 1

    def x(size: int) -> float:
        return round(70 + 230 * (math.log2(size) - first) / max(last - first, 1), 1)

    def y(value: float) -> float:
        return round(190 - 160 * (math.log10(value) - low) / (high - low), 1)

    parts = [f'<text x="70" y="18" font-weight="bold">{escape(title)}</text>',
             '<text x="185" y="226" text-anchor="middle">Size in bytes</text>',
             f'<text transform="translate(16 110) rotate(-90)" text-anchor="middle">{quantity}</text>']
    parts += [f'<path d="M70 {y(10 ** power)}h230" stroke="#ddd"/><text x="65" y="{y(10 ** power) + 4:.0f}" '
              f'text-anchor="end">{10 ** power:g}</text>' for power in range(low, high + 1)]
    parts += [f'<path d="M{x(1 << power)} 190v4" stroke="#555"/><text x="{x(1 << power)}" y="207" '
              f'text-anchor="middle">{size_text(1 << power)}</text>'
              for power in range(first, last + 1, (last - first) // 7 + 1)]
    parts.append('<path d="M70 30v160h230" fill="none" stroke="#555"/>')
    for line, colour in zip(lines, cycle(COLOURS)):
        points = [(x(size), y(value)) for size, value in line.items()]
        parts.append(f'<polyline points="{" ".join(f"{at},{up}" for at, up in points)}" fill="none" '
                     f'stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{at}" cy="{up}" r="2" fill="{colour}"/>' for at, up in points]
    return "".join(parts)


def plots_of(family: str, runs: list[Run]) -> list[str]:
    lines = [curves(run.microseconds).get(family, {}) for run in runs]
    if not any(lines):
        return []
    rates = [{size: report.gigabytes_per_second(size, time) for size, time in line.items()} for line in lines]
    return [plot(f"{family}: time", "Time in µs", lines),
            *[plot(f"{family}: bandwidth", "Bandwidth in GB/s", rates)] * (family in report.WITH_BANDWIDTH)]


def image(width: int, height: int, parts: list[str]) -> str:
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
                      f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11">'
                      f'<rect width="{width}" height="{height}" fill="white"/>', *parts, "</svg>\n"])


def families(runs: list[Run]) -> list[str]:
    return list(dict.fromkeys(family_and_size(row)[0] for run in runs for row in run.microseconds))


def plots(runs: list[Run]) -> str:
    each = [part for family in families(runs) for part in plots_of(family, runs)]
    top = 10 + 20 * len(runs)
    legend = [f'<text x="16" y="{20 * (i + 1)}" font-size="13" fill="{colour}">— {escape(run.title)}: '
              f"{escape(report.origin(run))}</text>" for i, (run, colour) in enumerate(zip(runs, cycle(COLOURS)))]
    return image(3 * WIDTH, top + HEIGHT * math.ceil(len(each) / 3), legend + [
        f'<g transform="translate({WIDTH * (i % 3)} {top + HEIGHT * (i // 3)})">{part}</g>'
        for i, part in enumerate(each)])


def table(header: list[str], lines: list[list[str]], kind: str = "") -> str:
    rows = ("<tr>" + "".join(f"<td>{escape(cell)}" for cell in line) for line in lines)
    return "\n".join([f'<table class="{kind}"><tr>' + "".join(f"<th>{escape(cell)}" for cell in header), *rows,
                      "</table>"])


def sections(runs: list[Run]) -> list[str]:
    """For each family of rows: what it measures, its plots and its figures."""
    header, *lines = report.table(runs)
    header[:1 + 2 * len(runs)] = ["Row", *(cell for run in runs for cell in (f"{run.title}, µs", ""))]
    for line in lines:
        for i, run in enumerate(runs):
            if line[0] in run.microseconds and report.is_noisy(run, line[0]):
                line[1 + 2 * i] += "*"
    legend = " ".join(f'<b style="color:{colour}">—&nbsp;{escape(run.title)}</b>'
                      for run, colour in zip(runs, cycle(COLOURS))) * (len(runs) > 1)
    parts, single = [], []
    for family in families(runs):
        own = [line for line in lines if family_and_size(line[0])[0] == family]
        if not (drawn := plots_of(family, runs)):
            single += [[*line, meaning(family)] for line in own]
            continue
        parts += [f"<h3>{escape(family)}</h3><p>{meaning(family)} {legend}", "<section>",
                  *(image(WIDTH, HEIGHT, [part]) for part in drawn), "</section>",
                  "<details><summary>Figures</summary>", table(header, own, "figures"), "</details>"]
    return parts + ["<h3>Rows of one size</h3>", table([*header, "Meaning"], single)] * bool(single)


def page(runs: list[Run]) -> str:
    facts = [[run.title, *(text or "unknown" for text in (run.date, str(run.rounds or ""))),
              *(f"{report.ranks_and_hosts(run, job)}\n{getattr(run, job)}".strip() for job in ("pair", "group"))]
             for run in runs]
    cliffs = [f"<li>{escape(line)}" for run in runs for line in report.cliffs(run) or [
        f"{run.title} was too noisy to tell." if report.too_noisy(run) else f"{run.title} has none."]]
    return "\n".join([
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>verbena-bench</title><style>{STYLE}</style><h1>verbena-bench</h1>",
        table(["Run", "Date", "Rounds", "The pair, for two-rank rows", "The group, for collectives"], facts, "runs"),
        *(f'<p class="warning">{escape(line)}' for run in runs for line in report.warnings(run)),
        "<h2>Results</h2><p>A time is that of one operation, and the median over the rounds. A row’s name ends in "
        "its size in bytes, where K is 1,024 and M is 1,024 K; a GB is 10<sup>9</sup> bytes. The axes are logarithmic. "
        f"A * marks a time whose rounds differ by over {report.CLIFF - 1:.0%}.", *sections(runs),
        f"<h2>Cliffs</h2><p>A cliff is a size that takes over {report.CLIFF} times as long as a larger one, or as "
        "its two halves.", "<ul>", *cliffs, "</ul>\n"])
