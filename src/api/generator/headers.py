"""The text of the C headers."""
from c_binding import prototype
from description import Callback, Constant, Procedure
from kinds import HANDLES

TYPES = """\
#include <stdint.h>

typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;
typedef int MPI_Fint;

typedef struct {
  int MPI_SOURCE;
  int MPI_TAG;
  int MPI_ERROR;
  int MPI_internal[5];
} MPI_Status;
typedef MPI_Status MPI_F08_status;

typedef struct MPI_ABI_T_enum *MPI_T_enum;
typedef struct MPI_ABI_T_cvar_handle *MPI_T_cvar_handle;
typedef struct MPI_ABI_T_pvar_handle *MPI_T_pvar_handle;
typedef struct MPI_ABI_T_pvar_session *MPI_T_pvar_session;
typedef struct MPI_ABI_T_event_registration *MPI_T_event_registration;
typedef struct MPI_ABI_T_event_instance *MPI_T_event_instance;"""

EXTENSION_TYPES = """\
typedef struct MPIX_Iov {
  void *iov_base;
  MPI_Aint iov_len;
} MPIX_Iov;
"""

REMOVED_TYPES = """\
typedef MPI_Comm_errhandler_function MPI_Handler_function, MPI_Comm_errhandler_fn;
typedef MPI_File_errhandler_function MPI_File_errhandler_fn;
typedef MPI_Win_errhandler_function MPI_Win_errhandler_fn;
"""
REMOVED_PROCEDURES = [
    "Address(void *location, MPI_Aint *address)",
    "Errhandler_create(MPI_Handler_function *function, MPI_Errhandler *errhandler)",
    "Errhandler_get(MPI_Comm comm, MPI_Errhandler *errhandler)",
    "Errhandler_set(MPI_Comm comm, MPI_Errhandler errhandler)",
    "Type_extent(MPI_Datatype datatype, MPI_Aint *extent)",
    "Type_lb(MPI_Datatype datatype, MPI_Aint *displacement)",
    "Type_ub(MPI_Datatype datatype, MPI_Aint *displacement)",
    "Type_hvector(int count, int length, MPI_Aint stride, MPI_Datatype oldtype, MPI_Datatype *newtype)",
    "Type_hindexed(int count, const int lengths[], const MPI_Aint displacements[], MPI_Datatype oldtype, "
    "MPI_Datatype *newtype)",
    "Type_struct(int count, const int lengths[], const MPI_Aint displacements[], const MPI_Datatype types[], "
    "MPI_Datatype *newtype)"]

ENUM_TYPES = ("MPI_T_cb_safety", "MPI_T_source_order")


def header(guard: str, purpose: str, lines: list[str], include: str = "") -> str:
    opening = [f"/* Verbena: {purpose}. Generated. */", f"#ifndef {guard}", f"#define {guard}", include]
    start = ["#ifdef __cplusplus", 'extern "C" {', "#endif", ""]
    return "\n".join([*opening, *start, *lines, "", "#ifdef __cplusplus", "}", "#endif", "#endif", ""])


def enumeration(constants: list[Constant], c_type: str) -> str:
    return "enum {\n" + ",\n".join(f"  {c.name} = {c.value}" for c in constants if c.c_type == c_type) + "\n}"


def macro(c: Constant) -> str:
    return f"#define {c.name} {c.value if c.c_type == 'int' else f'(({c.c_type}){c.value})'}"


def types_header(constants: list[Constant], callbacks: list[Callback]) -> str:
    """All of mpi.h but the procedures. The library's inner layers include just this."""
    lines = [TYPES]
    lines += [f"typedef struct {h.c_type.replace('MPI_', 'MPI_ABI_')} *{h.c_type};" for h in HANDLES.values()]
    lines += ["", enumeration(constants, "enum") + ";"]
    lines += [f"typedef {enumeration(constants, name)} {name};" for name in ENUM_TYPES]
    lines += ["", *(c.declaration for c in callbacks if c.name.startswith("MPI_")), ""]
    lines += [macro(c) for c in constants if c.c_type not in ("enum", *ENUM_TYPES)]
    return header("VERBENA_MPI_TYPES_H", "the types and constants of the MPI 5.0 standard ABI", lines)


def prototypes(procedures: list[Procedure], family: str) -> list[str]:
    return [f"{prototype(p, prefix)};" for prefix in ("", "P") for p in procedures if p.name.startswith(family)]


def mpi_header(procedures: list[Procedure]) -> str:
    lines = ["#define VERBENA 1", "", "extern MPI_Fint *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE;",
             "extern MPI_F08_status *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;", "",
             *prototypes(procedures, "MPI_")]
    return header("VERBENA_MPI_H", "the MPI 5.0 standard ABI", lines, '#include "mpi_types.h"')


def mpi1_header(removed: list[Constant], constants: list[Constant], procedures: list[Procedure]) -> str:
    """The wrappers put its folder first, so programs include it as mpi.h. src/mpi1 has the procedures."""
    lines = [*map(macro, removed), REMOVED_TYPES]
    lines += [f"int {prefix}MPI_{text};" for prefix in ("", "P") for text in REMOVED_PROCEDURES]
    # MPICH declares ULFM in mpi.h, so programs written for it do not include mpi-ext.h.
    lines += [macro(c) for c in constants if c.is_ulfm]
    lines += prototypes([p for p in procedures if p.area == "faults"], "MPIX_")
    return header("VERBENA_MPI1_H", "mpi.h with what MPI 3.0 removed, and with ULFM", lines, '#include "../mpi.h"')


def extension_header(procedures: list[Procedure], callbacks: list[Callback], constants: list[Constant]) -> str:
    lines = [macro(c) for c in constants if c.name.startswith("MPIX_")]
    lines += [*(c.declaration for c in callbacks if c.name.startswith("MPIX_")), "", *prototypes(procedures, "MPIX_")]
    return header("VERBENA_MPI_EXT_H", "extensions to MPI", [EXTENSION_TYPES, *lines], '#include "mpi.h"')
