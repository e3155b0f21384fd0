"""The text of mpif.h. It is compiled with the program's flags, which may change the sizes of Fortran's types."""
import re
import textwrap
from enum import Enum

from description import Constant
from fortran import SIZED_RANKS, SIZED_TYPES, Binding, Subroutine, sizeof_name
from fortran_modules import TYPES, interfaces, own_constants, shared_constants, unchecked


class Header(Enum):
    """By its folder under include."""
    PLAIN = "."
    DESCRIPTORS = "descriptors"  # Interfaces for the calls with a buffer.
    INTEGER4 = "integer4"  # For -fdefault-integer-8: interfaces for all calls, which hold them to 4-byte integers.


MARK = 0x800  # src/api/fortran_kinds.cpp refuses a datatype that has it added.
SINGLES = ("MPI_REAL", "MPI_COMPLEX", "MPI_2REAL")
DOUBLES = ("MPI_DOUBLE_PRECISION", "MPI_DOUBLE_COMPLEX", "MPI_2DOUBLE_PRECISION")


def refusals(header: Header) -> list[str]:
    """A division by zero for each flag that cannot work. gfortran quotes no line of a file that it found by -I, so
    a line marker makes the message the file's name."""
    refused = {"-finteger-4-integer-8 leaves no type for MPI's integers; compile without it": "kind(MPIX_I4)/=4"}
    remedy = "needs the checks that mpifort adds; compile with mpifort, or without the flag"
    if header is not Header.INTEGER4:
        refused[f"-fdefault-integer-8 {remedy}"] = "kind(0)/=kind(MPIX_I4)"
    if header is Header.PLAIN:
        refused |= {f"-freal-{old}-real-{new} {remedy}": f"kind(MPIX_R{old})=={new}"
                    for old in (4, 8) for new in (4, 8, 10, 16) if new != old}
    lines = ["integer(4), parameter :: MPIX_I4 = 0", "real(4), parameter :: MPIX_R4 = 0",
             "real(8), parameter :: MPIX_R8 = 0"]
    for number, (message, condition) in enumerate(refused.items()):
        lines += [f'# 1 "mpif.h: {message}"', f"integer, parameter :: MPIX_A{number}=1/merge(0,1,{condition})"]
    return [*lines, f'# {len(lines) + 3} "mpif.h"']


def marked(lines: list[str]) -> list[str]:
    """With no descriptor to check against, a datatype is refused where neither default real type has its size."""
    marks = [f"integer, parameter :: MPIX_M4=merge(0,{MARK},kind(0.0)==4)",
             "logical, parameter :: MPIX_D8=kind(0.0)==8.or.kind(0d0)==8",
             f"integer, parameter :: MPIX_M8=merge(0,{MARK},MPIX_D8)"]
    added = dict.fromkeys(SINGLES, " + MPIX_M4") | dict.fromkeys(DOUBLES, " + MPIX_M8")
    return marks + [line + added.get(line.partition(":: ")[2].partition(" ")[0], "") for line in lines]


def functions(subroutines: list[Subroutine], header: Header) -> list[str]:
    """Under -freal-8-real-16 and its kin no type is C's double, so a program that asks for one must not link."""
    lines = []
    for s in (s for s in subroutines if s.procedure.result):
        for name in s.name, f"P{s.name}":
            if s.procedure.result != "double":
                lines.append(f"{TYPES[str(s.procedure.result)]}, external :: {name}")
            elif header is Header.PLAIN:
                lines.append(f"real(8), external :: {name}")
            else:
                label = f"{name.lower()}_cannot_be_used_with_freal_8_real_N"
                end = f"merge({len(name) + 1}, {len(label)}, kind(0.0_8) == 8)"
                lines += ["interface", f"function {name}() bind(C, name= '{label}'(1: {end}))", f"real(8) :: {name}",
                          "end function", "end interface"]
    return lines


def with_four_bytes(lines: list[str]) -> list[str]:
    """A scalar that is only read may have any kind: on a little-endian machine its low half comes first."""
    changed = []
    for line in lines:
        changed.append(re.sub(r"^(integer|logical)(?=[, ])", r"\1(4)", line.replace("(count,*)", "(*)")))
        if match := re.fullmatch(r"(?:integer|logical), intent\(in\) :: (\w+)", line):
            changed += unchecked(match[1])
    return changed


def sizeof_interface() -> list[str]:
    lines = ["interface MPI_SIZEOF"]
    for sized in SIZED_TYPES:
        for rank in SIZED_RANKS:
            shape = f"({'1,' * (rank - 1)}*)" if rank else ""
            lines += [f"subroutine {sizeof_name(sized, rank)}(x, size, ierror)", f"{sized} x{shape}",
                      "integer size, ierror", "end subroutine"]
    return [*lines, "end interface"]


def in_both_forms(statement: str) -> str:
    """Fixed form sees the & in column 6 and, at a line length of up to 132, not the one after it."""
    return "\n     &".join(
        f"{line:126}&" if number else line
        for number, line in reversed(list(enumerate(reversed(textwrap.wrap(statement, 66))))))


def fortran_header(subroutines: list[Subroutine], constants: list[Constant], header: Header) -> str:
    own = own_constants(constants, Binding.HEADER)
    lines = [*refusals(header), *shared_constants(constants, header is not Header.PLAIN),
             *(marked(own) if header is Header.PLAIN else own), *functions(subroutines, header)]
    if header is Header.PLAIN:
        lines += sizeof_interface()
    elif header is Header.DESCRIPTORS:
        lines += interfaces([s for s in subroutines if s.has_choice], Binding.HEADER)
    else:
        checked = [s for s in subroutines if not s.procedure.result and not s.has_pointer_form]
        lines += with_four_bytes(interfaces(checked, Binding.HEADER))
    return "! Verbena: MPI 5.0, in fixed and free form. Generated.\n" + "".join(
        f"{line}\n" if line[0] in "!#" else f"      {in_both_forms(line)}\n" for line in lines)
