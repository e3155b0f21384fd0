"""Lists what programs and scripts can depend on in a build. released.txt holds that list for all releases so far.

At a release, add the new names to it:  BUILD=build PYTHONPATH=tests/support python3 tests/project/interface.py
"""

import ctypes
import re
import subprocess
import textwrap
from collections import defaultdict
from pathlib import Path

from commands import BUILD

RELEASED = Path(__file__).with_name("released.txt")
HEADING = """\
# What releases have offered. released_test.py fails if any of it is gone, so never remove a word.
# interface.py adds the names of a build. Add a command's new flags by hand.
"""
# The words under each heading, such as "symbols libmpi_abi.so.1".
Interface = defaultdict[str, set[str]]


def output(*command: object, text: str = "") -> str:
    return subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True, check=True).stdout


def add_files(interface: Interface) -> None:
    interface["commands"] = {file.name for file in (BUILD / "bin").iterdir()}
    interface["headers"] = {file.name for file in (BUILD / "include").glob("mpi*")}
    for library in [*(BUILD / "lib").glob("*.so*"), *(BUILD / "lib/verbena").glob("as_*")]:
        symbols = set(output("nm", "-Dj", "--defined-only", library).split())
        interface["libraries"].add(library.name)
        if symbols and not library.is_symlink():
            interface[f"symbols {library.name}"] = symbols


def add_constants(interface: Interface) -> None:
    preprocess = ["cc", "-E", "-xc", f"-I{BUILD}/include", "-"]
    program = "#include <mpi.h>\n#include <mpi-ext.h>\n"
    for name, value in re.findall(r"#define (MPIX?_\w+) ?(.*)", output(*preprocess, "-dM", text=program)):
        interface["macros"].add(f"{name}={value.replace(' ', '')}")
    for name, value in re.findall(r"\b(MPIX?_\w+) = (-?\w+)", output(*preprocess, text=program)):
        interface["enumerators"].add(f"{name}={value}")
    for name, value in re.findall(r"\b(MPI_\w+) ?= ?(-?\d+)", (BUILD / "include/mpif.h").read_text()):
        interface["parameters mpif.h"].add(f"{name}={value}")


def add_settings(interface: Interface) -> None:
    """A setting's words are its choices, or the two ends of its range."""
    for variable, accepts in re.findall(r"^\| `(VERBENA_\w+)` \|.*?\| (.*?) \|",
                                        output(BUILD / "bin/verbena-info", "--markdown"), re.M):
        interface["settings"].add(variable)
        if listed := re.match(r"one of ([^;]*)|a whole number from (.*)|(on or off)", accepts):
            words = next(filter(None, listed.groups()))
            interface[f"values {variable}"] = set(re.split(", | to | or ", words))


def add_tool_interface(interface: Interface) -> None:
    """A control variable stands with its datatype's handle, and a performance variable with its class too."""
    mpi = ctypes.CDLL(str(BUILD / "lib/libmpi_abi.so.1"))
    length = ctypes.c_int()

    def call(function: str, *arguments: object) -> None:
        assert getattr(mpi, f"MPI_T_{function}")(*arguments) == 0, function

    def name_of(kind: str, index: int, *rest: object) -> str:
        name, length.value = ctypes.create_string_buffer(256), 256
        call(f"{kind}_get_info", index, name, ctypes.byref(length), *rest)
        return name.value.decode()

    def describe(kind: str, index: int) -> str:
        datatype, variable_class = ctypes.c_size_t(), ctypes.c_int()
        if kind == "cvar":
            return f"{name_of(kind, index, None, ctypes.byref(datatype), *[None] * 5)}:{datatype.value}"
        if kind == "pvar":
            name = name_of(kind, index, None, ctypes.byref(variable_class), ctypes.byref(datatype), *[None] * 7)
            return f"{name}:{datatype.value}:{variable_class.value}"
        return name_of(kind, index, *[None] * 9)

    categories = ctypes.c_int()
    call("init_thread", 0, ctypes.byref(length))
    call("category_get_num", ctypes.byref(categories))
    for category in range(categories.value):
        name = name_of("category", category, *[None] * 5)
        interface["categories"].add(name)
        for kind in "cvar", "pvar", "event":
            members = (ctypes.c_int * 1000)(*[-1] * 1000)
            call(f"category_get_{kind}s", category, len(members), members)
            for index in filter(lambda index: index >= 0, members):
                interface[f"{kind}s {name}"].add(describe(kind, index))
    call("finalize")


def current() -> Interface:
    interface: Interface = defaultdict(set)
    for add in add_files, add_constants, add_settings, add_tool_interface:
        add(interface)
    return interface


def released() -> Interface:
    return defaultdict(set, {heading: set(words.split()) for heading, words in
                             re.findall(r"^\[(.*)\]\n((?:[^[\n].*\n)*)", RELEASED.read_text(), re.M)})


if __name__ == "__main__":
    both = released()
    for heading, words in current().items():
        both[heading] |= words
    RELEASED.write_text(HEADING + "".join(
        f"\n[{heading}]\n{textwrap.fill(' '.join(sorted(words)), 120, break_on_hyphens=False)}\n"
        for heading, words in sorted(both.items(), key=lambda entry: (entry[0].startswith("symbols"), entry[0]))))
