"""What one or more runs show, as text: the table, the cliffs, and whether noise hides those."""

from jobs import Times, curves, family_and_size, size_text
from results import Run

CLIFF = 1.25  # A size that takes this many times as long as it need is a cliff.
MOST_NOISY = 0.1  # The share of a run's rows whose rounds may differ by that factor too.
WITH_BANDWIDTH = "pingpong", "stream", "put", "get", "whole-pingpong", "halves-pingpong"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def gigabytes_per_second(size: int, microseconds: float) -> float:
    return size / microseconds / 1000


def rate(row: str, times: Times) -> str:
    """The same figure as a rate, or as an overlap."""
    family, size = family_and_size(row)
    if family == "overlapped":
        hidden = 2 - times[row] / times[row.replace(family, "awaited")]
        return f"{min(max(hidden, 0), 1):.0%} hidden"
    if family == "stream" and size < 1024:
        return f"{figure(1 / times[row])} million/s"
    return f"{figure(gigabytes_per_second(size, times[row]))} GB/s" if family in WITH_BANDWIDTH else ""


def table(runs: list[Run]) -> list[list[str]]:
    first, *others = each = [run.microseconds for run in runs]
    header = ["Microseconds", *(cell for run in runs for cell in (run.title, ""))]
    lines = [header + ["Ratio to the best other"] * bool(others)]
    for row in dict.fromkeys(row for times in each for row in times):
        line = [row]
        for times in each:
            line += [figure(times[row]), rate(row, times)] if row in times else ["", ""]
        rivals = [times[row] for times in others if row in times]
        lines.append(line + [f"{first[row] / min(rivals):.2f}" if rivals and row in first else ""] * bool(others))
    return lines


def cliffs(run: Run) -> list[str]:
    """Sizes that are slower than a larger one, or than two halves: as measured if they were, or else doubled.
    The two must also lie in that order in all the rounds that `Run.ranges` covers."""
    if too_noisy(run):
        return []
    found = []
    families = curves(run.microseconds)
    ranges = {family_and_size(row): run.range_of(row) for row in run.microseconds}
    for family, curve in families.items():
        if family.startswith(("overlapped", "halves-")):
            continue
        halves = family.replace("whole-", "halves-")
        for size, time in curve.items():
            rivals = [(f"at {size_text(larger)}", 1, family, larger) for larger in curve if larger > size]
            if halves != family and size in families.get(halves, {}):
                rivals.append(("in two halves", 1, halves, size))
            elif size // 2 in curve:
                rivals.append((f"for twice {size_text(size // 2)}", 2, family, size // 2))
            faster = {words: factor * families[name][at] for words, factor, name, at in rivals
                      if factor * ranges[name, at][1] < ranges[family, size][0]}
            if faster and time > CLIFF * faster[best := min(faster, key=faster.__getitem__)]:
                found.append(f"Cliff in {run.title}: {family} takes {figure(time)} µs at {size_text(size)} and "
                             f"{figure(faster[best])} µs {best}")
    return found


def is_noisy(run: Run, row: str) -> bool:
    low, high = run.range_of(row)
    return high > CLIFF * low


def too_noisy(run: Run) -> str:
    """The evidence, or nothing if the run can show cliffs."""
    rows = [row for row in run.microseconds if family_and_size(row)[1]]
    noisy = sum(is_noisy(run, row) for row in rows)
    evidence = f"In {noisy} of its {len(rows)} sizes the rounds differ by over {CLIFF - 1:.0%}, as much as a cliff."
    return evidence if noisy > MOST_NOISY * len(rows) else ""


def warnings(run: Run) -> list[str]:
    if run.rounds == 1:
        return [f"Warning: {run.title} has one round, which cannot tell a cliff from noise. Use --rounds 3 or more."]
    if evidence := too_noisy(run):
        return [f"Warning: {run.title} was too noisy to show cliffs, so none is listed. {evidence} Run it on idle "
                "nodes with a core for each rank, or with more --rounds."]
    return []


def ranks_and_hosts(run: Run, job: str) -> str:
    """For the job "pair" or "group". It is empty if that has not run, or the file does not say."""
    hosts = list(run.hosts.get(job, {}))
    if not hosts:
        return ""
    ranks = sum(run.hosts[job].values())
    names = ", ".join(hosts) if len(hosts) <= 3 else f"{len(hosts)} hosts, {hosts[0]} to {hosts[-1]}"
    return f"{ranks} rank{'s' * (ranks != 1)} on {names}"


def origin(run: Run) -> str:
    jobs = [f"{job}: {text}" for job in ("pair", "group") if (text := ranks_and_hosts(run, job))]
    return "; ".join(filter(None, [run.date, *jobs])) or "date and hosts not recorded"


def text(runs: list[Run]) -> str:
    lines = table(runs)
    widths = [max(map(len, column)) for column in zip(*lines)]
    rows = ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines]
    return "\n".join([*(f"{run.title}: {origin(run)}" for run in runs), *rows,
                      *(line for run in runs for line in cliffs(run) + warnings(run))])
