"""The text of the modules mpi and mpi_f08, and the declarations that mpif.h shares with them."""
import re
import textwrap
from dataclasses import replace

from description import Callback, Constant, Parameter
from fortran import PREDEFINED, PREDEFINED_MPI1, TEXTS, Binding, Subroutine
from kinds import CHOICES, HANDLES, NUMBERS

TYPES = {"int": "integer", "MPI_Fint": "integer", "MPI_Aint": "integer(MPI_ADDRESS_KIND)", "double": "double precision",
         "MPI_Count": "integer(MPI_COUNT_KIND)", "MPI_Offset": "integer(MPI_OFFSET_KIND)"}
HANDLE_TYPES = [handle.c_type for handle in HANDLES.values()]
SHARED_CONSTANTS = {"MPI_ADDRESS_KIND": 8, "MPI_COUNT_KIND": 8, "MPI_OFFSET_KIND": 8, "MPI_INTEGER_KIND": 4,
                    "MPI_STATUS_SIZE": 8, "MPI_SOURCE": 1, "MPI_TAG": 2, "MPI_ERROR": 3}


def common_block(name: str, fortran_type: str, variables: list[str]) -> list[str]:
    """src/api/fortran.hpp declares these in C. The binding label holds however the compiler spells names."""
    lines = [f"{fortran_type} :: {variable}" for variable in variables]
    lines += [f"common /{name}/ {variable.split('(')[0]}" for variable in variables]
    return [*lines, f'bind(C, name="{name}") :: /{name}/']


def sentinels(binding: Binding) -> list[str]:
    lines = common_block("MPIX_F_sentinels", "integer(MPIX_INT)", [
        "MPI_BOTTOM", "MPI_IN_PLACE", "MPI_BUFFER_AUTOMATIC", "MPI_UNWEIGHTED(1)", "MPI_WEIGHTS_EMPTY(1)",
        "MPI_ERRCODES_IGNORE(1)"])
    lines += common_block("MPIX_F_arguments", "character", ["MPI_ARGV_NULL(1)", "MPI_ARGVS_NULL(1,1)"])
    if binding is Binding.F08:
        return lines + common_block("MPIX_F08_statuses", "type(MPI_Status)",
                                    ["MPI_STATUS_IGNORE", "MPI_STATUSES_IGNORE(1)"])
    return lines + common_block("MPIX_F_statuses", "integer(MPIX_INT)",
                                ["MPI_STATUS_IGNORE(8)", "MPI_STATUSES_IGNORE(8,1)"])


def shared_constants(constants: list[Constant], descriptors: bool) -> list[str]:
    """Fortran's strings have no terminator, so their limits are one less than C's."""
    lines = [f"integer, parameter :: {name} = {value}" for name, value in {**SHARED_CONSTANTS, "MPIX_INT": 4}.items()]
    lines += [f"{TYPES.get(c.c_type, 'integer')}, parameter :: {c.name}={c.value - c.name.startswith('MPI_MAX_')}"
              for c in constants if c.c_type in ("int", "enum", "MPI_Offset") and not re.match("MPI_[TF]_", c.name)]
    return lines + [f"logical, parameter :: MPI_{name} = .{str(descriptors).lower()}."
                    for name in ("SUBARRAYS_SUPPORTED", "ASYNC_PROTECTS_NONBLOCKING")]


def own_constants(constants: list[Constant], binding: Binding) -> list[str]:
    handles = [c for c in constants if c.c_type in HANDLE_TYPES]
    if binding is Binding.F08:
        lines = [f"type({c.c_type}), parameter :: {c.name} = {c.c_type}({c.value})" for c in handles
                 if c.name not in ("MPI_LB", "MPI_UB")]
        lines += [f"procedure({callback}) :: {name}" for name, callback in PREDEFINED.items()]
    else:
        lines = [f"integer, parameter :: {c.name} = {c.value}" for c in handles]
        lines += [f"external :: {name}" for name in [*PREDEFINED, *PREDEFINED_MPI1]]
    return lines + sentinels(binding)


def intent(p: Parameter) -> str:
    """None where a sentinel may stand, or where the call may leave part of the argument alone."""
    if p.kind in ("memory", "location", "statuses"):
        return ""
    if not p.written:
        return ", intent(in)"
    partial = p.kind in ("buffer", "status", "attribute", "string") or p.length is not None or p.name == "valuelen"
    return "" if partial else f", intent({p.direction})"


def unchecked(name: str) -> list[str]:
    """Lets an argument have any type, kind and rank. gfortran reads the first line, and flang the second."""
    return [f"!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}", f"!DIR$ IGNORE_TKR {name}"]


