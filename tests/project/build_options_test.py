"""What the build's options do, and what a build without any gives. CTest passes on the value of ASSERTIONS."""

import os
import tempfile
from pathlib import Path

from commands import BUILD, SOURCE, CommandTest


class Assertions(CommandTest):
    def test_the_library_has_assertions_only_if_asked(self) -> None:
        objects = list((BUILD / "CMakeFiles/verbena.dir").rglob("*.o"))
        self.assertGreater(len(objects), 20)
        asserting = [line for line in self.output("nm", "-AuC", *objects).splitlines()
                     if "vb::assertion_failed" in line or "__assert_fail" in line]
        self.assertEqual(bool(asserting), os.environ["ASSERTIONS"] == "1", asserting)


class Defaults(CommandTest):
    def test_a_default_build_is_optimized_and_has_no_tests_or_assertions(self) -> None:
        with tempfile.TemporaryDirectory() as build:
            self.run_command(os.environ["CMAKE"], "-S", SOURCE, "-B", build)
            commands = Path(build, "compile_commands.json").read_text()
        self.assertTrue(" -O2 " in commands)
        for unwanted in f"{SOURCE}/tests/", "VERBENA_ASSERTIONS", "-Werror":
            self.assertFalse(unwanted in commands, unwanted)
