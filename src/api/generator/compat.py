"""The C side of the layers that give Verbena another library's ABI. src/compat has what the entry points convert with,
and a folder for each layer with its constants."""
import re
from dataclasses import replace
from pathlib import Path

from c_binding import bind_all, prototype
from description import Callback, Constant, Parameter, Procedure, bracketed, read_constants
from headers import TYPES, extension_header, mpi1_header, mpi_header, types_header
from kinds import HANDLES

HANDLE_FAMILIES = [h.c_type[4:] for h in HANDLES.values()]
# The family of constants that a parameter holds, by its kind or else by its name.
BY_KIND = {"dest": "Rank", "source": "Rank", "root": "Rank", "tag_or_any": "Tag", "cb_safety": "Safety",
           "source_order": "Ordering", **{kind: f"Handles<{h.c_type}, {h.c_type[4:]}>" for kind, h in HANDLES.items()},
           "file": "Files"}
BY_NAME = {name: family for family, names in {
    "Rank": "target_rank rank_source rank_dest ranks1 ranks2 source", "Tag": "tag", "Code": "errorcode errorclass err",
    "ThreadLevel": "required provided", "Order": "order", "Distribution": "array_of_distribs", "Darg": "array_of_dargs",
    "Combiner": "combiner", "TypeClass": "typeclass", "Comparison": "result", "Topology": "status", "Whence": "whence",
    "SplitType": "split_type", "LockType": "lock_type", "Mode": "amode", "Assertion": "assert", "Bind": "bind",
    "Keys": "keyval comm_keyval type_keyval win_keyval", "Verbosity": "verbosity", "Scope": "scope",
    "PvarClass": "var_class"}.items() for name in names.split()}
# An ABI that does not list one of these has the standard's values.
OPTIONAL_FAMILIES = ("Address", "Weights", "PvarHandle", "Safety", "Ordering")
SETS_OF_BITS = ("Mode", "Assertion")
# The constant that gives the room in a string which a call returns.
LIMITS = {"version": "LIBRARY_VERSION_STRING", "name": "PROCESSOR_NAME", "string": "ERROR_STRING", "key": "INFO_KEY",
          "port_name": "PORT_NAME", "datarep": "DATAREP_STRING",
          **dict.fromkeys(("comm_name", "type_name", "win_name"), "OBJECT_NAME")}
FAULT_TOLERANCE = [f"MPIX_Comm_{name}" for name in
                   "revoke is_revoked shrink ishrink agree iagree get_failed ack_failed "
                   "failure_ack failure_get_acked".split()]
SHARED_EXTENSIONS = {
    "mpich": ("MPIX_Grequest_start", "MPIX_Type_iov", "MPIX_Type_iov_len", "MPIX_Query_cuda_support",
              "MPIX_Query_hip_support", "MPIX_Query_ze_support", "MPIX_GPU_query_support", *FAULT_TOLERANCE),
    "openmpi": ("MPIX_Query_cuda_support", "MPIX_Query_rocm_support", *FAULT_TOLERANCE)}

# What else a call needs when it has succeeded, by a pattern of its name.
AFTERWARDS = {
    "MPI_(Attr_get|Comm_get_attr|Win_get_attr)": "if (*flag != 0) convert_attribute({1}, attribute_val);",
    "MPI_Type_get_contents(_c)?": "convert_contents(datatype, array_of_integers);",
    r"MPI_(Buffer_detach|\w+_detach_buffer)(_c)?": "convert_detached(buffer_addr);",
    "MPI_(Comm|File|Session|Win)_get_info": "drop_long_keys(*{1});",
    "MPI_Abi_get_version": "*abi_major = *abi_minor = -1;",
}
SPLIT_BY_LEVEL = ("if (split_type >= 1 && split_type <= std::ssize(split_levels) && newcomm != nullptr) return "
                  "theirs<Code>(split_by_level(ours<Comms>(comm), split_type, key, "
                  "Scalar<Comms, Intent::out>(newcomm)));")

