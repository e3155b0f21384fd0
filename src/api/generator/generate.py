"""Writes the headers and entry points of the described API. Usage: generate.py SPEC_FOLDER OUTPUT_FOLDER"""
import sys
from pathlib import Path

from c_binding import entry_point
from compat import Layer, c_files
from compat_fortran import fortran_files
from description import read_api, read_constants
from fortran import subroutines
from fortran_entries import fortran_entries
from fortran_header import Header, fortran_header
from fortran_modules import fortran_modules
from headers import extension_header, mpi1_header, mpi_header, types_header
from index import procedure_index
from profiler import profiler_wrappers


def write(path: Path, text: str) -> None:
    """Leaves an unchanged file alone, so that what includes it is not rebuilt."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def main(spec: Path, output: Path) -> None:
    procedures, callbacks = read_api(spec)
    ours = read_constants(spec / "constants.txt")
    constants = [c for c in ours if c.name.startswith("MPI_")]
    write(output / "include/mpi_types.h", types_header(constants, callbacks))
    write(output / "include/mpi.h", mpi_header(procedures))
    removed = read_constants(spec / "removed.txt")
    write(output / "include/mpi1/mpi.h", mpi1_header(removed, ours, procedures))
    write(output / "include/mpi-ext.h", extension_header(procedures, callbacks, ours))
    extension_callbacks = [c.declaration for c in callbacks if c.name.startswith("MPIX_")]
    write(output / "entries/extension_callbacks.inc", "\n".join([*extension_callbacks, ""]))
    for area in {p.area for p in procedures}:
        entries = [entry_point(p) for p in procedures if p.area == area]
        write(output / f"entries/{area}.inc", "\n\n".join(["namespace vb::api {", *entries, "}\n"]))
    write(output / "entries/profile.inc", profiler_wrappers(procedures))
    write(output / "procedures.md", procedure_index(procedures, spec / "versions.txt"))

    in_fortran = subroutines(procedures)
    write(output / "entries/fortran_bindings.inc", fortran_entries(in_fortran))
    for_fortran = [c for c in ours if c.name.startswith("MPI_") or c.is_ulfm] + removed
    write(output / "entries/modules.f90", fortran_modules(in_fortran, callbacks, for_fortran))
    write(output / "include/mpif-ext.h", "! For programs written for Open MPI. mpif.h has the extensions too.\n")
    for header in Header:
        write(output / "include" / header.value / "mpif.h", fortran_header(in_fortran, for_fortran, header))

    for name in "mpich", "openmpi":
        layer = Layer(spec / "../../compat" / name, ours, removed)
        for file, text in (c_files(layer, procedures, callbacks) | fortran_files(layer, procedures)).items():
            write(output / "compat" / name / file, text + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
