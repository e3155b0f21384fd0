"""The kinds of parameter that the API description may use."""
from dataclasses import dataclass


@dataclass(frozen=True)
class Number:
    """An integer. `check` is a C++ statement, in which {0} is the value, {1} its quoted name and {2} the comm."""

    c_type: str
    large_type: str = ""
    check: str = ""


@dataclass(frozen=True)
class Handle:
    """A handle's C type and the class of its object. Errors can be raised on a `scope`."""

    c_type: str
    cxx_class: str
    scope: bool = False


COUNTED = "check_not_negative({0}, {1}, MPI_ERR_COUNT);"
NATURAL = "check_not_negative({0}, {1}, MPI_ERR_ARG);"

NUMBERS = {
    "int": Number("int"),
    "logical": Number("int"),
    "index": Number("int"),  # A position in an array, which Fortran counts from 1.
    "weight": Number("int"),  # An array of them may be MPI_UNWEIGHTED or MPI_WEIGHTS_EMPTY.
    "errcode": Number("int"),  # An array of them may be MPI_ERRCODES_IGNORE.
    "capacity": Number("int"),  # Of a string; only C counts a terminator.
    "natural": Number("int", check=NATURAL),
    "length": Number("int", check=COUNTED),  # Of an array; it has no large form.
    "aint": Number("MPI_Aint"),
    "offset": Number("MPI_Offset"),
    "fint": Number("MPI_Fint"),
    "big": Number("MPI_Count"),
    "big_count": Number("MPI_Count", check=COUNTED),
    "count": Number("int", "MPI_Count", COUNTED),
    "int_or_count": Number("int", "MPI_Count"),
    "int_or_aint": Number("int", "MPI_Aint"),
    "aint_or_count": Number("MPI_Aint", "MPI_Count"),
    "dest": Number("int", check="check_dest({0}, {1}, {2});"),
    "source": Number("int", check="check_source({0}, {1}, {2});"),
    "root": Number("int", check="check_root({0}, {2});"),
    "tag": Number("int", check="check_tag({0}, {1});"),
    "tag_or_any": Number("int", check="if ({0} != MPI_ANY_TAG) check_tag({0}, {1});"),
}

HANDLES = {
    "comm": Handle("MPI_Comm", "comm::Comm", scope=True),
    "datatype": Handle("MPI_Datatype", "dtype::Datatype"),
    "errhandler": Handle("MPI_Errhandler", "comm::Errhandler"),
    "file": Handle("MPI_File", "io::File", scope=True),
    "group": Handle("MPI_Group", "comm::Group"),
    "info": Handle("MPI_Info", "comm::Info"),
    "message": Handle("MPI_Message", "pt2pt::Message"),
    "op": Handle("MPI_Op", "coll::Op"),
    "request": Handle("MPI_Request", "pt2pt::Request"),
    "session": Handle("MPI_Session", "comm::Session", scope=True),
    "win": Handle("MPI_Win", "rma::Window", scope=True),
}

# Passed on as they are: the C declaration of a parameter named {0}.
VERBATIM = {
    "pointer": "void *{0}",
    "state": "void *{0}",  # For callbacks; an integer in Fortran.
    "attribute": "void *{0}",  # An integer in Fortran.
    "truth": "void *{0}",  # A Fortran LOGICAL of any size.
    "argc": "int *{0}",
    "argv": "char ***{0}",
    "strings": "char *{0}[]",
    "arguments": "char *{0}[]",  # Up to a null pointer, or a blank string in Fortran.
    "commands": "char *{0}[]",
    "argument_lists": "char **{0}[]",
    "ranges": "int {0}[][3]",
    "iov": "MPIX_Iov *{0}",
    "statuses": "MPI_Status *{0}",
    "fortran_status": "const MPI_Fint *{0}",
}

# Fortran's choice buffers: data, which may have gaps; memory, which may not; and a place that is not touched.
CHOICES = ("buffer", "memory", "location")
