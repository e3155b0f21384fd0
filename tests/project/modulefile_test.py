"""The module file, under Lmod. MODULES_INIT names the script for bash of another Lmod, or of Environment Modules."""

import os
import shutil
import tempfile
from pathlib import Path

from commands import SOURCE, CommandTest

INIT = os.environ.get("MODULES_INIT", "/usr/share/lmod/lmod/init/bash")


class Modulefile(CommandTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.scratch = Path(folder.name).resolve()
        self.prefix, self.site = self.scratch / "opt/verbena", self.scratch / "site"
        self.file = self.prefix / "share/modulefiles/verbena/1.0"
        self.file.parent.mkdir(parents=True)
        self.site.mkdir()
        shutil.copy(SOURCE / "packaging/modulefile", self.file)

    def shell(self, commands: str) -> list[str]:
        variables = {"PATH": "/usr/bin:/bin", "HOME": self.scratch, "MODULEPATH": f"{self.site}:{self.file.parents[1]}"}
        return self.output("bash", "-c", f'source "$0"; {commands}', INIT, env=variables).split()

    def test_it_names_the_prefix_through_any_link(self) -> None:
        (self.site / "folder").symlink_to(self.file.parent)
        (self.site / "file").mkdir()
        (self.site / "file/1.0").symlink_to(self.file)
        (self.site / "chain").mkdir()
        (self.site / "chain/1.0").symlink_to("../file/1.0")
        for name in "verbena", "folder", "file", "chain":
            seen = self.shell(f"module load {name}/1.0; echo $MPI_HOME ${{PATH%%:*}}; module purge; echo $MPI_HOME")
            self.assertEqual(seen, [str(self.prefix), f"{self.prefix}/bin"], name)

    def test_it_shows_the_loader_the_layers_for_other_libraries(self) -> None:
        self.assertEqual(self.shell("module load verbena; echo $LD_LIBRARY_PATH"), [f"{self.prefix}/lib/compat"])

    def test_it_is_of_the_family_mpi(self) -> None:
        (self.site / "openmpi").mkdir()
        (self.site / "openmpi/5").write_text("#%Module\nfamily mpi\n")
        steps = [f"module load {name}; echo $LOADEDMODULES" for name in ("openmpi", "verbena", "openmpi")]
        second = "verbena/1.0" if "lmod" in INIT else "openmpi/5"  # Environment Modules 5.1 refuses to swap.
        self.assertEqual(self.shell(";".join(steps)), ["openmpi/5", second, "openmpi/5"])
        self.assertEqual(self.shell("module load verbena; echo $LMOD_FAMILY_MPI"), ["verbena"])

    def test_it_is_never_loaded_beside_an_mpi_that_has_no_family(self) -> None:
        (self.site / "mpich").mkdir()
        (self.site / "mpich/4").write_text("#%Module\nsetenv SOME thing\n")
        self.assertIn(self.shell("module load mpich; module load verbena; echo $LOADEDMODULES"),
                      [["mpich/4"], ["verbena/1.0"]])
