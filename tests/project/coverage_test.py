"""Every exported procedure is called by some test, and is in the manual."""

import re

from commands import BUILD, SOURCE, CommandTest


class Coverage(CommandTest):
    def test_every_export_is_called(self) -> None:
        exported = self.output("nm", "-Dj", "--defined-only", BUILD / "lib/libmpi_abi.so.1").split()
        procedures = {name for name in exported if re.match("MPIX?_(?!F_|F08_)", name)}
        self.assertGreater(len(procedures), 662)
        called = self.output("nm", "-uj", *(BUILD / "tests").rglob("*.o")).split()
        self.assertEqual(procedures - {name.removeprefix("P") for name in called}, set())

    def test_the_index_is_current(self) -> None:
        self.assertEqual((SOURCE / "docs/procedures.md").read_text(), (BUILD / "procedures.md").read_text(),
                         "copy procedures.md from the build to docs")