# Open MPI's variable for a handle is ompi_mpi_ and the handle's name, with op_ before that of an operation, except for
# these.
OBJECTS = {"MPI_" + name: "ompi_" + variable for name, variable in {
    "REQUEST_NULL": "request_null", "MESSAGE_NULL": "message_null", "MESSAGE_NO_PROC": "message_no_proc",
    "SESSION_NULL": "mpi_instance_null", "OP_NULL": "mpi_op_null", "LONG_DOUBLE_INT": "mpi_longdbl_int",
    "DOUBLE_PRECISION": "mpi_dblprec", "2DOUBLE_PRECISION": "mpi_2dblprec", "COMPLEX": "mpi_cplex",
    "DOUBLE_COMPLEX": "mpi_dblcplex", "CXX_FLOAT_COMPLEX": "mpi_cxx_cplex", "CXX_DOUBLE_COMPLEX": "mpi_cxx_dblcplex",
    "CXX_LONG_DOUBLE_COMPLEX": "mpi_cxx_ldblcplex"}.items()} | {"MPIX_C_FLOAT16": "ompi_mpi_short_float"}
# Its further variables, each with the handle that it stands for. Verbena has no pairs of complex numbers.
MORE_OBJECTS = {"ompi_mpi_c_short_float_complex": "MPI_COMPLEX4", "ompi_mpi_cxx_sfltcplex": "MPI_COMPLEX4",
                "ompi_mpi_c_complex": "MPI_C_FLOAT_COMPLEX", "ompi_mpi_ldblcplex": "MPI_C_LONG_DOUBLE_COMPLEX",
                "ompi_mpi_2cplex": "MPI_DATATYPE_NULL", "ompi_mpi_2dblcplex": "MPI_DATATYPE_NULL"}


class Layer:
    def __init__(self, folder: Path, ours: list[Constant], removed: list[Constant]) -> None:
        self.folder, self.name, self.removed = folder, folder.name, removed
        self.ours = [c for c in ours if c.name.startswith("MPI_")]
        self.standard = {c.name: c.value for c in ours + removed}
        # The type of one of their constants is its family.
        self.theirs = [replace(c, value=c.value - (1 << 32) * (c.value >= 1 << 31))
                       for c in read_constants(folder / "constants.txt")]
        self.handles = [c for c in self.theirs if c.c_type in HANDLE_FAMILIES]
        self.limits = {c.name: c.value for c in self.theirs if c.c_type == "Limit"}
        self.is_openmpi = self.name == "openmpi"

    def offered(self, procedures: list[Procedure]) -> list[Procedure]:
        return [p for p in procedures if p.name.startswith("MPI_") or p.name in SHARED_EXTENSIONS[self.name]]


def switch(name: str, pairs: dict[int, int]) -> str:
    cases = " ".join(f"case {key}: return {value};" for key, value in pairs.items() if key != value)
    return f"  static constexpr Count {name}(Count value) {{ switch (value) {{ {cases} default: return value; }} }}"


def bits(name: str, pairs: dict[int, int]) -> str:
    terms = " | ".join(f"(value & {old} ? {new} : 0)" for old, new in pairs.items())
    return f"  static constexpr Count {name}(Count value) {{ return (value & ~{sum(pairs)}) | {terms}; }}"


def family(name: str, pairs: dict[int, int]) -> str:
    """`pairs` maps their values to ours. It is made a permutation, so that nonsense stays nonsense."""
    write = bits if name in SETS_OF_BITS else switch
    pairs = pairs | dict(zip(sorted({*pairs.values()} - {*pairs}), sorted({*pairs} - {*pairs.values()})))
    back = {b: a for a, b in pairs.items()}
    return "\n".join([f"struct {name} {{", write("ours", pairs), write("theirs", back), "};"])


def families(layer: Layer) -> str:
    names = dict.fromkeys([*(c.c_type for c in layer.theirs if c.c_type not in ("Limit", "Other")), *OPTIONAL_FAMILIES])
    lines = [family(name, {c.value: layer.standard[c.name] for c in layer.theirs if c.c_type == name})
             for name in names]
    lines += [f"{name} family_of(MPI_{name});" for name in HANDLE_FAMILIES if layer.is_openmpi]
    return "\n".join([*lines, f"constexpr int their_key_limit = {layer.limits['MPI_MAX_INFO_KEY']};"])


def family_of(procedure: Procedure, p: Parameter) -> str | None:
    special = {("MPI_File_set_view", "disp"): "Displacement", ("MPI_Error_string", "errorcode"): "CodeWithText"}
    if (procedure.name, p.name) in special:
        return special[procedure.name, p.name]
    if p.kind == "int" and procedure.name != "MPI_Abort":
        return "Rank" if p.name == "rank" and procedure.area == "window" else BY_NAME.get(p.name)
    return "PvarHandle" if p.kind == "pvar_handle" and not p.written else BY_KIND.get(p.kind.removeprefix("raw_"))


