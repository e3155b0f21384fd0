// The hints that communicators keep.
#pragma once

#include "comm/comm.hpp"

namespace vb::comm {

// Takes the hints it knows from `info`, which may be null, and leaves the others as they were.
void set_hints(Comm& comm, const Info* info);
Ref<Info> hints_of(Comm& comm);

// The value of "mpi_memory_alloc_kinds": the default kinds, and those of `requested` that are supported.
std::string memory_kinds(std::string_view requested = "");
inline constexpr const char* memory_kinds_key = "mpi_memory_alloc_kinds";
inline constexpr const char* resource_type_key = "mpi_hw_resource_type";

}  // namespace vb::comm
