"""The C++ functions behind the Fortran bindings. src/fortran has what they convert arguments with."""
import re
from enum import Enum, auto
from itertools import takewhile
from typing import Iterator

from description import Parameter
from fortran import (PREDEFINED, PREDEFINED_MPI1, SIZED_RANKS, SIZED_TYPES, TEXTS, Binding, Subroutine, c_arguments,
                     is_c_only, sizeof_name)
from kinds import CHOICES, HANDLES, NUMBERS

# A function's result type, its parameters and its statements.
Function = tuple[str, str, str]


class Buffers(Enum):
    """How a choice buffer comes. With C's descriptor, strings come in one too."""
    ADDRESS = auto()
    CFI = auto()
    GFORTRAN = auto()


OTHER_TYPES = {"status": "MPI_Status", "statuses": "MPI_Status", "f08_status": "MPI_Status",
               "fortran_status": "MPI_Fint", **dict.fromkeys(TEXTS, "char")}
NEW_TYPE = "Made(made, MPI_DATATYPE_NULL)"
# What MPI 3.0 removed: the integer parameters of each procedure, and its call. src/fortran/removed.hpp has the helpers.
REMOVED = {
    "Address": ("location address", "short_address(location, address)"),
    "Errhandler_create": ("function made", "MPI_Comm_create_errhandler(stateless<MPI_Comm_errhandler_function>("
                          "reinterpret_cast<Subroutine>(function)), Made(made, MPI_ERRHANDLER_NULL))"),
    "Errhandler_get": ("comm made", "MPI_Comm_get_errhandler(handle<MPI_Comm>(*comm), "
                       "Made(made, MPI_ERRHANDLER_NULL))"),
    "Errhandler_set": ("comm given", "MPI_Comm_set_errhandler(handle<MPI_Comm>(*comm), "
                       "handle<MPI_Errhandler>(*given))"),
    "Type_extent": ("type result", "measure(*type, result, [](MPI_Aint, MPI_Aint extent) { return extent; })"),
    "Type_lb": ("type result", "measure(*type, result, [](MPI_Aint lb, MPI_Aint) { return lb; })"),
    "Type_ub": ("type result", "measure(*type, result, std::plus())"),
    "Type_hvector": ("count length stride type made", "MPI_Type_create_hvector(*count, *length, *stride, "
                     f"handle<MPI_Datatype>(*type), {NEW_TYPE})"),
    "Type_hindexed": ("count lengths places type made", "MPI_Type_create_hindexed(*count, lengths, "
                      f"widened(places, *count).data(), handle<MPI_Datatype>(*type), {NEW_TYPE})"),
    "Type_struct": ("count lengths places types made", "MPI_Type_create_struct(*count, lengths, "
                    f"widened(places, *count).data(), Handles<MPI_Datatype>(types, *count), {NEW_TYPE})"),
}
NAMES_WITH_LEADING_BLANKS = ("comm_name", "type_name", "win_name", "string")


def declaration(s: Subroutine, p: Parameter, buffers: Buffers) -> str:
    if buffers is Buffers.GFORTRAN and p.kind in CHOICES:
        return f"const GfortranDescriptor* {p.name}"
    if buffers is Buffers.CFI and (p.kind in CHOICES or p.kind == "string"):
        return f"const CFI_cdesc_t* {p.name}"
    if p.kind.startswith("MPI"):
        return f"Subroutine {p.name}"
    if p.kind in NUMBERS or p.kind in ("attribute", "state"):
        return f"{s.c_type(p)}* {p.name}"
    return f"{'MPI_Fint' if p.kind.removeprefix('raw_') in HANDLES else OTHER_TYPES.get(p.kind, 'void')}* {p.name}"


def array_length(s: Subroutine, p: Parameter) -> str:
    if p.length or p.name == "array_of_datatypes":
        return f"*{p.length or 'max_datatypes'}"
    if p.name == "array_of_info":
        return "at_root(*root, *comm) ? *count : 0"
    peers = f"api::{'neighbours' if 'eighbor' in s.name else 'all_peers'}(handle<MPI_Comm>(*comm))"
    return {"sendtypes": f"in_place ? 0 : {peers}.destinations", "recvtypes": f"{peers}.sources"}[p.name]


