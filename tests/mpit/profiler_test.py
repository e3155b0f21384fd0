"""The profiler, on a program that knows nothing of it."""

import re
import tempfile
from pathlib import Path

from commands import BUILD, MPIEXEC, CommandTest, environment

PROGRAM = BUILD / "tests/mpit/profiled"


def calls(report: str) -> dict[str, tuple[int, int]]:
    return {name: (int(count), int(size)) for name, count, size in re.findall(r"^(MPI\w+) +(\d+) +(\d+)", report, re.M)}


class Profiler(CommandTest):
    expected = {"MPI_Init": (3, 0), "MPI_Comm_rank": (3, 0), "MPI_Sendrecv": (15, 300), "MPI_Gatherv": (3, 20),
                "MPI_Allgatherv": (3, 72), "MPI_Comm_dup": (3, 0), "MPI_Cart_create": (3, 0),
                "MPI_Neighbor_allgather": (3, 24)}

    def test_counts_the_programs_calls_and_no_others(self) -> None:
        report = self.complaint(MPIEXEC, "--profile", "-n", 3, PROGRAM, status=0)
        self.assertEqual(calls(report), self.expected)
        self.assertRegex(report, r"\AVerbena profile of 3 ranks")
        self.assertRegex(report, r"\nshm_eager_bytes +\d+")
        mean, least, most, imbalance = map(float, re.findall(r"\nAll +(.*)", report)[0].split())
        self.assertTrue(0 < least <= mean <= most)
        self.assertAlmostEqual(imbalance, most / mean, delta=0.05)

    def test_preloaded_and_into_a_file(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "my %s profile"
            variables = environment(LD_PRELOAD=f"{BUILD}/lib/libverbena_profile.so", VERBENA_PROFILE_FILE=str(file))
            self.assertEqual(self.complaint(MPIEXEC, "-n", 3, PROGRAM, status=0, env=variables), "")
            self.assertEqual(calls(file.read_text()), self.expected)

    def test_a_full_disk_loses_no_report(self) -> None:
        report = self.complaint(MPIEXEC, "--profile", "-n", 3, PROGRAM, status=0,
                                env=environment(VERBENA_PROFILE_FILE="/dev/full"))
        self.assertIn("No space left", report)
        self.assertEqual(calls(report), self.expected)

    def test_sessions_alone(self) -> None:
        report = self.complaint(MPIEXEC, "--profile", PROGRAM, "session", status=0)
        self.assertEqual(calls(report), {"MPI_Session_init": (1, 0), "MPI_Session_finalize": (1, 0)})
