// Views and data representations.
#include <limits>
#include <string>

#include "api/files.hpp"

namespace vb::api {
namespace {

using dtype::Datatype;
using io::File;
using io::Representation;

void file_set_view(File& file, Count disp, Datatype& etype, Datatype& filetype, std::string_view datarep,
                   const comm::Info* info) {
  file.set_info(info);
  file.set_view(disp, etype, filetype, datarep);
}

void file_get_view(const File& file, MPI_Offset& disp, MPI_Datatype& etype, MPI_Datatype& filetype,
                   char* datarep) {
  disp = file.view.displacement;
  etype = grant(*equivalent(*file.etype));
  filetype = grant(*equivalent(*file.filetype));
  copy_string(file.representation->name, datarep, MPI_MAX_DATAREP_STRING);
}

void file_get_type_extent(const File& file, Datatype& type, Count& extent) {
  extent = file.representation->type_in_file(type)->extent;
}

MPI_Datatype handle_of(const Datatype& type) { return AnyHandle{const_cast<Datatype&>(type).handle()}; }

template <class Length>
using Conversion = int(void*, MPI_Datatype, Length, void*, MPI_Offset, void*);

template <class Length>
Representation::Convert converter(Conversion<Length>* function, void* state) {
  if (function == nullptr) return {};
  return [=](const io::Items& items, Count elements, std::byte* in_file) {
    check_no_gaps(items.address, "with a user's conversion, buf");
    if (elements > std::numeric_limits<Length>::max())
      throw_mpi_error(MPI_ERR_CONVERSION,
                      "the data has {} elements; use MPI_Register_datarep_c, or smaller calls", elements);
    if (elements == 0) return;
    if (const int code = function(const_cast<void*>(items.address), handle_of(items.type),
                                  static_cast<Length>(elements), in_file, 0, state))
      throw_mpi_error(MPI_ERR_CONVERSION, "the conversion function returned {}; see why it failed", code);
  };
}

template <class Length>
void register_datarep(std::string_view name, Conversion<Length>* read, Conversion<Length>* write,
                      MPI_Datarep_extent_function* extent, void* state) {
  if (name.empty() || name.size() >= MPI_MAX_DATAREP_STRING)
    throw_mpi_error(MPI_ERR_ARG, "datarep has {} characters; use 1 to {}", name.size(),
                    MPI_MAX_DATAREP_STRING - 1);
  if (extent == nullptr) reject_null("dtype_file_extent_fn");
  const auto element_size = [=](const Datatype& element) {
    MPI_Aint size = 0;
    if (const int code = extent(handle_of(element), &size, state); code != MPI_SUCCESS || size <= 0)
      throw_mpi_error(MPI_ERR_CONVERSION,
                      "the extent function returned {} and an extent of {}; make it know {}", code, size,
                      element.name);
    return Count{size};
  };
  Representation::add({std::string(name), element_size, converter(read, state), converter(write, state)});
}

}  // namespace
}  // namespace vb::api

#include "entries/file_views.inc"
