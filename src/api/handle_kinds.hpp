// The kind of object that a type of handle names, for calls that are the same for several.
#pragma once

#include "base/object.hpp"
#include "mpi_types.h"

namespace vb::api {

constexpr Kind kind_of(MPI_Comm /*handle*/) { return Kind::comm; }
constexpr Kind kind_of(MPI_Datatype /*handle*/) { return Kind::datatype; }
constexpr Kind kind_of(MPI_File /*handle*/) { return Kind::file; }
constexpr Kind kind_of(MPI_Session /*handle*/) { return Kind::session; }
constexpr Kind kind_of(MPI_Win /*handle*/) { return Kind::win; }

}  // namespace vb::api
