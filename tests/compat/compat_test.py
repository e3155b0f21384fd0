"""Programs built with the real MPICH and Open MPI, which are in the folder that PEERS in the environment names."""

import os
import re
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

from commands import BUILD, MPIEXEC, SOURCE, CommandTest, environment

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS", ""))
ARCHITECTURE = sysconfig.get_config_var("MULTIARCH")
DEBIAN = PEERS / "debian/usr/lib" / ARCHITECTURE
HALO = SOURCE / "examples/halo.c"
LOADER = "import ctypes as c, sys; c.CDLL(sys.argv[1]).run(2, (c.c_char_p * 3)(b'', sys.argv[2].encode()))"
OPEN_MPI_FORTRAN = ["libmpi_usempif08.so.40", "libmpi_usempi_ignore_tkr.so.40", "libmpi_mpifh.so.40"]


@dataclass
class Peer:
    include: Path
    lib: Path
    c: list
    fortran: list
    modules: Path | None = None  # None if they are for a newer gfortran.


MPICH = PEERS / "mpich"
MPICH5 = Peer(MPICH / "include", MPICH / "lib", ["libmpi.so.12"], ["libmpifort.so.12"])
MPICH4 = Peer(PEERS / "debian/usr/include" / ARCHITECTURE / "mpich", DEBIAN, ["libmpich.so.12"],
              ["libmpichfort.so.12"], DEBIAN / "fortran/gfortran-mod-15/mpich")
OPEN_MPI5 = Peer(PEERS / "openmpi/include", PEERS / "openmpi/lib", ["libmpi.so.40"], OPEN_MPI_FORTRAN,
                 PEERS / "openmpi/include")
OPEN_MPI4 = Peer(DEBIAN / "openmpi/include", DEBIAN, ["libmpi.so.40"], OPEN_MPI_FORTRAN,
                 DEBIAN / "fortran/gfortran-mod-15/openmpi")


class Building(CommandTest):
    def setUp(self):
        if not DEBIAN.exists():
            self.fail("no peers; `scripts/test host` installs them")
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.scratch = Path(folder.name)
        self.program, self.file = self.scratch / "program", self.scratch / "file"

    def build(self, peer, compiler, *words):
        """With DT_RPATH, and bound at load."""
        libraries = peer.fortran * (compiler == "gfortran") + peer.c
        self.run_command(compiler, f"-I{peer.include}", *words, f"-L{peer.lib}", *(f"-l:{name}" for name in libraries),
                         f"-Wl,--allow-shlib-undefined,--disable-new-dtags,-z,now,-rpath,{peer.lib}",
                         "-o", self.program, cwd=self.scratch)

    def expect_verbena(self, *command):
        self.assertRegex(self.output(MPIEXEC, "-n", 3, *command), "^Verbena")


