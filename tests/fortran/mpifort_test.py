"""mpifort, mpif.h, and the linker names as tools meet them."""

import re
import tempfile
from pathlib import Path

from commands import BUILD, HAS_GFORTRAN, MPIEXEC, CommandTest

HERE = Path(__file__).parent
MPICC, MPIFORT = BUILD / "bin/mpicc", BUILD / "bin/mpifort"

# Each caller's flags, and the names of its MPI_Comm_rank and MPI_Send.
CALLERS = {
    "f08": ("-DMODULE=mpi_f08", "mpi_comm_rank_f08_ mpi_send_f08ts_"),
    "module": ("-DMODULE=mpi", "mpi_comm_rank_ mpi_send_fts_"),
    "descriptors": ("--descriptors -ffixed-line-length-132", "mpi_comm_rank_ mpi_send_fts_"),
    "descriptors_free": ("--descriptors -ffree-form", "mpi_comm_rank_ mpi_send_fts_"),
    "fixed": ("-std=f2008" if HAS_GFORTRAN else "", "mpi_comm_rank_ mpi_send_"),
    "free_form": ("-ffree-form", "mpi_comm_rank_ mpi_send_"),
    "bare": ("-fno-underscoring", "mpi_comm_rank mpi_send"),
    "doubled": ("-fsecond-underscore", "mpi_comm_rank__ mpi_send__"),
}
if not HAS_GFORTRAN:
    CALLERS["doubled"] = CALLERS["fixed"]
STRICT = ["-Wall", "-Werror"] if HAS_GFORTRAN else []
FROM_C = ["MPI_COMM_RANK", "MPI_SEND", "mpi_send_f08_", "mpi_send_f_"]


class Mpifort(CommandTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.scratch = Path(folder.name)

    def build(self, wrapper: Path, *arguments: object) -> None:
        self.run_command(wrapper, *arguments, cwd=self.scratch)

    def test_a_tool_sees_each_call_once_under_every_name(self) -> None:
        for caller, (flags, _) in CALLERS.items():
            self.build(MPIFORT, "-c", *STRICT, *flags.split(), f"-DCALLER={caller}", HERE / "caller.F",
                       "-o", f"{caller}.o")
        self.build(MPICC, "-c", HERE / "mixed.c")
        names = [name for _, both in CALLERS.values() for name in both.split()] + FROM_C
        in_c = ["MPI_Send" if "send" in name.lower() else "MPI_Comm_rank" for name in names]
        for flags, expected in (["-DFORTRAN_NAMES"], names), ([], in_c):
            self.build(MPICC, "-c", *flags, HERE / "interceptor.c")
            self.build(MPIFORT, *self.scratch.glob("*.o"), "-o", "mixed")
            self.assertEqual(self.output(self.scratch / "mixed").split(), expected)
        report = self.complaint(MPIEXEC, "--profile", "-n", 2, self.scratch / "mixed", status=0)
        self.assertRegex(report, rf"\nMPI_Scan +{2 * len(CALLERS)} +{8 * len(CALLERS)} ")

    def test_the_header(self) -> None:
        self.build(MPICC, "-c", HERE / "interlanguage.c")
        for flags in [], ["--descriptors"]:
            self.build(MPIFORT, *flags, "-DUSE_header", HERE / "checks.f90", HERE / "bindings_test.F90",
                       "interlanguage.o", "-o", "header")
            self.run_command(MPIEXEC, "-n", 3, self.scratch / "header")

    def test_the_header_says_whether_it_takes_sections(self) -> None:
        text = "      include 'mpif.h'\n      print *, MPI_SUBARRAYS_SUPPORTED\n      end\n"
        (self.scratch / "ask.f").write_text(text)
        for flags, answer in ([], "F"), (["--descriptors"], "T"):
            self.build(MPIFORT, *flags, "ask.f", "-o", "ask")
            self.assertEqual(self.output(self.scratch / "ask").strip(), answer)

    def test_every_interface_has_its_symbol_and_every_symbol_its_twin(self) -> None:
        names = set(self.output("nm", "-Dj", "--defined-only", BUILD / "lib/libverbena_fortran.so").split())
        text = (BUILD / "entries/modules.f90").read_text().replace(" &\n", " ")
        declared = {label or f"{name.lower()}_" for name, label in re.findall(
            r'^(?:subroutine|function) (P?MPIX?_\w+)\([^)]*\)(?: bind\(C, name="(\w+))?', text, re.M)
            if not re.search("_function(_c)?$", name)}
        self.assertGreater(len(declared), 1500)
        self.assertEqual(declared - names, set())
        plain = {name for name in names if re.match("mpix?_(?!sizeof_[irc]|f(08)?_s[et]|f_arg)(?!.*_fn)", name, re.I)}
        self.assertEqual({("P" if name.isupper() else "p") + name for name in plain} - names, set())
