"""A folder includes only itself and folders in rows below it."""

import re
import unittest
from pathlib import Path

from commands import SOURCE

ROWS = ["compat", "fortran", "api", "session io topo mpit", "rma", "coll", "pt2pt", "protocol", "comm dtype",
        "runtime", "netmod", "memory", "base"]
DEPTH = {folder: depth for depth, row in enumerate(ROWS) for folder in row.split()}
MPI_HEADERS = {"mpi.h", "mpi1/mpi.h", "mpi-ext.h", "mpi_types.h"}


def allowed(folder: str, header: str) -> bool:
    if "." not in header:  # A standard header, such as <memory>.
        return True
    if header == "fmt/core.h":  # What it declares depends on the version; base/format.hpp evens that out.
        return folder == "base"
    if header in MPI_HEADERS:
        return folder not in ("netmod", "memory")
    target = header.split("/")[0]
    if target in ("..", "src", "tools", "tests"):
        return False
    return target == folder or target not in DEPTH or DEPTH[target] > DEPTH[folder]


def folder_of(file: Path) -> str:
    parts = file.relative_to(SOURCE).parts
    return parts[1] if parts[0] == "src" else parts[0]


class Layers(unittest.TestCase):
    def test_the_rule(self) -> None:
        self.assertTrue(allowed("rma", "coll/op.hpp"))
        for folder, header in [("coll", "rma/window.hpp"), ("comm", "dtype/buffer.hpp"), ("netmod", "mpi_types.h"),
                               ("base", "../api/checks.hpp")]:
            self.assertFalse(allowed(folder, header))

    def test_includes(self) -> None:
        files = [file for top in ("src", "netmod") for file in (SOURCE / top).rglob("*.[ch]pp")
                 if folder_of(file) != "tools"]
        self.assertTrue(files)
        self.assertEqual({folder_of(file) for file in files} - set(DEPTH), set(), "give each folder a row")
        self.assertEqual([f"{file.relative_to(SOURCE)} includes {header}" for file in files
                          for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.M)
                          if not allowed(folder_of(file), header)], [])