class EachLayer:
    def test_c(self):
        for peer, style in zip(self.peers, ("-pie", "-no-pie")):
            self.build(peer, "cc", style, HERE / "user.c")
            self.expect_verbena(self.wrapper, self.program, self.file)

    def test_what_mpi_3_removed(self):
        peer = self.peers[0]
        self.build(peer, "cc", "-DOMPI_OMIT_MPI1_COMPAT_DECLS=0", HERE / "mpi1.c")
        self.assertEqual(self.output(self.wrapper, self.program, self.file), "passed\n")

    def test_fortran(self):
        for peer in self.peers:
            for binding in ("HEADER", "MODULE", "F08") if peer.modules else ("HEADER",):
                with self.subTest(peer=peer.include, binding=binding):
                    self.build(peer, "gfortran", f"-D{binding}", f"-I{peer.modules or peer.include}",
                               "-fallow-argument-mismatch", HERE / "user.F90")
                    self.expect_verbena(self.wrapper, self.program)

    def test_the_constants_are_the_newest_header_s(self):
        """Handles are compared as Fortran has them, and a constant that the header lacks is passed over."""
        header = self.output("cc", "-E", "-dD", "-DOMPI_OMIT_MPI1_COMPAT_DECLS=0", f"-I{self.peers[0].include}",
                             "-xc", "-", input="#include <mpi.h>")
        lines, value = [], 0
        for word in re.sub("#.*", "", (SOURCE / "src/compat" / self.name / "constants.txt").read_text()).split():
            if word[0] == "[":
                family = word.strip("[]")
                continue
            name, _, given = word.partition("=")
            name, value = name if name.startswith("MPIX") else f"MPI_{name}", int(given, 0) if given else value + 1
            conversion = f"MPI_{family.replace('Datatype', 'Type')}_c2f"
            if re.search(rf"\b{name}\b", header):
                found = f"{conversion}({name})" if conversion in header else f"(long){name}"
                lines.append(f'if ((int){found} != (int){value}) puts("{name}");')
        self.assertGreater(len(lines), 250)
        source = self.scratch / "constants.c"
        source.write_text("#include <mpi.h>\n#include <stdio.h>\nint main(void) {\nMPI_Init(0, 0);\n" +
                          "\n".join(lines) + "\nreturn MPI_Finalize();\n}")
        self.build(self.peers[0], "cc", "-w", "-DOMPI_OMIT_MPI1_COMPAT_DECLS=0", source)
        self.assertEqual(self.output(self.program, env=environment(UCX_TLS="self", OMPI_MCA_pml="ob1")), "")
        self.assertEqual(self.output(self.wrapper, self.program), "")

    def test_no_symbol_that_a_program_could_need_is_missing(self):
        def symbols(*libraries):
            return set(self.output("nm", "-Dj", "--defined-only", *libraries).split())

        ours = symbols(BUILD / f"lib/libverbena_{self.name}.so")
        for peer in self.peers:
            declared = set(re.findall(r"\w+", (peer.include / "mpi.h").read_text()))
            missing = symbols(*(peer.lib / name for name in peer.c + peer.fortran)) - ours
            self.assertEqual(sorted(name for name in missing if not re.search(self.unneeded, name) and
                                    (name in declared or re.match("p?mpir?_.*_$|__mpi_|P?MPI_[A-Z][a-z]", name))), [])

    def test_unflushed_output_survives_an_abort(self):
        self.build(self.peers[0], "cc", SOURCE / "tests/tools/printer.c")
        self.assertIn("out 3\n", self.output(MPIEXEC, "-n", 3, self.wrapper, self.program, "abort", status=42))
        self.build(self.peers[0], "c++", "-DMPICH_SKIP_MPICXX", SOURCE / "tests/tools/printer.cpp")
        self.assertEqual(self.output(MPIEXEC, "-n", 3, self.wrapper, self.program, status=42), "out 3\n")
        self.assertEqual(self.output(self.wrapper, self.program, "unsynchronized", status=42), "out 1\n")

    def test_the_profiler_reports_what_it_does_for_the_standard_abi(self):
        def report(*command):
            text = self.complaint(*command, status=0)
            self.assertRegex(text, r"\AVerbena profile of 3 ranks")
            self.assertRegex(text, r"\nshm_eager_bytes +\d+")
            return sorted(re.findall(r"^(MPI\w+) +(\d+) +(\d+)", text, re.M))

        profile, peer = [MPIEXEC, "--profile", "-n", 3], self.peers[0]
        expected = report(*profile, BUILD / "tests/mpit/profiled")
        self.build(peer, "cc", SOURCE / "tests/mpit/profiled.c")
        self.assertEqual(report(*profile, self.wrapper, self.program), expected)
        self.assertEqual(report(self.wrapper, *profile, self.program), expected)
        self.build(peer, "cc", HERE / "user.c")
        self.assertIn(("MPI_Alltoallw", "3", "36"), report(*profile, self.program, self.file))
        self.build(peer, "gfortran", "-DHEADER", "-fallow-argument-mismatch", HERE / "user.F90")
        self.assertIn("MPI_Allreduce", [name for name, _, _ in report(*profile, self.program)])

    def test_a_library_that_is_loaded_later(self):
        self.build(self.peers[0], "cc", "-shared", "-fPIC", "-Dmain=run", HERE / "user.c")
        self.expect_verbena(self.wrapper, "python3", "-c", LOADER, self.program, self.file)

    def test_a_program_for_verbena_is_left_alone(self):
        self.run_command(BUILD / "bin/mpicc", HALO, "-lm", "-o", self.program)
        self.assertIn(": correct", self.output(MPIEXEC, "-n", 2, self.wrapper, self.program))
        self.assertIn("usage", self.complaint(self.wrapper, status=2))
        self.assertIn("cannot run", self.complaint(self.wrapper, self.file, status=127))


class OpenMpi(EachLayer, Building):
    name, peers, wrapper = "openmpi", (OPEN_MPI5, OPEN_MPI4), BUILD / "bin/verbena-openmpi"
    # Fortran procedures have mixed-case names for tools alone, and one of the names is a misprint.
    unneeded = "_f(08)?$|__$|_C_(fun)?ptr$|_2(double_)?complex$|ineighbor_alltoallv_init"

    def test_the_cxx_library_of_version_4(self):
        source = self.scratch / "bindings.cpp"
        source.write_text("""
            #include <mpi.h>
            #include <cstdio>
            int main() {
              MPI::Init();
              int sum = 1;
              MPI::COMM_WORLD.Allreduce(MPI::IN_PLACE, &sum, 1, MPI::INT, MPI::SUM);
              std::printf("%d\\n", sum);
              MPI::Finalize();
            }""")
        self.build(OPEN_MPI4, "c++", "-w", source, "-lmpi_cxx")
        self.assertEqual(self.output(MPIEXEC, "-n", 2, "-x", f"LD_LIBRARY_PATH={DEBIAN}", self.program), "2\n2\n")


