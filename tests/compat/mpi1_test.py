"""Sources that use what MPI 3.0 removed build with the wrappers, and the standard ABI is without it."""

import tempfile
from pathlib import Path

from commands import BUILD, MPIEXEC, CommandTest

HERE = Path(__file__).resolve().parent


class OldSources(CommandTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.program = Path(folder.name, "program")

    def test_c_and_cxx(self):
        for wrapper, language in ("mpicc", "c"), ("mpicxx", "c++"):
            self.run_command(BUILD / "bin" / wrapper, "-Werror", "-x", language, HERE / "mpi1.c", "-o", self.program)
            self.assertEqual(self.output(self.program, self.program.with_name("file")), "passed\n")
            self.assertNotIn("verbena_mpi1", self.output("readelf", "-d", self.program))

    def test_ulfm_needs_no_second_header(self):
        text = "#include <mpi.h>\nint main(void) { return MPIX_Comm_revoke(MPI_COMM_SELF) == MPIX_ERR_REVOKED; }\n"
        self.run_command(BUILD / "bin/mpicc", "-Werror", "-xc", "-", "-o", self.program, input=text)

    def test_fortran(self):
        for binding in "HEADER", "MODULE":
            self.run_command(BUILD / "bin/mpifort", f"-D{binding}", HERE / "user.F90", "-o", self.program,
                             cwd=self.program.parent)
            self.assertRegex(self.output(MPIEXEC, "-n", 3, self.program), "^Verbena")

    def test_the_standard_abi_has_none_of_it(self):
        header = self.output("cc", "-E", "-dD", BUILD / "include/mpi.h")
        symbols = self.output("nm", "-D", BUILD / "lib/libmpi_abi.so.1")
        self.assertIn("MPI_Type_create_struct", header)
        self.assertNotRegex(header + symbols, r"MPI_(UB|LB|Address|Type_struct|Errhandler_set)\b")
