"""The text of docs/procedures.md."""
from fnmatch import fnmatchcase
from pathlib import Path

from description import Procedure, bracketed

PREFACE = """\
# Procedures

Every procedure that Verbena exports, with the version of MPI that introduced it. Each has a `PMPI_` twin, and
† marks one that also has a large form, `_c`. The build makes this page as `procedures.md`.

| Procedure | Since |
|---|---|
"""


def procedure_index(procedures: list[Procedure], path: Path) -> str:
    versions = bracketed(path)
    names = {p.name for p in procedures}

    def since(name: str) -> str:
        return "extension" if name.startswith("MPIX_") else next(
            version for version, patterns in versions if any(fnmatchcase(name[4:], each) for each in patterns))

    listed = sorted((name for name in names if not name.endswith("_c")), key=lambda name: (name[3] == "X", name))
    return PREFACE + "".join(f"| `{name}`{' †' * (name + '_c' in names)} | {since(name)} |\n" for name in listed)
