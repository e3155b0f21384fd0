"""What a procedure looks like from Fortran: whether it is there, its dummy arguments and its linker names."""
from dataclasses import dataclass, replace
from enum import Enum

from description import Parameter, Procedure
from kinds import CHOICES, NUMBERS


class Binding(Enum):
    HEADER = "mpif.h"
    MODULE = "mpi"
    F08 = "mpi_f08"


@dataclass(frozen=True)
class Subroutine:
    procedure: Procedure
    dummies: tuple[Parameter, ...]

    @property
    def name(self) -> str:
        return self.procedure.name

    @property
    def large(self) -> bool:
        return self.name.endswith("_c")

    @property
    def generic(self) -> str:
        """Fortran cannot tell two procedures apart by their callbacks."""
        return self.name if any(p.kind.startswith("MPI") for p in self.dummies) else self.name.removesuffix("_c")

    @property
    def has_choice(self) -> bool:
        return any(p.kind in CHOICES for p in self.dummies)

    @property
    def has_ierror(self) -> bool:
        return not self.procedure.result and self.name not in ("MPI_Pcontrol", "MPI_F_sync_reg")

    @property
    def has_pointer_form(self) -> bool:
        return any(p.name == "baseptr" for p in self.dummies)

    def c_type(self, p: Parameter) -> str:
        """Of a dummy argument that is a number."""
        if p.kind in ("attribute", "state"):
            return "int" if self.procedure.prefix == "mpi1" else "MPI_Aint"
        number = NUMBERS[p.kind]
        return number.large_type if self.procedure.large and number.large_type else number.c_type

    def exists_in(self, binding: Binding) -> bool:
        if binding is Binding.F08:
            return self.procedure.prefix != "mpi1"
        return not self.large and (binding is Binding.MODULE or all(p.kind != "f08_status" for p in self.dummies))

    def suffix(self, binding: Binding) -> str:
        """Of the specific name that a module's interface gives."""
        if binding is Binding.F08:
            return "_f08ts" if self.has_choice else "_f08"
        return "_fts" if self.has_choice else ""


FORTRAN_ONLY = [
    Procedure("MPI_F_sync_reg", "", (Parameter("inout", "location", False, "buf", None),), None, ""),
    Procedure("MPI_Sizeof", "", (Parameter("in", "buffer", False, "x", None),
                                 Parameter("out", "int", False, "size", None)), None, ""),
]

TEXTS = {"string": "", "arguments": "(*)", "commands": "(*)", "argument_lists": "(count,*)"}  # With their shapes.

# With no descriptor, MPI_SIZEOF has a specific procedure for each of these types, by its size, and each rank.
SIZED_TYPES = {**{f"integer({k})": k for k in (1, 2, 4, 8, 16)}, **{f"real({k})": k for k in (4, 8, 16)},
               **{f"complex({k})": 2 * k for k in (4, 8, 16)}}
SIZED_RANKS = range(8)

# The predefined callbacks, with the callback type of each.
PREDEFINED = {f"MPI_{family.upper()}_{name}_FN": f"MPI_{family}_{role}_attr_function"
              for family in ("Comm", "Type", "Win")
              for name, role in (("NULL_COPY", "copy"), ("DUP", "copy"), ("NULL_DELETE", "delete"))}
PREDEFINED |= {"MPI_CONVERSION_FN_NULL": "MPI_Datarep_conversion_function",
               "MPI_CONVERSION_FN_NULL_C": "MPI_Datarep_conversion_function_c"}
PREDEFINED_MPI1 = ("MPI_NULL_COPY_FN", "MPI_DUP_FN", "MPI_NULL_DELETE_FN")


def sizeof_name(fortran_type: str, rank: int) -> str:
    return f"MPIX_Sizeof_{fortran_type[0]}{SIZED_TYPES[fortran_type]}_{rank}"


def is_c_only(p: Parameter) -> bool:
    return p.kind in ("argc", "argv", "strings", "...") or p.name == "argc"


def c_arguments(procedure: Procedure) -> list[Parameter]:
    """Under Fortran's names."""
    return [replace(p, name="index") if p.name == "indx" else p for p in procedure.arguments]


def has_binding(procedure: Procedure) -> bool:
    if procedure.area == "conversions":
        return procedure.name in ("MPI_Status_f2f08", "MPI_Status_f082f")
    return not (procedure.prefix == "c_only" or procedure.name.startswith("MPI_T_")
                or any(p.kind == "iov" or p.kind.startswith("MPIX") for p in procedure.parameters))


def subroutines(procedures: list[Procedure]) -> list[Subroutine]:
    """Without the large forms that only turn MPI_Aint into MPI_Count: Fortran could not tell them apart."""
    def widths(s: Subroutine) -> list[bool]:
        return [s.c_type(p) != "int" for p in s.dummies if p.kind in NUMBERS]

    found = {p.name: Subroutine(p, tuple(a for a in c_arguments(p) if not is_c_only(a)))
             for p in [*procedures, *FORTRAN_ONLY] if has_binding(p)}
    return [s for s in found.values() if s.generic == s.name or widths(s) != widths(found[s.generic])]
