"""What the tests of commands share. CTest names the build tree in BUILD."""

import os
import subprocess
import unittest
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["BUILD"])
MPIEXEC = BUILD / "bin/mpiexec"
HAS_GFORTRAN = os.environ.get("FORTRAN_COMPILER", "GNU") == "GNU"


class CommandTest(unittest.TestCase):
    def run_command(self, *command: object, status: int | None = 0,
                    **options: Any) -> subprocess.CompletedProcess[str]:
        """Runs it to the end. A status of None expects any failure."""
        options = {"timeout": 120, "input": "", **options}
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        report = f"{command} exited with {done.returncode}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        self.assertTrue(done.returncode != 0 if status is None else done.returncode == status, report)
        return done

    def output(self, *command: object, **options: Any) -> str:
        return self.run_command(*command, **options).stdout

    def complaint(self, *command: object, status: int | None = None, **options: Any) -> str:
        return self.run_command(*command, status=status, **options).stderr


def environment(**variables: str) -> dict[str, str]:
    return {**os.environ, **variables}