def handle_argument(s: Subroutine, p: Parameter) -> str:
    c_type = HANDLES[p.kind.removeprefix("raw_")].c_type
    if p.length is not None:
        return f"Handles<{c_type}>({p.name}, {array_length(s, p)})"
    return {"in": f"handle<{c_type}>(*{p.name})", "inout": f"Changed<{c_type}>({p.name})",
            "out": f"Made({p.name}, {c_type.upper()}_NULL)"}[p.direction]


def checked_datatype(s: Subroutine, p: Parameter) -> str:
    """A datatype describes the buffer that comes last before it, unless another datatype lies between."""
    datatype, before = handle_argument(s, p), s.dummies[:s.dummies.index(p)]
    since = takewhile(lambda d: "datatype" not in d.kind, reversed(before))
    buffers = [d.name for d in since if d.kind == "buffer"]
    if not buffers:
        return datatype
    # A reduction's recvbuf may be a dummy on all ranks but the root.
    buffer = "c_address(sendbuf->base_addr) == MPI_IN_PLACE ? recvbuf : sendbuf" if "sendbuf" in buffers[1:] else None
    count = f"*{before[-1].name}" if "count" in before[-1].name and before[-1].length is None else "-1"
    op = "handle<MPI_Op>(*op)" if any(d.name == "op" for d in s.dummies) else "MPI_OP_NULL"
    return f"MPIX_F_check_kind({buffer or buffers[0]}, {count}, {datatype}, {op})"


def callback_argument(s: Subroutine, p: Parameter) -> str:
    state = next((d for d in s.dummies if d.kind == "state"), None)
    role = re.search("copy|delete|query|free|cancel|read|write|extent", p.name)
    if not state or not role:
        return f"stateless<{p.kind}>({p.name})"
    if "conversion" in p.name:
        return f"conversion<{p.kind}, {int(role[0] == 'write')}>({p.name})"
    return f"on_{role[0]}" + (f"<{s.c_type(state)}>" if role[0] in ("copy", "delete") else "")


def argument(s: Subroutine, p: Parameter, binding: Binding, buffers: Buffers) -> str:
    name, descriptors = p.name, buffers is Buffers.CFI
    if is_c_only(p):
        return "{}"
    if p.kind in CHOICES:
        if buffers is Buffers.ADDRESS:
            return f"c_address({name})"
        if p.kind == "location":
            return f"c_address({name}->base_addr)"
        return f"Choice({name})" if descriptors else f"GfortranChoice({name})"
    if descriptors and p.kind.removeprefix("raw_") == "datatype" and p.length is None and not p.written:
        return checked_datatype(s, p)
    if p.kind.removeprefix("raw_") in HANDLES:
        return handle_argument(s, p)
    if p.kind.startswith("MPI"):
        return callback_argument(s, p)
    if p.kind == "string":
        text = f"static_cast<char*>({name}->base_addr), {name}->elem_len" if descriptors else f"{name}, {name}_length"
        keep = str(name in NAMES_WITH_LEADING_BLANKS).lower()
        return f"Padded({text})" if p.written else f"trimmed({{{text}}}, {keep}).c_str()"
    if name == "buffer_addr" and binding is not Binding.F08:
        return "Dropped()"
    callbacks = ", ".join(d.name for d in s.dummies if d.kind.startswith("MPI"))
    return {
        "attribute": f"Fetched({name})" if p.written else f"attribute(*{name})",
        "capacity": f"Capacity({name})",
        "index": f"Positions({name}{', outcount' if p.length else ''})",
        "ranges": f"static_cast<int(*)[3]>({name})",
        "state": f"{'request' if 'Grequest' in s.name else 'lasting'}_closure({name}, {{{callbacks}}})",
        "errcode": f"errcodes({name})",
        "arguments": f"Words({name}, {name}_length, at_root(*root, *comm) ? 1 : 0, true)",
        "commands": f"Words({name}, {name}_length, at_root(*root, *comm) ? *count : 0, false)",
        "argument_lists": f"Words({name}, {name}_length, at_root(*root, *comm) ? *count : 0, true)",
        "status": f"fortran::status({name})",
        "statuses": f"fortran::status({name})",
        "weight": f"fortran::weights({name})",
    }.get(p.kind, f"*{name}" if p.kind in NUMBERS and not p.written and p.length is None else name)


