"""MPI works in whatever runs as a process exits, however the libraries were loaded."""

import tempfile
from pathlib import Path

from commands import BUILD, MPIEXEC, CommandTest

LIBRARIES = {"standard": [BUILD / "lib/libmpi_abi.so.1"],
             "mpich": [BUILD / "lib/verbena/as_libmpi.so.12", BUILD / "lib/libverbena_mpich.so"]}

HOSTS = {
    "handler older than dlopen": """
        #include <dlfcn.h>
        #include <stdlib.h>
        static void* plug_in;
        static void call(const char* name) { ((void (*)(void))dlsym(plug_in, name))(); }
        static void at_exit(void) { call("finish"); }
        int main(int argc, char** argv) { atexit(at_exit); plug_in = dlopen(argv[1], RTLD_NOW); call("start"); }""",
    "handler older than MPI_Init": """
        #include <stdlib.h>
        void start(void), finish(void);
        int main(void) { atexit(finish); start(); }""",
    "destructor": """
        void start(void), finish(void);
        __attribute__((destructor)) static void at_unload(void) { finish(); }
        int main(void) { start(); }""",
}


class Exit(CommandTest):
    def test_a_file_is_written_and_mpi_finalized_at_exit(self):
        with tempfile.TemporaryDirectory() as folder:
            plug_in, host = Path(folder, "plug-in.so"), Path(folder, "host")
            for abi, libraries in LIBRARIES.items():
                self.run_command("cc", "-shared", "-Wl,-u,start", BUILD / f"tests/project/liblate_caller_{abi}.a",
                                 *libraries, f"-Wl,-rpath,{BUILD}/lib", "-o", plug_in)
                layer = [BUILD / "bin/verbena-mpich"] * (abi == "mpich")
                for name, source in HOSTS.items():
                    self.run_command("cc", "-xc", "-", "-xnone", "-Wl,--as-needed,--allow-shlib-undefined", plug_in,
                                     "-o", host, input=source)
                    for netmod in "shm", "ucx":
                        with self.subTest(abi=abi, host=name, netmod=netmod):
                            # The allocator overwrites what is freed, so that a destroyed object shows.
                            job = self.run_command(
                                "env", "MALLOC_PERTURB_=165", "GLIBC_TUNABLES=glibc.malloc.tcache_count=0",
                                f"LATE_FILE={folder}/file", f"VERBENA_NETMOD={netmod}",
                                MPIEXEC, "--profile", "-n", 3, *layer, host, plug_in)
                            self.assertEqual(job.stdout, "sum 3, 12 bytes, lo\n")
                            self.assertEqual(job.stderr.count("MPI_File_write_shared"), 1, job.stderr)