def dummy(s: Subroutine, p: Parameter, binding: Binding, pointer: bool) -> str:
    f08, kind, shape = binding is Binding.F08, p.kind.removeprefix("raw_"), "(*)" * (p.length is not None)
    if s.name == "MPI_Cancel":  # Only C passes the request as if it might change.
        p = replace(p, direction="in")
    if kind in CHOICES:
        lasting = kind != "buffer" or s.procedure.area == "one_sided" or any(d.name == "request" for d in s.dummies)
        return f"type(*), dimension(..){intent(p)}{', asynchronous' * lasting} :: {p.name}"
    if kind.startswith("MPI"):
        return f"procedure({kind}) :: {p.name}" if f08 else f"external :: {p.name}"
    if p.name == "buffer_addr" and not f08:
        return f"type(*), dimension(*) :: {p.name}\n" + "\n".join(unchecked(p.name))
    if kind in HANDLES:
        declared = f"type({HANDLES[kind].c_type})" if f08 else "integer"
    elif kind == "f08_status" or (f08 and kind in ("status", "statuses")):
        declared, shape = "type(MPI_Status)", "(*)" * (kind == "statuses")
    elif kind in ("status", "statuses", "fortran_status") or p.name == "f_status":
        declared, shape = "integer", f"(MPI_STATUS_SIZE{',*' * (kind == 'statuses')})"
    elif kind in TEXTS:
        declared, shape = "character(len=*)", TEXTS[kind]
    elif kind in ("logical", "truth"):
        declared = "logical"
    elif kind in NUMBERS or kind in ("attribute", "state"):
        declared = TYPES[s.c_type(p)]
    else:
        declared, shape = {"address": ("type(c_ptr)" if f08 or pointer else TYPES["MPI_Aint"], ""),
                           "ranges": ("integer", "(3,*)")}[kind]
    return f"{declared}{intent(p)} :: {p.name}{shape}"


def interface_body(s: Subroutine, name: str, binding: Binding, pointer: bool = False) -> list[str]:
    names = [p.name for p in s.dummies] + ["ierror"] * s.has_ierror
    specific = name + s.suffix(binding)
    label = f' bind(C, name="{specific.lower()}_")' if s.has_choice else ""
    # Outside mpi_f08 the interface is not generic, so that an array element may stand for an array.
    name = specific if binding is Binding.F08 else name
    sort = "function" if s.procedure.result else "subroutine"
    lines = [f"{sort} {name}({', '.join(names)}){label}", "import"]
    lines += [line for p in s.dummies for line in dummy(s, p, binding, pointer).split("\n")]
    if s.has_ierror:
        lines.append(f"integer{', optional' * (binding is Binding.F08)}, intent(out) :: ierror")
    return [*lines, *([f"{TYPES[s.procedure.result]} :: {name}"] if s.procedure.result else []), f"end {sort}"]


def interfaces(subroutines: list[Subroutine], binding: Binding) -> list[str]:
    blocks: dict[str, list[str]] = {}
    for s in subroutines:
        for name in (s.name, f"P{s.name}") if s.exists_in(binding) else ():
            body = interface_body(s, name, binding)
            if binding is Binding.F08:
                generic = name.replace(s.name, s.generic)
            elif s.has_pointer_form:
                generic, body = name, body + interface_body(s, f"{name}_cptr", binding, pointer=True)
            else:
                generic = ""
            blocks.setdefault(generic, []).extend(body)
    return [line for generic, bodies in blocks.items() for line in (f"interface {generic}", *bodies, "end interface")]


def abstract_interface(callback: Callback) -> list[str]:
    """The C callback's parameters, by reference, and its result as a last one."""
    parameters = re.findall(r"(\w+) \**(\w+)[,)]", callback.declaration.split(")(", 1)[1])
    parameters += [("int", "ierror")] * callback.declaration.startswith("typedef int")
    lines = [f"subroutine {callback.name}({', '.join(name for _, name in parameters)})", "import"]
    for c_type, name in parameters:
        if c_type == "void":
            declared = TYPES["MPI_Aint"] if re.match("extra_state|attribute", name) else "type(c_ptr), value"
        else:
            declared = "logical" if name in ("flag", "complete") else TYPES.get(c_type, f"type({c_type})")
        lines.append(f"{declared} :: {name}")
    return [*lines, "end subroutine"]


def types_module(constants: list[Constant]) -> list[str]:
    lines = ["module verbena_types", "implicit none", *shared_constants(constants, True)]
    lines += ["type, bind(C) :: MPI_Status", "integer :: MPI_SOURCE, MPI_TAG, MPI_ERROR",
              "integer, private :: internal(5)", "end type"]
    functions = []
    for handle in HANDLE_TYPES:
        lines += [f"type, bind(C) :: {handle}", "integer :: MPI_VAL", "end type"]
        for operator, name in (("==", f"same_{handle}"), ("/=", f"other_{handle}")):
            lines += [f"private :: {name}", f"interface operator({operator})", f"module procedure {name}",
                      "end interface"]
            functions += [f"elemental logical function {name}(a, b)", f"type({handle}), intent(in) :: a, b",
                          f"{name} = a%MPI_VAL {operator} b%MPI_VAL", "end function"]
    return [*lines, "contains", *functions, "end module"]


def fortran_modules(subroutines: list[Subroutine], callbacks: list[Callback], constants: list[Constant]) -> str:
    lines = types_module(constants)
    for binding in (Binding.MODULE, Binding.F08):
        lines += [f"module {binding.value}", "use, intrinsic :: iso_c_binding, only: c_ptr", "use verbena_types",
                  "implicit none", "private :: c_ptr, MPIX_INT"]
        if binding is Binding.F08:
            typed = [c for c in callbacks if not re.match("MPIX_|MPI_(T_|Copy_|Delete_)", c.name)]
            lines += ["abstract interface", *(line for c in typed for line in abstract_interface(c)), "end interface"]
        lines += [*own_constants(constants, binding), *interfaces(subroutines, binding), "end module"]
        # Programs written for Open MPI look for the extensions in these.
        lines += [f"module {binding.value}_ext", f"use {binding.value}", "end module"]
    return "".join(" &\n".join(textwrap.wrap(line, 120)) + "\n" for line in lines)
