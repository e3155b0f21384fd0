"""Every exported procedure is called by a test that has passed, and is in the manual."""

import os
import re
from pathlib import Path

from commands import BUILD, SOURCE, CommandTest


class Calls(CommandTest):
    """CTest empties the record, and then runs every test that adds to it, before it runs this one."""

    def test_every_export_is_called(self) -> None:
        exported = self.output("nm", "-Dj", "--defined-only", BUILD / "lib/libmpi_abi.so.1").split()
        procedures = {name for name in exported if re.match("MPIX?_(?!F_|F08_)", name)}
        self.assertGreater(len(procedures), 662)
        called = set(Path(os.environ["TEST_CALLS"]).read_text().split())
        self.assertFalse(sorted(procedures - called), "no short test on the host has called these")


class Index(CommandTest):
    def test_the_index_is_current(self) -> None:
        self.assertEqual((SOURCE / "docs/procedures.md").read_text(), (BUILD / "procedures.md").read_text(),
                         "copy procedures.md from the build to docs")
