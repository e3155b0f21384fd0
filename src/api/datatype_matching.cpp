// Finding the predefined datatype that fits a description.
#include <array>
#include <cfloat>

#include "api/checks.hpp"

namespace vb::api {
namespace {

using dtype::Datatype;

// gfortran's kinds, in the order in which SELECTED_INT_KIND and SELECTED_REAL_KIND try them.
struct FortranKind {
  int typeclass, precision, range;
  MPI_Datatype type;
};
const std::array<FortranKind, 13> kinds{{
    {MPI_TYPECLASS_INTEGER, 0, 2, MPI_INTEGER1},
    {MPI_TYPECLASS_INTEGER, 0, 4, MPI_INTEGER2},
    {MPI_TYPECLASS_INTEGER, 0, 9, MPI_INTEGER4},
    {MPI_TYPECLASS_INTEGER, 0, 18, MPI_INTEGER8},
    {MPI_TYPECLASS_INTEGER, 0, 38, MPI_INTEGER16},
    {MPI_TYPECLASS_REAL, 6, 37, MPI_REAL4},
    {MPI_TYPECLASS_REAL, 15, 307, MPI_REAL8},
    {MPI_TYPECLASS_REAL, LDBL_DIG, 4931, MPI_LONG_DOUBLE},
    {MPI_TYPECLASS_REAL, 33, 4931, MPI_REAL16},
    {MPI_TYPECLASS_COMPLEX, 6, 37, MPI_COMPLEX8},
    {MPI_TYPECLASS_COMPLEX, 15, 307, MPI_COMPLEX16},
    {MPI_TYPECLASS_COMPLEX, LDBL_DIG, 4931, MPI_C_LONG_DOUBLE_COMPLEX},
    {MPI_TYPECLASS_COMPLEX, 33, 4931, MPI_COMPLEX32},
}};

// MPI_UNDEFINED is negative, and so asks for nothing.
MPI_Datatype select_kind(int typeclass, int p, int r, const dtype::Contents& contents) {
  if (p == MPI_UNDEFINED && r == MPI_UNDEFINED)
    throw_mpi_error(MPI_ERR_ARG,
                    "neither a precision nor a range is given; at least one must not be MPI_UNDEFINED");
  for (const FortranKind& kind : kinds) {
    if (kind.typeclass == typeclass && p <= kind.precision && r <= kind.range)
      return grant(fortran_kind(contents, dtype::predefined(kind.type)));
  }
  if (typeclass == MPI_TYPECLASS_INTEGER)
    throw_mpi_error(MPI_ERR_ARG, "no integer kind has a range of {}; use at most 38", r);
  throw_mpi_error(MPI_ERR_ARG,
                  "no real kind has a precision of {} and a range of {}; use at most 33 and 4931",
                  std::max(p, 0), std::max(r, 0));
}

void type_create_f90_integer(int r, MPI_Datatype& newtype) {
  newtype = select_kind(MPI_TYPECLASS_INTEGER, MPI_UNDEFINED, r, {MPI_COMBINER_F90_INTEGER, {r}});
}

void type_create_f90_real(int p, int r, MPI_Datatype& newtype) {
  newtype = select_kind(MPI_TYPECLASS_REAL, p, r, {MPI_COMBINER_F90_REAL, {p, r}});
}

void type_create_f90_complex(int p, int r, MPI_Datatype& newtype) {
  newtype = select_kind(MPI_TYPECLASS_COMPLEX, p, r, {MPI_COMBINER_F90_COMPLEX, {p, r}});
}

void type_match_size(int typeclass, int size, MPI_Datatype& datatype) {
  const auto among = [&](std::initializer_list<MPI_Datatype> types) {
    for (MPI_Datatype type : types) {
      if (dtype::predefined(type).size == size) return type;
    }
    throw_mpi_error(MPI_ERR_ARG,
                    "no Fortran type of this class has {} bytes; pass the storage size of a variable", size);
  };
  if (typeclass == MPI_TYPECLASS_INTEGER) {
    datatype = among({MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16});
  } else if (typeclass == MPI_TYPECLASS_REAL) {
    datatype = among({MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16});
  } else if (typeclass == MPI_TYPECLASS_COMPLEX) {
    datatype = among({MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32});
  } else {
    throw_mpi_error(MPI_ERR_ARG, "typeclass is {}; use MPI_TYPECLASS_INTEGER, _REAL or _COMPLEX", typeclass);
  }
}

void type_get_value_index(Datatype& value_type, Datatype& index_type, MPI_Datatype& pair_type) {
  Datatype* pair = value_index_pair(value_type, index_type);
  pair_type = pair != nullptr ? grant(*pair) : MPI_DATATYPE_NULL;
}

}  // namespace
}  // namespace vb::api

#include "entries/datatype_matching.inc"