def function(s: Subroutine, prefix: str, binding: Binding, buffers: Buffers = Buffers.ADDRESS) -> Function:
    parameters = [declaration(s, p, buffers) for p in s.dummies] + ["MPI_Fint* ierror"] * s.has_ierror
    parameters += [f"std::size_t {p.name}_length" for p in s.dummies if p.kind in TEXTS and buffers is not Buffers.CFI]
    arguments = [argument(s, p, binding, buffers) for p in c_arguments(s.procedure) if p.kind != "..."]
    call = f"{prefix}{s.name}({', '.join(arguments)})"
    body = f"finish(ierror, {call});" if s.has_ierror else f"return {call};" if s.procedure.result else f"{call};"
    if "in_place" in body:
        body = f"const bool in_place = {arguments[0]} == MPI_IN_PLACE; {body}"
    body = {"MPI_F_sync_reg": "", "MPI_Sizeof": "*size = static_cast<int>(x->elem_len); finish(ierror, 0);"}.get(
        s.name, body)
    return s.procedure.result or "void", ", ".join(parameters), body


def spellings(name: str) -> list[str]:
    return [f"{name.lower()}_", name.lower(), f"{name.lower()}__", name.upper()]


def named_functions(s: Subroutine, prefix: str) -> Iterator[tuple[str, Function]]:
    name = (prefix + s.name).lower()
    for binding, plain in ((Binding.MODULE, "_f"), (Binding.F08, "_f08")):
        if not s.exists_in(binding):
            continue
        if s.has_choice:
            yield f"{name}{s.suffix(binding)}_", function(s, prefix, binding, Buffers.CFI)
        if s.name == "MPI_Sizeof":
            continue
        names = [f"{name}{plain}_"] if s.has_choice or binding is Binding.F08 else []
        if binding is Binding.MODULE:
            names += spellings(name) + (spellings(f"{name}_cptr") if s.has_pointer_form else [])
        yield from ((each, function(s, prefix, binding)) for each in names)


def predefined_callback(name: str) -> Function:
    if "CONVERSION" in name:  # Only its address is used.
        return "void", "", "std::abort();"
    if "DELETE" in name:
        return "void", "void*, void*, void*, void*, MPI_Fint* ierror", "*ierror = MPI_SUCCESS;"
    integer = "int" if name in PREDEFINED_MPI1 else "MPI_Aint"
    return ("void", f"void*, void*, void*, {integer}* in, {integer}* out, int* flag, MPI_Fint* ierror",
            ("*out = *in; *flag = 1;" if "DUP" in name else "*flag = 0;") + " *ierror = MPI_SUCCESS;")


def procedure_entries(subroutines: list[Subroutine]) -> list[tuple[str, Function]]:
    named = [each for s in subroutines for prefix in ("", "P") for each in named_functions(s, prefix)]
    named += [(each, ("void", ", ".join(f"int* {word}" for word in [*words.split(), "ierror"]),
                      f"*ierror = {call.replace('MPI_', prefix + 'MPI_', call.startswith('MPI_'))};"))
              for name, (words, call) in REMOVED.items() for prefix in ("", "P")
              for each in spellings(f"{prefix}MPI_{name}")]
    return named + [(each, predefined_callback(name)) for name in [*PREDEFINED, *PREDEFINED_MPI1]
                    for each in spellings(name)]


def sizeof(size: int) -> Function:
    return "void", "void*, int* size, MPI_Fint* ierror", f"*size = {size}; finish(ierror, MPI_SUCCESS);"


def fortran_entries(subroutines: list[Subroutine]) -> str:
    return definitions(procedure_entries(subroutines) + [
        (each, sizeof(size)) for sized, size in SIZED_TYPES.items() for rank in SIZED_RANKS
        for each in spellings(sizeof_name(sized, rank))])


def definitions(named: list[tuple[str, Function]]) -> str:
    """Names that do the same share one function."""
    defined: dict[Function, str] = {}
    lines = []
    for name, text in named:
        first = defined.setdefault(text, name)
        lines.append(f'extern "C" {text[0]} {name}({text[1]}) {{ {text[2]} }}' if first == name
                     else f'asm(".globl {name}; .set {name}, {first}");')
    return "\n".join(["namespace vb::fortran {", *lines, "}", ""])
