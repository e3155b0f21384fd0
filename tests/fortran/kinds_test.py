"""Flags that change the sizes of Fortran's types give the right result, or a refusal that names the flag."""

import tempfile
from pathlib import Path

from commands import BUILD, MPIEXEC, CommandTest

WRAPPER = [BUILD / "bin/mpifort"]
BARE = ["gfortran", f"-I{BUILD}/include", "-fallow-argument-mismatch", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib"]
HEADER, MODULE, F08 = [], ["-DMODULE=mpi"], ["-DMODULE=mpi_f08", "-DF08"]
REAL8, INTEGER8 = "-fdefault-real-8", "-fdefault-integer-8"


class Kinds(CommandTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.program = Path(folder.name) / "kinds"

    def build(self, compiler, binding, flags, number, datatype, integers="integer(4)", status=0) -> str:
        return self.complaint(*compiler, *binding, *flags.split(), f"-DNUMBER={number}", f"-DDATATYPE={datatype}",
                              f"-DINTEGERS={integers}", Path(__file__).with_name("kinds.F90"), "-o", self.program,
                              "-lverbena_fortran", "-lmpi_abi", status=status)

    def right(self, *steps: str) -> None:
        for step in steps:
            self.assertEqual(self.output(MPIEXEC, "-n", 2, self.program, step), " 2 2 2 2\n", step)

    def refused(self, flag: str, *steps: str) -> None:
        for step in steps:
            self.assertRegex(self.complaint(MPIEXEC, "-n", 2, self.program, step), f"MPI_ERR_TYPE.* {flag}\\b", step)

    def test_arguments_of_eight_bytes_do_not_compile(self) -> None:
        for flag in INTEGER8, "-finteger-4-integer-8":
            for compiler, binding in (BARE, HEADER), (WRAPPER, HEADER), (WRAPPER, MODULE), (WRAPPER, F08):
                self.assertIn(flag, self.build(compiler, binding, flag, "integer", "MPI_INTEGER", "integer", None))

    def test_a_flag_in_the_name_of_the_compiler_counts(self) -> None:
        self.build(["env", f"MPI_FC=gfortran {INTEGER8}", *WRAPPER], HEADER, "", "integer", "MPI_INTEGER")
        self.refused(INTEGER8, "sum")

    def test_arguments_of_four_bytes_work_beside_default_integers_of_eight(self) -> None:
        for binding in HEADER, MODULE, F08:
            self.build(WRAPPER, binding, INTEGER8, "integer", "MPI_INTEGER8")
            self.right("sum", "in_place", "derived")
            self.build(WRAPPER, binding, INTEGER8, "integer", "MPI_INTEGER")
            self.refused(INTEGER8, "sum", "derived")

    def test_a_datatype_of_another_size_than_the_buffer_s_is_refused(self) -> None:
        for binding in HEADER, MODULE, F08:
            self.build(WRAPPER, binding, REAL8, "real", "MPI_REAL")
            self.refused(REAL8, "sum", "in_place", "derived")
            self.right("halves")
            self.build(BARE, binding, REAL8, "complex", "MPI_COMPLEX")
            self.refused(REAL8, "sum", "whole")
        for flag, number, datatype in [(REAL8, "double precision", "MPI_DOUBLE_PRECISION"),
                                       ("-fdefault-real-16", "real", "MPI_REAL"),
                                       ("-freal-4-real-8", "real(4)", "MPI_REAL4"),
                                       ("-freal-8-real-4", "real(8)", "MPI_REAL8")]:
            self.build(WRAPPER, HEADER, flag, number, datatype)
            self.refused(flag, "sum", "derived")

    def test_a_datatype_of_the_buffer_s_size_works(self) -> None:
        for case in [(WRAPPER, HEADER, REAL8, "real(4)", "MPI_REAL"),
                     (WRAPPER, HEADER, REAL8, "real", "MPI_DOUBLE_PRECISION"),
                     (WRAPPER, HEADER, f"{REAL8} -std=f2008", "real", "MPI_REAL8"),
                     (WRAPPER, HEADER, "-freal-4-real-8", "real", "MPI_REAL8"),
                     (BARE, HEADER, REAL8, "real", "MPI_DOUBLE_PRECISION"),
                     (BARE, HEADER, f"{REAL8} -fdefault-double-8", "double precision", "MPI_DOUBLE_PRECISION"),
                     (BARE, F08, REAL8, "real(4)", "MPI_REAL")]:
            self.build(case[0], [*case[1], "-DTIMED"], *case[2:])
            self.right("sum", "derived")

    def test_with_no_flag_numbers_may_still_travel_as_halves(self) -> None:
        self.build(WRAPPER, MODULE, "", "real(8)", "MPI_REAL")
        self.right("halves")

    def test_no_type_for_a_c_double(self) -> None:
        flag = "-freal-8-real-16"
        self.assertIn(flag, self.build(BARE, HEADER, flag, "real(8)", "MPI_REAL16", status=None))
        self.assertIn(flag, self.build(WRAPPER, [*HEADER, "-DTIMED"], flag, "real(8)", "MPI_REAL16", status=None))
        self.build(WRAPPER, HEADER, flag, "real(8)", "MPI_REAL16")
        self.right("sum")
