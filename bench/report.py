"""Tables and plots of one or more runs."""

import math
from html import escape
from itertools import cycle

from jobs import Times, curves, family_and_size, size_text

Runs = dict[str, Times]  # By title.
COLOURS = ["#6a3d9a", "#e66101", "#1b9e77", "#1f78b4", "#777777"]
NOISE = 1.25


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def meaning(row: str, times: Times) -> str:
    """The same figure as a rate, or as an overlap."""
    family, size = family_and_size(row)
    if family == "overlapped":
        hidden = 2 - times[row] / times[row.replace(family, "awaited")]
        return f"{min(max(hidden, 0), 1):.0%} hidden"
    if family == "stream" and size < 1024:
        return f"{figure(1 / times[row])} million/s"
    return f"{figure(size / times[row] / 1000)} GB/s" if family in ("pingpong", "stream", "put", "get") else ""


def table(runs: Runs) -> list[list[str]]:
    first, *others = runs.values()
    header = ["Microseconds"]
    for title in runs:
        header += [title, ""]
    lines = [header + ["Ratio to the best other"] * bool(others)]
    for row in dict.fromkeys(row for times in runs.values() for row in times):
        line = [row]
        for times in runs.values():
            line += [figure(times[row]), meaning(row, times)] if row in times else ["", ""]
        rivals = [times[row] for times in others if row in times]
        lines.append(line + [f"{first[row] / min(rivals):.2f}" if rivals and row in first else ""] * bool(others))
    return lines


def cliffs(runs: Runs) -> list[str]:
    """Sizes that are slower than a larger one, or than two halves: as measured if they were, or else doubled."""
    found = []
    for title, times in runs.items():
        families = curves(times)
        for family, curve in families.items():
            if family.startswith(("overlapped", "halves-")):
                continue
            halves = families.get(family.replace("whole-", "halves-")) if family.startswith("whole-") else None
            for size, time in curve.items():
                rivals = {f"at {size_text(larger)}": curve[larger] for larger in curve if larger > size}
                if halves and size in halves:
                    rivals["in two halves"] = halves[size]
                elif size // 2 in curve:
                    rivals[f"for twice {size_text(size // 2)}"] = 2 * curve[size // 2]
                if rivals and time > NOISE * rivals[best := min(rivals, key=rivals.__getitem__)]:
                    found.append(f"{title}: {family} takes {figure(time)} µs at {size_text(size)} and "
                                 f"{figure(rivals[best])} µs {best}")
    return found


def text(runs: Runs) -> str:
    lines = table(runs)
    widths = [max(map(len, column)) for column in zip(*lines)]
    rows = ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines]
    return "\n".join([*rows, *(f"Cliff in {cliff}" for cliff in cliffs(runs))])


def panel(family: str, lines: list[dict[int, float]], left: int, top: int) -> str:
    """Microseconds against bytes, both logarithmic."""
    sizes, times = [size for line in lines for size in line], [time for line in lines for time in line.values()]
    low, high = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1
    first, last = min(sizes).bit_length() - 1, max(sizes).bit_length() - 1

    def x(size: int) -> float:
        return round(50 + 230 * (math.log2(size) - first) / max(last - first, 1), 1)

    def y(time: float) -> float:
        return round(190 - 160 * (math.log10(time) - low) / (high - low), 1)

    parts = [f'<text x="50" y="20" font-weight="bold">{escape(family)}, µs</text>']
    parts += [f'<path d="M50 {y(10 ** power)}h230" stroke="#ddd"/><text x="46" y="{y(10 ** power) + 4:.0f}" '
              f'text-anchor="end">{10 ** power:g}</text>' for power in range(low, high + 1)]
    parts += [f'<text x="{x(1 << power)}" y="206" text-anchor="middle">{size_text(1 << power)}</text>'
              for power in range(first, last + 1, 4)]
    parts += [f'<polyline points="{" ".join(f"{x(size)},{y(time)}" for size, time in line.items())}" fill="none" '
              f'stroke="{colour}" stroke-width="2"/>' for line, colour in zip(lines, cycle(COLOURS))]
    return f'<g transform="translate({left} {top})">{"".join(parts)}</g>'


def plots(runs: Runs) -> str:
    each = [curves(times) for times in runs.values()]
    families = list(dict.fromkeys(family for found in each for family in found))
    height = 30 + 220 * math.ceil(len(families) / 3)
    legend = "".join(f'<tspan dx="20" fill="{colour}">— {escape(title)}</tspan>'
                     for title, colour in zip(runs, cycle(COLOURS)))
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{height}" font-family="sans-serif" '
        f'font-size="11"><rect width="900" height="{height}" fill="white"/><text y="18" font-size="13">{legend}</text>',
        *(panel(family, [found.get(family, {}) for found in each], 300 * (i % 3), 30 + 220 * (i // 3))
          for i, family in enumerate(families)), "</svg>\n"])


def page(runs: Runs) -> str:
    rows = ("<tr>" + "".join(f"<td>{escape(cell)}" for cell in line) for line in table(runs))
    return "\n".join(['<!DOCTYPE html><meta charset="utf-8"><title>verbena-bench</title>',
                      "<style>body{font-family:sans-serif}td+td{text-align:right;padding-left:1em}</style>",
                      plots(runs), *(f"<p>Cliff in {escape(cliff)}" for cliff in cliffs(runs)),
                      "<table>", *rows, "</table>\n"])