class Choosing(Building):
    def test_mpiexec_applies_the_layer_that_a_program_needs(self):
        for peer, other in (OPEN_MPI5, Mpich), (MPICH5, OpenMpi):
            self.build(peer, "cc", HERE / "user.c")
            self.expect_verbena(self.program, self.file)
            self.expect_verbena("-wdir", self.scratch, "./program", self.file)
            self.expect_verbena("-x", f"PATH={self.scratch}:{os.environ['PATH']}", "env", "A=1", "program", self.file)
            self.assertRegex(self.output(other.wrapper, MPIEXEC, "-n", 3, self.program, self.file), "^Verbena")

    def test_a_need_that_is_indirect_and_not_installed(self):
        self.run_command("cc", "-shared", "-fPIC", f"-I{OPEN_MPI5.include}", HERE / "user.c", f"-L{OPEN_MPI5.lib}",
                         "-lmpi", "-o", self.scratch / "libuser.so")
        self.run_command("cc", f"-L{self.scratch}", "-luser", f"-Wl,-rpath,{self.scratch},-rpath-link,{OPEN_MPI5.lib}",
                         "-o", self.program)
        self.expect_verbena(self.program, self.file)
        # The module file sets this path, for srun.
        self.assertRegex(self.output(self.program, self.file, env=environment(LD_LIBRARY_PATH=f"{BUILD}/lib/compat")),
                         "^Verbena")

    def test_programs_for_three_abis_form_one_job(self):
        self.build(OPEN_MPI5, "cc", SOURCE / "tests/mpit/profiled.c")
        other = self.program.rename(self.scratch / "other")
        self.build(MPICH5, "cc", SOURCE / "tests/mpit/profiled.c")
        report = self.complaint(MPIEXEC, "--profile", other, ":", self.program, ":", BUILD / "tests/mpit/profiled",
                                status=0)
        self.assertIn("Verbena profile of 3 ranks", report)

    def test_the_wrong_layer_is_refused(self):
        for peer, right, wrong in (OPEN_MPI5, OpenMpi, Mpich), (MPICH5, Mpich, OpenMpi):
            self.build(peer, "cc", HERE / "user.c")
            for command in [wrong.wrapper], ["--abi", wrong.name.upper()]:
                self.assertIn(f"run it with verbena-{right.name}",
                              self.complaint(MPIEXEC, "-n", 2, *command, self.program, self.file))
            self.run_command("cc", "-shared", "-xc", "-", f"-Wl,-soname,{peer.c[0]}", "-o", self.file)
            late = "import ctypes as c, sys; c.CDLL(sys.argv[1]); c.CDLL(None).MPI_Init(None, None)"
            self.assertIn(f"run it with verbena-{right.name}",
                          self.complaint(wrong.wrapper, "python3", "-c", late, self.file))
        self.assertIn("openmpi, mpich or standard", self.complaint(MPIEXEC, "--abi", "lam", "true"))

    def test_a_script_that_loads_open_mpi_is_no_job_of_one(self):
        self.build(OPEN_MPI5, "cc", "-shared", "-fPIC", "-Dmain=run", HERE / "user.c")
        self.program.chmod(0o600)  # Or mpiexec would look at it.
        script = ["python3", "-c", LOADER, self.program, self.file]
        self.assertIn("run_this_with_verbena-openmpi", self.complaint(MPIEXEC, "-n", 2, *script))
        self.expect_verbena("--abi", "openmpi", *script)


class Mpich(EachLayer, Building):
    name, peers, wrapper = "mpich", (MPICH5, MPICH4), BUILD / "bin/verbena-mpich"
    # Extensions have no Fortran forms here, and the rest serves only MPICH's own modules.
    unneeded = ("mpix_|_stream|_delete_error|"
                "_C_(fun)?ptr$|c_interface|_assign_|_(c2f|f2c|c2f08|f082c)$|^mpir_|__$|^pmpi_.*_fn_")

    def test_the_module_s_sizeof_under_old_and_new_names(self):
        script = """if True:
            import ctypes as c, sys
            size, error = c.c_int(), c.c_int()
            for name in sys.argv[1:]:
                c.CDLL(None)["__mpi_sizeofs_MOD_mpi_sizeof_" + name](None, c.byref(size), c.byref(error))
                print(size.value)"""
        sizes = self.output(self.wrapper, "python3", "-c", script, "iv", "d", "ch", "i2", "cx16v")
        self.assertEqual(sizes.split(), ["4", "8", "1", "2", "16"])

    def test_the_standard_abi_in_both_directions(self):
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
            self.build(Peer(built / "include", built / "lib", ["libmpi_abi.so.1"], []), "cc", "-DMPI_ABI", source)
            self.assertEqual(self.output(*launcher, "-n", 2, "env", f"LD_PRELOAD={used}/lib/libmpi_abi.so.1",
                                         self.program, env=environment(UCX_TLS="self,sm")), f"{name} 2 7\n" * 2)
