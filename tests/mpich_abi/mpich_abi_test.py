"""Programs built with the real MPICH, which is in the folder that PEERS in the environment names."""

import os
import re
import tempfile
from pathlib import Path

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

HERE = Path(__file__).resolve().parent
MPICH = Path(os.environ.get("PEERS", "")) / "mpich"
WRAPPER = BUILD / "bin/verbena-mpich"
HALO = SOURCE / "examples/halo.c"


class BuiltForMpich(CommandTest):
    def setUp(self) -> None:
        if not (MPICH / "include/mpi.h").exists():
            self.fail("no MPICH; `scripts/test host` installs it with micromamba")
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.scratch = Path(folder.name)
        self.program = self.scratch / "program"

    def build(self, compiler: str, *words: object, prefix: Path = MPICH) -> None:
        """With DT_RPATH, and bound at load."""
        self.run_command(compiler, f"-I{prefix}/include", *words, f"-L{prefix}/lib", "-o", self.program,
                         f"-Wl,--disable-new-dtags,-z,now,-rpath,{prefix}/lib")

    def expect_verbena(self, *command: object) -> None:
        self.assertRegex(self.output(MPIEXEC, "-n", 3, WRAPPER, *command), "^Verbena")

    def test_c(self) -> None:
        self.build("cc", HERE / "user.c", "-lmpi")
        self.expect_verbena(self.program, self.scratch / "file")

    def test_unflushed_output_survives_an_abort(self) -> None:
        self.build("cc", SOURCE / "tests/tools/printer.c", "-lmpi")
        self.assertIn("out 3\n", self.output(MPIEXEC, "-n", 3, WRAPPER, self.program, "abort", status=42))
        self.build("c++", "-DMPICH_SKIP_MPICXX", SOURCE / "tests/tools/printer.cpp", "-lmpi")
        self.assertEqual(self.output(MPIEXEC, "-n", 3, WRAPPER, self.program, status=42), "out 3\n")
        self.assertEqual(self.output(WRAPPER, self.program, "unsynchronized", status=42), "out 1\n")

    def test_the_profiler_reports_what_it_does_for_the_standard_abi(self) -> None:
        def report(*command: object) -> list[tuple[str, ...]]:
            text = self.complaint(*command, status=0)
            self.assertRegex(text, r"\AVerbena profile of 3 ranks")
            self.assertRegex(text, r"\nshm_eager_bytes +\d+")
            return sorted(re.findall(r"^(MPI\w+) +(\d+) +(\d+)", text, re.M))

        profile = [MPIEXEC, "--profile", "-n", 3]
        expected = report(*profile, BUILD / "tests/mpit/profiled")
        self.build("cc", SOURCE / "tests/mpit/profiled.c", "-lmpi")
        self.assertEqual(report(*profile, WRAPPER, self.program), expected)
        self.assertEqual(report(WRAPPER, *profile, self.program), expected)
        self.build("cc", HERE / "user.c", "-lmpi")
        self.assertIn(("MPI_Alltoallw", "3", "36"), report(*profile, WRAPPER, self.program, self.scratch / "file"))
        self.build("gfortran", "-fallow-argument-mismatch", HERE / "user.f90", "-lmpifort", "-lmpi")
        self.assertIn("MPI_Allreduce", [name for name, _, _ in report(*profile, WRAPPER, self.program)])

    def test_fortran(self) -> None:
        self.build("gfortran", "-fallow-argument-mismatch", HERE / "user.f90", "-lmpifort", "-lmpi")
        self.expect_verbena(self.program)

    def test_the_module_s_sizeof_under_old_and_new_names(self) -> None:
        script = """if True:
            import ctypes as c, sys
            size, error = c.c_int(), c.c_int()
            for name in sys.argv[1:]:
                c.CDLL(None)["__mpi_sizeofs_MOD_mpi_sizeof_" + name](None, c.byref(size), c.byref(error))
                print(size.value)"""
        sizes = self.output(WRAPPER, "python3", "-c", script, "iv", "d", "ch", "i2", "cx16v")
        self.assertEqual(sizes.split(), ["4", "8", "1", "2", "16"])

    def test_a_library_that_is_loaded_later(self) -> None:
        self.build("cc", "-shared", "-fPIC", "-Dmain=run", HERE / "user.c", "-lmpi")
        self.expect_verbena("python3", "-c", "import ctypes as c, sys; "
                            "c.CDLL(sys.argv[1]).run(2, (c.c_char_p * 3)(b'', sys.argv[2].encode()))",
                            self.program, self.scratch / "file")

    def test_the_standard_abi_in_both_directions(self) -> None:
        source = self.scratch / "abi.c"
        source.write_text("""
            #include <mpi.h>
            #include <stdio.h>
            int main(void) {
              char version[MPI_MAX_LIBRARY_VERSION_STRING];
              int sum = 1, length;
              MPI_Status status;
              MPI_Init(0, 0);
              MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
              MPI_Sendrecv_replace(&sum, 1, MPI_INT, 0, 7, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_SELF, &status);
              MPI_Get_library_version(version, &length);
              printf("%.5s %d %d\\n", version, sum, status.MPI_TAG);
              return MPI_Finalize();
            }""")
        hydra = [MPICH / "bin/mpiexec.hydra", "-launcher", "fork", "-iface", "lo"]
        for built, used, launcher, name in (MPICH, BUILD, [MPIEXEC], "Verbe"), (BUILD, MPICH, hydra, "MPICH"):
            self.build("cc", "-DMPI_ABI", source, "-lmpi_abi", prefix=built)
            self.assertEqual(self.output(*launcher, "-n", 2, "env", f"LD_PRELOAD={used}/lib/libmpi_abi.so.1",
                                         self.program, env=environment(UCX_TLS="self,sm")), f"{name} 2 7\n" * 2)

    def test_a_program_for_verbena_is_left_alone(self) -> None:
        self.run_command(BUILD / "bin/mpicc", HALO, "-lm", "-o", self.program)
        self.assertIn(": correct", self.output(MPIEXEC, "-n", 2, WRAPPER, self.program))
        self.assertIn("usage", self.complaint(WRAPPER, status=2))