def length(procedure: Procedure, p: Parameter) -> str:
    neighbours = str("eighbor" in procedure.name).lower()
    return p.length or {
        "array_of_datatypes": "max_datatypes" if "Type" in procedure.name else "num_elements ? *num_elements : 0",
        "array_of_info": "is_root(root, comm) ? count : 0",
        "sendtypes": f"ours<Address>(sendbuf) == MPI_IN_PLACE ? 0 : peers(comm, {neighbours}).second",
        "recvtypes": f"peers(comm, {neighbours}).first"}[p.name]


def argument(layer: Layer, procedure: Procedure, p: Parameter) -> str:
    name, direction = p.name, f"Intent::{p.direction}"
    if converter := family_of(procedure, p):
        if p.length is not None:
            return f"Array<{converter}, {direction}>({name}, {length(procedure, p)})"
        return f"Scalar<{converter}, {direction}>({name})" if p.written else f"ours<{converter}>({name})"
    if p.kind == "memory" or (p.kind == "buffer" and procedure.form is not None):
        return f"ours<Address>({name})"
    if p.kind.startswith("MPI") or p.kind == "function":
        return f"adapted<{p.kind if p.kind != 'function' else f'MPI_T_{name}'}, {callback_adapter(p)}>({name})"
    if (procedure.name, name) == ("MPI_T_event_handle_alloc", "obj_handle"):  # Every event is a communicator's.
        return f"Scalar<Comms, Intent::inout>(static_cast<TheirHandle*>({name}))"
    if p.kind == "string" and p.written and name in LIMITS:
        limit = f"MPI_MAX_{LIMITS[name]}"
        counted = "resultlen" if procedure.parameters[-1].name == "resultlen" else "nullptr"
        if layer.limits[limit] < layer.standard[limit]:
            return f"Shortened<{limit}, {layer.limits[limit]}>({name}, {counted})"
    return {"status": f"OneStatus<{direction}>({name})", "text": f"{name}, {name}_len",
            "statuses": f"Statuses({name}, {procedure.parameters[0].name})", "weight": f"ours<Weights>({name})",
            "info_result": f"Scalar<{BY_KIND['info']}, Intent::out>({name})"}.get(p.kind, name)


def callback_adapter(p: Parameter) -> str:
    words = re.sub(r"^MPIX?_|_function|_attr", "", p.name if p.kind == "function" else p.kind).lower()
    owner, _, role = words.partition("_")
    if words in ("copy", "delete"):
        owner, role = "comm", words
    if role in ("copy", "delete", "errhandler"):
        return f"on_{role}<{BY_KIND['datatype' if owner == 'type' else owner]}>"
    return f"on_{words}"


def their_prototype(procedure: Procedure, prefix: str) -> str:
    def their_type(match: re.Match[str]) -> str:
        usual = "int" if "_T_" in match[0] else "TheirHandle"
        return {"MPI_File": "Count", "MPI_Status": "Status"}.get(match[0], usual)

    types = "|".join([*(h.c_type for h in HANDLES.values()), "MPI_Status", "MPI_T_cb_safety", "MPI_T_source_order"])
    text = re.sub(r"MPIX?_\w+_function(_c)? \*?", "Callback ", prototype(procedure, prefix))
    return re.sub(rf"\b({types})\b", their_type, text)


def definition(procedure: Procedure, declare: tuple[str, str], body: str) -> str:
    return (f'extern "C" {declare[0]} {{ {body} }}\n'
            f'extern "C" [[gnu::weak, gnu::alias("P{procedure.name}")]] {declare[1]};')


def is_persistent_extension(layer: Layer, procedure: Procedure) -> bool:
    """Open MPI 4 has the persistent collectives under the prefix MPIX_."""
    return layer.is_openmpi and procedure.form == 2 and not procedure.large and procedure.name.startswith("MPI_")


