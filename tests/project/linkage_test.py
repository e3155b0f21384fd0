"""A program gets its own C++ runtime, fmt and hwloc, and its exceptions still cross our libraries."""

import re
import sys
import tempfile
from pathlib import Path

from commands import BUILD, MPIEXEC, CommandTest, environment

LAYER = BUILD / "bin/verbena-mpich"
LIBRARIES = {"standard": BUILD / "lib/libmpi_abi.so.1", "mpich": BUILD / "lib/verbena/as_libmpi.so.12"}
PROGRAMS_OWN = ["libstdc++.so.6", "libgcc_s.so.1", "libfmt.so.9", "libhwloc.so.15"]

# Takes its steps in order: a library to load, or a function of the last one to call.
HOST = """
import ctypes, sys
for step in sys.argv[1:]:
    if "/" in step:
        library = ctypes.CDLL(step)
    else:
        assert getattr(library, step)(None, None) == 0, step
"""


class Linkage(CommandTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.scratch = Path(folder.name)

    def test_the_libraries_need_only_what_a_site_provides(self) -> None:
        for library in BUILD.glob("lib/lib*.so"):
            needed = set(re.findall(r"NEEDED.*\[(?:lib)?([^.]+)", self.output("readelf", "-d", library)))
            self.assertIn("c", needed)
            ours = {name for name in needed if not name.startswith("ld-")} - {"c", "m", "dl", "pthread", "rt"}
            self.assertLessEqual(ours, {"mpi_abi", "ibverbs", "rdmacm", "pmi2"}, library)

    def test_a_plug_in_gets_its_own_libraries_before_mpi_and_after(self) -> None:
        """Each stands for a newer one, with a function that ours lacks, and for an older one, which lacks ours."""
        for number, name in enumerate(PROGRAMS_OWN):
            self.run_command("cc", "-shared", "-xc", "-", "-nostdlib", "-o", self.scratch / name, f"-Wl,-soname,{name}",
                             input=f"int own{number}(void) {{ return 0; }}")
        plug_in = self.scratch / "plug-in.so"
        self.run_command("cc", "-shared", "-fPIC", "-nostdlib", "-Wl,--no-as-needed,-rpath,$ORIGIN",
                         *(self.scratch / name for name in PROGRAMS_OWN), "-o", plug_in, "-xc", "-",
                         input="int own0(), own1(), own2(), own3(); int run() { return own0()+own1()+own2()+own3(); }")
        for abi, library in LIBRARIES.items():
            host = [MPIEXEC, "--profile", "-n", 2, *[LAYER] * (abi == "mpich"), sys.executable, "-c", HOST]
            self.run_command(*host, library, "MPI_Init", plug_in, "run", library, "MPI_Finalize")
        self.run_command(sys.executable, "-c", HOST, plug_in, "run", LIBRARIES["standard"], "MPI_Init", "MPI_Finalize")

    def test_the_ucx_that_a_path_names_is_not_mixed_with_the_program_s(self) -> None:
        ucx = self.output("cc", "-print-file-name=libucp.so.0").strip()
        self.assertIn("/", ucx, "no UCX; `scripts/packages build` installs it")
        for name in "libucm.so.0", "libucs.so.0", "libuct.so.0":
            self.run_command("cc", "-shared", "-xc", "-", "-o", self.scratch / name, f"-Wl,-soname,{name}")
        program = self.scratch / "program"
        self.run_command(BUILD / "bin/mpicc", f"-Wl,--disable-new-dtags,-rpath,{self.scratch}", "-o", program,
                         "-xc", "-", input="#include <mpi.h>\n"
                         "int main(void) { MPI_Init(0, 0); MPI_Barrier(MPI_COMM_WORLD); return MPI_Finalize(); }")
        self.run_command(MPIEXEC, "-n", 2, program, env=environment(VERBENA_NETMOD="ucx", VERBENA_UCX_LIBRARY=ucx))

    def test_exceptions_pass_whichever_way_the_program_has_its_runtime(self) -> None:
        program = self.scratch / "program"
        for abi, library in LIBRARIES.items():
            layer = [LAYER] * (abi == "mpich")
            link = ["c++", BUILD / f"tests/project/libthrower_{abi}.a", "-Wl,-u,main", library, "-o", program,
                    f"-Wl,-rpath,{BUILD}/lib", *[BUILD / "lib/libverbena_mpich.so"] * (abi == "mpich")]
            for flags in [], ["-static-libstdc++", "-static-libgcc"]:
                self.run_command(*link, *flags)
                self.assertEqual(self.output(*layer, program, *["shared"] * (not flags)), "passed\n")
            self.run_command(*link, "-shared")
            steps = [library, "MPI_Init", program, "throw_through_mpi", "MPI_Finalize"]
            self.assertEqual(self.output(*layer, sys.executable, "-c", HOST, *steps), "passed\n")
