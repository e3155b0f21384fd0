"""Reads the API description; spec/README.md gives its grammar."""
import re
from dataclasses import dataclass, replace
from pathlib import Path

from kinds import NUMBERS

ENTRY = re.compile(r"(?:(callback|collective|quick_collective|mpi1|c_only|quick) )?"
                   r"(MPIX?_\w+)\((.*)\)(?: -> (\w+))?(?: = ([\w<|>]+))?")
PARAMETER = re.compile(r"(?:(out|inout) )?(\w+|\.\.\.)(\?)?(?: ([\w:]+))?(?:\[(\w*)\])?")


@dataclass(frozen=True)
class Parameter:
    direction: str
    kind: str
    optional: bool
    name: str
    length: str | None  # None for a scalar, empty for an array of unstated length.

    @property
    def written(self) -> bool:
        return self.direction != "in"

    @property
    def has_large_form(self) -> bool:
        return self.kind == "data" or (self.kind in NUMBERS and bool(NUMBERS[self.kind].large_type))


@dataclass(frozen=True)
class Procedure:
    name: str
    area: str
    parameters: tuple[Parameter, ...]
    result: str | None  # None if it returns an error code.
    implementation: str
    large: bool = False
    form: int | None = None  # For a collective: how many of its last parameters say which form it is.
    prefix: str | None = None

    @property
    def arguments(self) -> list[Parameter]:
        """The parameters, with each `data` as the three that C has."""
        arguments = []
        for p in self.parameters:
            if p.kind == "data":
                buffer, count, datatype = p.name.split(":")
                arguments += [replace(p, kind="buffer", name=buffer), Parameter("in", "count", False, count, None),
                              Parameter("in", "datatype", False, datatype, None)]
            else:
                arguments.append(p)
        return arguments


@dataclass(frozen=True)
class Callback:
    name: str
    declaration: str


@dataclass(frozen=True)
class Constant:
    name: str
    c_type: str
    value: int

    @property
    def is_ulfm(self) -> bool:
        return self.name.startswith(("MPIX_ERR_", "MPIX_FT"))


def entries(path: Path) -> list[str]:
    """The file's entries, without comments and each on one line."""
    text = re.sub(r"#.*", "", path.read_text())
    return [line.strip() for line in re.sub(r"\s*\n +", " ", text).splitlines() if line.strip()]


def matched(pattern: re.Pattern[str], text: str, path: Path) -> re.Match[str]:
    match = pattern.fullmatch(text.strip())
    if not match:
        raise SystemExit(f"{path}: cannot read '{text}'; README.md beside it gives the grammar")
    return match


def read_parameter(text: str, path: Path) -> Parameter:
    direction, kind, optional, name, length = matched(PARAMETER, text, path).groups()
    return Parameter(direction or "in", kind, bool(optional), name or kind.removeprefix("raw_"), length)


def forms(blocking: Procedure) -> list[Procedure]:
    """A collective's blocking, nonblocking and persistent procedures."""
    family, name = blocking.name.split("_", 1)
    info = Parameter("in", "info", True, "info", None)
    request = Parameter("out", "request", False, "request", None)
    extras = {name: (), f"I{name.lower()}": (request,), f"{name}_init": (info, request)}
    return [
        replace(blocking, name=f"{family}_{form}", parameters=blocking.parameters + extra, form=len(extra),
                prefix="quick" if blocking.prefix == "quick_collective" and not extra else "collective")
        for form, extra in extras.items()
    ]


def read_api(folder: Path) -> tuple[list[Procedure], list[Callback]]:
    described: list[Procedure] = []
    callbacks: list[Callback] = []
    for path in sorted(folder.glob("*.api")):
        for entry in entries(path):
            prefix, name, listed, result, implementation = matched(ENTRY, entry, path).groups()
            if prefix == "callback":
                callbacks.append(Callback(name, f"typedef {result or 'int'}({name})({listed});"))
                continue
            parameters = tuple(read_parameter(text, path) for text in listed.split(",") if text.strip())
            implementation = implementation or name.split("_", 1)[1].lower()
            procedure = Procedure(name, path.stem, parameters, result, implementation, prefix=prefix)
            described += forms(procedure) if prefix in ("collective", "quick_collective") else [procedure]

    names = {procedure.name for procedure in described}
    if len(names) != len(described):
        raise SystemExit(f"{folder}: a procedure is described twice")
    procedures = []
    for p in described:
        procedures.append(p)
        if any(parameter.has_large_form for parameter in p.parameters) and p.name + "_c" not in names:
            procedures.append(replace(p, name=p.name + "_c", large=True))
    return procedures, callbacks


def bracketed(path: Path) -> list[tuple[str, list[str]]]:
    """Each entry's heading and its words."""
    found = (matched(re.compile(r"\[(.+)\] (.+)"), entry, path) for entry in entries(path))
    return [(match[1], match[2].split()) for match in found]


def read_constants(path: Path) -> list[Constant]:
    constants: list[Constant] = []
    for c_type, words in bracketed(path):
        for word in words:
            name, _, value = word.partition("=")
            name = name if name.startswith("MPIX_") else f"MPI_{name}"
            constants.append(Constant(name, c_type, int(value, 0) if value else constants[-1].value + 1))
    return constants