def entry(layer: Layer, procedure: Procedure) -> str:
    arguments = [argument(layer, procedure, p) for p in procedure.arguments if p.kind != "..."]
    call = f"native.{procedure.name}({', '.join(arguments)})"
    names = [p.name for p in procedure.arguments]
    after = next((text.format(*names) for pattern, text in AFTERWARDS.items()
                  if re.fullmatch(pattern, procedure.name)), "")
    if procedure.name == "MPI_Get_version" and layer.is_openmpi:
        after = "*version = 3; *subversion = 1;"  # As in the program's header, which lacks the newer procedures.
    if procedure.result:
        body = f"return {call};"
    elif after:
        body = f"if (const int code = {call}) return theirs<Code>(code); {after} return MPI_SUCCESS;"
    else:
        body = f"return theirs<Code>({call});"
    if procedure.name in ("MPI_Init", "MPI_Init_thread", "MPI_Session_init"):
        body = f"refuse_other_abi(); {body}"
    if procedure.name == "MPI_Comm_split_type" and layer.is_openmpi:
        body = f"{SPLIT_BY_LEVEL} {body}"
    text = definition(procedure, (their_prototype(procedure, "P"), their_prototype(procedure, "")), body)
    for prefix in ("", "P") * is_persistent_extension(layer, procedure):
        extension = replace(procedure, name=procedure.name.replace("MPI_", "MPIX_"))
        text += f'\nextern "C" [[gnu::weak, gnu::alias("P{procedure.name}")]] {their_prototype(extension, prefix)};'
    return text


def native_member(p: Procedure) -> str:
    parameters = ", ".join(text for bound in bind_all(p) for text in bound.declarations)
    return f'{p.result or "int"} (*{p.name})({parameters}) = Symbol{{"P{p.name}"}};'


def object_of(handle: Constant) -> str:
    return OBJECTS.get(handle.name, f"ompi_mpi_{'op_' * (handle.c_type == 'Op')}{handle.name[4:].lower()}")


def headers(layer: Layer, procedures: list[Procedure], callbacks: list[Callback]) -> dict[str, str]:
    """For the parts of a layer that sit on top of its C entry points. They keep our limits on strings."""
    values = {c.name: c.value for c in layer.theirs if c.c_type != "Limit"}
    types = types_header([replace(c, value=values.get(c.name, c.value)) for c in layer.ours], callbacks)
    fields = TYPES[TYPES.index("  int MPI_SOURCE"):TYPES.index("} MPI_Status")]
    if layer.is_openmpi:
        types = types.replace(fields, "  int MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal[3];\n")
        for c in layer.handles:
            types = re.sub(rf"#define {c.name} .*", f"extern char {object_of(c)}[8];\n"
                           f"#define {c.name} ((MPI_{c.c_type}){object_of(c)})", types)
    else:
        types = types.replace(fields, "  int MPI_internal[2], MPI_SOURCE, MPI_TAG, MPI_ERROR;\n")
        types = re.sub(r"struct MPI_ABI_(?!T_|File)\w+ \*", "int ", types)
    return {"include/mpi_types.h": types, "include/mpi.h": mpi_header(procedures),
            "include/mpi1/mpi.h": mpi1_header([], [], []),
            "include/mpi-ext.h": extension_header(procedures, callbacks, [])}


def symbols(layer: Layer) -> str:
    """The extensions that Verbena lacks, and Open MPI's variables."""
    names = [prefix + word.removesuffix("+") + form for prefix, words in bracketed(layer.folder / "lacking.txt")
             for word in words for form in (("", "_c") if word.endswith("+") else ("",))]
    lines = [f'int {profiling_prefix}{name}() {{ return vb::compat::lacking("{name}"); }}' for name in names
             for profiling_prefix in (("", "P") if name.startswith(("MPI_", "MPIX_")) else ("",))]
    if layer.is_openmpi:
        objects = {object_of(c): c.name for c in layer.handles} | MORE_OBJECTS
        lines += [f"char {name}[8];" for name in objects]
        lines += ["static const std::pair<const char*, int> objects[]{",
                  *(f"  {{{name}, {layer.standard[handle]}}}," for name, handle in objects.items()), "};"]
    return "\n".join(lines)


def c_files(layer: Layer, procedures: list[Procedure], callbacks: list[Callback]) -> dict[str, str]:
    passed_on = [p for p in layer.offered(procedures) if p.area != "conversions"]
    return {**headers(layer, procedures, callbacks), "families.inc": families(layer), "symbols.inc": symbols(layer),
            "native.inc": "\n".join(map(native_member, passed_on)),
            "entries.inc": "\n".join(entry(layer, p) for p in passed_on)}
