"""The Fortran side of the layers: Verbena's bindings under the linker names that the other library gives them, and
what its modules have beside their interfaces. gfortran calls what a module holds __MODULE_MOD_NAME."""
from c_binding import prototype
from compat import Layer, definition, is_persistent_extension
from description import Procedure
from fortran import PREDEFINED, Binding, Subroutine, subroutines
from fortran_entries import (Buffers, Function, definitions, function, predefined_callback, procedure_entries, sizeof,
                             spellings)
from kinds import HANDLES

Named = list[tuple[str, Function]]

# The modules that declare the types of handles and statuses, in one version or another.
TYPE_MODULES = {"mpich": ("mpi_constants", "mpi_f08_types"), "openmpi": ("mpi_f08_types", "mpi_types")}
# The types for which mpi_f08 has an MPI_SIZEOF, with their sizes. A complex number is named by one part.
SIZES = {"character": 1, "logical": 4, **{f"int{bits}": bits // 8 for bits in (8, 16, 32, 64)},
         **{f"real{bits}": bits // 8 for bits in (32, 64, 128)},
         **{f"complex{bits}": bits // 4 for bits in (32, 64, 128)}}
# The other names of some handles, which the modules define too.
SYNONYMS = {"MPI_LONG_LONG": ("MPI_LONG_LONG_INT",), "MPI_LONG_LONG_INT": ("MPI_LONG_LONG",),
            "MPI_C_FLOAT_COMPLEX": ("MPI_C_COMPLEX",), "MPI_CXX_FLOAT_COMPLEX": ("MPI_CXX_COMPLEX",)}


def comparison(sign: str) -> Function:
    return "int", "const int* a, const int* b", f"return *a {sign} *b;"


def mpich_f08(s: Subroutine) -> Named:
    """MPICH 4.0 ends the name of a large-count form in _large."""
    suffix = s.suffix(Binding.F08)
    names = [f"{s.name}{suffix}_".lower(), *[f"{s.name.removesuffix('_c')}{suffix}_large_".lower()] * s.large]
    return [(name.replace("mpi", "pmpir" if prefix else "mpi", 1), function(s, prefix, Binding.F08, Buffers.GFORTRAN))
            for name in names for prefix in ("", "P")]


def mpich_entries(offered: list[Subroutine]) -> Named:
    named = [each for each in procedure_entries(offered) if not each[0].endswith(("_f_", "_f08_", "_fts_", "_f08ts_"))]
    for s in (s for s in offered if s.exists_in(Binding.F08) and s.name != "MPI_Sizeof"):
        named += mpich_f08(s)
        if s.procedure.area == "conversions":
            named += [(f"__mpi_f08_types_MOD_{(prefix + s.name).lower()}", function(s, prefix, Binding.F08))
                      for prefix in ("", "P")]
    sizes = {f"{kind}{size}": size for kind, sizes in {"ch": [1], "cx": [8, 16], "i": [1, 2, 4, 8], "l": [4],
                                                       "r": [4, 8]}.items() for size in sizes}
    sizes |= {"ch": 1, "cx": 8, "d": 8, "i": 4, "l": 4, "r": 4}  # MPICH 4.0 names the default kinds without a size.
    named += [(f"__mpi_sizeofs_MOD_mpi_sizeof_{kind}{vector}", sizeof(size)) for kind, size in sizes.items()
              for vector in ("", "v")]
    named += [(f"__mpi_f08_types_MOD_mpi_sizeof_{'x' * kind[-1].isdigit()}{kind}", sizeof(size))
              for kind, size in SIZES.items()]
    forms = ("__mpi_constants_MOD_{}{}", "__mpi_f08_types_MOD_mpi_{}_{}", "__mpi_f08_types_MOD_mpi_{}_f08_{}_f",
             "__mpi_f08_types_MOD_mpi_{}_f_{}_f08")
    return named + [(form.format(kind, name), comparison(sign)) for form in forms for kind in HANDLES
                    for name, sign in (("eq", "=="), ("neq", "!="))]


def openmpi_entries(layer: Layer, offered: list[Subroutine]) -> Named:
    named = [each for each in procedure_entries([s for s in offered if not s.large])
             if not each[0].endswith(("_f_", "_fts_", "_f08ts_"))]
    named += [(f"{s.name.lower()}_f90_", function(s, "", Binding.MODULE)) for s in offered if s.procedure.result]
    named += [(name, function(s, prefix, Binding.F08)) for s in offered if is_persistent_extension(layer, s.procedure)
              for prefix in ("", "P") for stem in [f"{prefix}MPIX{s.name[3:]}"]
              for name in (*spellings(stem), f"{stem.lower()}_f08_")]
    named += [(f"{prefix}mpi_sizeof_{kind}_{f'r{rank}' if rank else 'scalar'}_", sizeof(size))
              for kind, size in SIZES.items() for rank in range(16) for prefix in ("", "p")]
    return named + [(f"__{module}_MOD_ompi_{kind}_op_{name}", comparison(sign)) for module in TYPE_MODULES[layer.name]
                    for kind in HANDLES for name, sign in (("eq", "=="), ("ne", "!="))]


def handle_variables(layer: Layer) -> list[str]:
    """A named constant of a derived type is a variable too. Programs for Open MPI 4.0 have its own names for them."""
    module = "mpi_f08_types" if layer.is_openmpi else "mpi_f08_compile_constants"
    values = {name.lower(): c.value for c in layer.handles for name in (c.name, *SYNONYMS.get(c.name, ()))}
    lines = [f'extern "C" const int __{module}_MOD_{name} = {value};' for name, value in values.items()]
    return lines + [f'extern "C" const int ompi_f08_{name.removesuffix("_t")} = {value};'
                    for name, value in values.items() if layer.is_openmpi]


def conversion(p: Procedure) -> str:
    """A C procedure that converts a handle or a status between the languages."""
    first, last = p.parameters[0].name, p.parameters[-1].name
    call = (f"copy_status({first}, {last})" if not p.result else f"number({first})" if p.result in ("int", "MPI_Fint")
            else f"handle<{p.result}>({first})")
    return definition(p, (prototype(p, "P"), prototype(p)), f"return vb::fortran::{call};")


def type_modules(layer: Layer) -> str:
    """These give the tables that the compiler makes for each type, which polymorphic variables refer to."""
    sizes = {**{h.c_type: 1 for h in HANDLES.values()}, "MPI_Status": 6 if layer.is_openmpi else 5}
    types = "".join(f"type, bind(C) :: {name}\ninteger(c_int) :: fields({size})\nend type\n"
                    for name, size in sizes.items())
    return "".join(f"module {module}\nuse, intrinsic :: iso_c_binding, only: c_int\n{types}end module\n"
                   for module in TYPE_MODULES[layer.name])


def fortran_files(layer: Layer, procedures: list[Procedure]) -> dict[str, str]:
    offered = subroutines(layer.offered(procedures))
    named = openmpi_entries(layer, offered) if layer.is_openmpi else mpich_entries(offered)
    named += [(f"__mpi_f08_callbacks_MOD_{name.lower()}", predefined_callback(name)) for name in PREDEFINED]
    conversions = [conversion(p) for p in procedures if p.area == "conversions"]
    return {"fortran.inc": "\n".join([*conversions, *handle_variables(layer), definitions(named)]),
            "modules.f90": type_modules(layer)}
