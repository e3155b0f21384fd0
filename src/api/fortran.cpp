// What C programs and tools can learn of Fortran's data.
#include "api/fortran.hpp"

#include "api/checks.hpp"
#include "dtype/constructors.hpp"

#pragma GCC visibility push(default)
extern "C" {
alignas(64) FortranSentinels MPIX_F_sentinels;
alignas(64) FortranStatuses MPIX_F_statuses, MPIX_F08_statuses;
alignas(64) char MPIX_F_arguments[2];
__thread MPI_Aint MPIX_F_attribute;
MPI_Fint* MPI_F_STATUS_IGNORE = &MPIX_F_statuses.ignore.MPI_SOURCE;
MPI_Fint* MPI_F_STATUSES_IGNORE = &MPIX_F_statuses.all_ignore.MPI_SOURCE;
MPI_F08_status* MPI_F08_STATUS_IGNORE = &MPIX_F08_statuses.ignore;
MPI_F08_status* MPI_F08_STATUSES_IGNORE = &MPIX_F08_statuses.all_ignore;
}
#pragma GCC visibility pop

namespace vb::api {
namespace {

using dtype::Datatype;

void buffer_translate(const void* buffer, Count count, MPI_Datatype datatype, void*& address, Count& newcount,
                      MPI_Datatype& newtype) {
  address = const_cast<void*>(buffer);
  newcount = count;
  newtype = datatype;
  if (dtype::Section::behind(buffer) == nullptr) return;
  const dtype::Buffer data = checked_buffer(buffer, count, datatype, "buffer");
  address = data.base;
  if (data.size == 0) return;
  const Ref<Datatype> type = dtype::make_struct_at(data, count, object<Datatype>(datatype, "datatype"));
  type->committed = true;
  newcount = 1;
  newtype = grant(*type);
}

void descriptor_translate(const void* descriptor, Count count, MPI_Datatype datatype, void*& address,
                          Count& newcount, MPI_Datatype& newtype) {
  check_pointer(descriptor, "descriptor");
  buffer_translate(Choice(static_cast<const CFI_cdesc_t*>(descriptor)), count, datatype, address, newcount,
                   newtype);
}

void abi_get_fortran_info(MPI_Info& info) {
  comm::Info::Entries entries{{"mpi_logical_size", "4"},
                              {"mpi_integer_size", "4"},
                              {"mpi_real_size", "4"},
                              {"mpi_double_precision_size", "8"}};
  for (const char* type : {"logical1", "logical2", "logical4", "logical8", "logical16", "integer1",
                           "integer2", "integer4", "integer8", "integer16", "real2", "real4", "real8",
                           "real16", "complex4", "complex8", "complex16", "complex32", "double_complex"})
    entries.push_back({fmt::format("mpi_{}_supported", type), "true"});
  info = grant(*make<comm::Info>(std::move(entries)));
}

void abi_get_fortran_booleans(int size, void* logical_true, void* logical_false, int& is_set) {
  if (size < 1 || size > 16 || (size & (size - 1)) != 0)
    throw_mpi_error(MPI_ERR_ARG, "logical_size is {}; use 1, 2, 4, 8 or 16", size);
  check_pointer(logical_true, "logical_true");
  check_pointer(logical_false, "logical_false");
  const __int128_t one = 1;
  std::memcpy(logical_true, &one, size);
  std::memset(logical_false, 0, size);
  is_set = 1;
}

// The standard lets these be set once, by whoever builds Fortran bindings on a library that has none.
void refuse_setting(auto&&... /*arguments*/) {
  throw_mpi_error(MPI_ERR_ABI,
                  "the library has its own Fortran bindings, so this is set already; read it instead");
}

}  // namespace
}  // namespace vb::api

#include "entries/fortran.inc"
