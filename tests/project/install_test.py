"""What users get: an installation, moved afterwards to a path with a space in it."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from commands import BUILD, SOURCE, CommandTest, environment

CMAKE = os.environ["CMAKE"]
EXAMPLE = SOURCE / "examples/halo.c"
FORTRAN_DATA = "MPIX?_F(?:08)?_"
CLEAN = {"PATH": os.environ["PATH"]}


class Installed(CommandTest):
    scratch: Path
    prefix: Path

    @classmethod
    def setUpClass(cls) -> None:
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.scratch = Path(folder.name).resolve()
        subprocess.check_output([CMAKE, "--install", BUILD, "--prefix", cls.scratch / "first"])
        cls.prefix = (cls.scratch / "first").rename(cls.scratch / "moved here")

    def tool(self, name: str) -> Path:
        return self.prefix / "bin" / name

    def test_the_example_runs_on_the_installed_library(self) -> None:
        program = self.scratch / "halo"
        self.run_command(self.tool("mpicc"), "-Wall", "-Wextra", "-Werror", "-c", EXAMPLE, "-o", f"{program}.o")
        self.run_command(self.tool("mpicc"), f"{program}.o", "-lm", "-o", program)
        self.assertIn(f"{self.prefix}/lib/libmpi_abi.so.1", self.output("ldd", program, env=CLEAN))
        self.assertRegex(self.output(self.tool("mpirun"), "-n", 3, program, env=CLEAN), r"rank 2: shm\n.*: correct\n")
        self.assertIn("Verbena", self.output(self.tool("verbena-info"), env=CLEAN))

    def test_fortran_and_the_profiler(self) -> None:
        program = self.scratch / "fortran"
        self.run_command(self.tool("mpif90"), "-ffree-form", "-x", "f95", "-", "-o", program,
                         input="use mpi_f08\ncall MPI_Init()\ncall MPI_Finalize()\nend\n")
        self.assertRegex(self.complaint(self.tool("mpiexec"), "--profile", "-n", 2, program, status=0, env=CLEAN),
                         r"\nMPI_Init +2 ")

    def test_headers_are_standard_c_and_cxx(self) -> None:
        text = "#include <mpi.h>\n#include <mpi-ext.h>\nint main(void) { return MPI_Barrier(MPI_COMM_WORLD); }\n"
        for wrapper, language, standard in [("mpicc", "c", "c89"), ("mpicc", "c", "c99"), ("mpicxx", "c++", "c++11"),
                                            ("mpicxx", "c++", "c++20")]:
            self.run_command(self.tool(wrapper), f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror",
                             "-x", language, "-", "-o", self.scratch / "a.out", input=text)

    def test_wrappers_show_their_command(self) -> None:
        link = self.scratch / "link to mpicc"
        link.symlink_to(self.tool("mpicc"))
        words = shlex.split(self.output(link, "-show", "a b.c", env=environment(MPI_CC="ccache cc")))
        self.assertEqual(words[:5],
                         ["ccache", "cc", f"-I{self.prefix}/include/mpi1", f"-I{self.prefix}/include", "a b.c"])
        self.assertEqual(words[5:], shlex.split(self.output(link, "--showme:link")))
        self.assertIn("-lmpi_abi", words)
        self.assertNotIn("-lmpi_abi", self.output(link, "-show", "-c", "a.c"))
        self.run_command(link, "-v")

    def test_wrappers_take_other_libraries_options_and_never_call_themselves(self) -> None:
        for wrapper, options, variables in [("mpicc", ["-cc=my cc"], {"MPI_CC": "no"}), ("mpic++", ["-cxx=my cc"], {}),
                                            ("mpif90", ["-f90=my cc"], {}), ("mpifort", [], {"OMPI_FC": "my cc"}),
                                            ("mpicc", [], {"MPICH_CC": "my cc", "OMPI_CC": "no", "MPI_CC": " "})]:
            command = self.output(self.tool(wrapper), "-show", *options, "a.c", env=environment(**variables))
            self.assertRegex(command, r'^my cc -I[^=]* a\.c -L')
        mpicc = self.tool("mpicc")
        self.assertEqual(self.output(mpicc, "-show-link-info"), self.output(mpicc, "-showme:link"))
        self.assertEqual(self.output(mpicc, "-show-compile-info"), self.output(mpicc, "-showme:compile"))
        self.run_command(mpicc, EXAMPLE, "-lm", "-o", self.scratch / "a.out", timeout=30,
                         env=environment(PATH=f"{self.prefix}/bin:/usr/bin:/bin", MPI_CC="mpicc", OMPI_CC="env mpicc"))

    def test_cmake_finds_it(self) -> None:
        project = self.scratch / "project"
        project.mkdir()
        (project / "modern.f90").write_text("use mpi_f08\ncall MPI_Init()\ncall MPI_Finalize()\nend\n")
        (project / "CMakeLists.txt").write_text(f"""
            cmake_minimum_required(VERSION 3.22)
            project(user C CXX Fortran)
            find_package(MPI 5.0 REQUIRED COMPONENTS C CXX Fortran)
            add_executable(modern modern.f90)
            target_link_libraries(modern MPI::MPI_Fortran)
            add_executable(halo "{EXAMPLE}")
            target_link_libraries(halo MPI::MPI_C m)""")
        self.run_command(CMAKE, "-S", project, "-B", project, f"-DMPI_HOME={self.prefix}")
        self.run_command(CMAKE, "--build", project)
        self.assertIn(": correct", self.output(project / "halo", env=CLEAN))

    def test_packages_unpack_anywhere_and_have_pkg_config(self) -> None:
        self.run_command(Path(CMAKE).with_name("cpack"), "--config", BUILD / "CPackConfig.cmake", cwd=self.scratch)
        [debian], [tarball] = self.scratch.glob("verbena*.deb"), self.scratch.glob("verbena*.tar.gz")
        self.assertIn("libibverbs1", self.output("dpkg", "--field", debian, "Depends"))
        self.run_command("dpkg", "-x", debian, self.scratch)
        self.run_command("tar", "-xf", tarball, "-C", self.scratch)
        for prefix in self.scratch / "opt/verbena", self.scratch / tarball.name.removesuffix(".tar.gz"):
            flags = self.output("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/verbena.pc").split()
            self.run_command("cc", prefix / "share/doc/verbena/examples/halo.c", *flags, "-lm", cwd=self.scratch)
            self.assertIn(": correct", self.output(prefix / "bin/mpiexec", "-n", 2, self.scratch / "a.out", env=CLEAN))
            self.assertEqual({page.stem for page in prefix.glob("share/man/man1/*.1") if page.exists()},
                             set(os.listdir(prefix / "bin")))

    def test_mpichs_names_lead_to_it(self) -> None:
        script = "import ctypes; print(ctypes.CDLL('libmpi.so.12').MPI_Type_c2f(7))"
        done = self.run_command(self.tool("verbena-mpich"), "python3", "-c", script, env=CLEAN)
        self.assertEqual((done.stdout, done.stderr), ("7\n", ""))

    def test_exports_are_the_declared_procedures_and_their_twins(self) -> None:
        names = set(self.output("nm", "-Dj", "--defined-only", self.prefix / "lib/libmpi_abi.so.1").split())
        names = {name for name in names if not re.match(FORTRAN_DATA, name)}
        plain = {name for name in names if re.match("MPIX?_", name)}
        self.assertIn("MPI_Send", plain)
        self.assertEqual(names, plain | {f"P{name}" for name in plain})
        # The wrapper would add the header of MPI-1's removed procedures, which are in a library of their own.
        headers = self.output("cc", f"-I{self.prefix}/include", "-E", "-xc", "-",
                              input="#include <mpi.h>\n#include <mpi-ext.h>\n")
        self.assertEqual(names, set(re.findall(r"^(?!typedef)\w[\w ]* \*?(P?MPIX?_\w+) ?\(", headers, re.M)))

    def test_the_library_never_calls_a_name_that_a_profiler_may_replace(self) -> None:
        relocations = self.output("readelf", "-rW", self.prefix / "lib/libmpi_abi.so.1")
        self.assertIn("memcpy", relocations)
        self.assertEqual(re.findall(rf"\b(?!{FORTRAN_DATA})MPIX?_\w+", relocations), [])
