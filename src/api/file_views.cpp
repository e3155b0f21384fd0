// Views and data representations.
#include <algorithm>
#include <unordered_map>

#include "api/files.hpp"
#include "dtype/signature.hpp"
#include "mpi.h"

namespace vb::api {
namespace {

using dtype::Datatype;
using io::File;
using io::Representation;

// Takes over the reference that a constructor has granted.
Ref<Datatype> adopt(auto construct) {
  MPI_Datatype made = MPI_DATATYPE_NULL;
  if (const int code = construct(&made))
    throw comm::CallbackError(code, "the type cannot be made for the file");
  Ref type(&object<Datatype>(made, "the new type"));
  static_cast<void>(type->revoke());
  return type;
}

// The same constructor, with the same arguments, on other types.
Ref<Datatype> rebuild(const dtype::Contents& contents, const std::vector<MPI_Datatype>& types) {
  std::vector<Count> all(contents.integers.begin(), contents.integers.end());
  const bool large = !contents.large_counts.empty();
  const int* ints = contents.integers.data();
  // An array's sizes stand after its first integers. Elsewhere, addresses come last.
  const int before = contents.combiner == MPI_COMBINER_SUBARRAY ? 1
                     : contents.combiner == MPI_COMBINER_DARRAY ? 3
                                                                : 0;
  all.insert(all.begin() + before, contents.large_counts.begin(), contents.large_counts.end());
  all.insert(all.end(), contents.addresses.begin(), contents.addresses.end());
  const Count* a = all.data();
  MPI_Datatype old = types[0];
  return adopt([&](MPI_Datatype* made) {
    switch (contents.combiner) {
      case MPI_COMBINER_CONTIGUOUS:
        return PMPI_Type_contiguous_c(a[0], old, made);
      case MPI_COMBINER_VECTOR:
        return PMPI_Type_vector_c(a[0], a[1], a[2], old, made);
      case MPI_COMBINER_HVECTOR:
        return PMPI_Type_create_hvector_c(a[0], a[1], a[2], old, made);
      case MPI_COMBINER_INDEXED:
        return PMPI_Type_indexed_c(a[0], a + 1, a + 1 + a[0], old, made);
      case MPI_COMBINER_HINDEXED:
        return PMPI_Type_create_hindexed_c(a[0], a + 1, a + 1 + a[0], old, made);
      case MPI_COMBINER_INDEXED_BLOCK:
        return PMPI_Type_create_indexed_block_c(a[0], a[1], a + 2, old, made);
      case MPI_COMBINER_HINDEXED_BLOCK:
        return PMPI_Type_create_hindexed_block_c(a[0], a[1], a + 2, old, made);
      case MPI_COMBINER_STRUCT:
        return PMPI_Type_create_struct_c(a[0], a + 1, a + 1 + a[0], types.data(), made);
      case MPI_COMBINER_RESIZED:
        return PMPI_Type_create_resized_c(old, a[0], a[1], made);
      case MPI_COMBINER_SUBARRAY:
        return PMPI_Type_create_subarray_c(ints[0], a + 1, a + 1 + a[0], a + 1 + 2 * a[0],
                                           contents.integers.back(), old, made);
      case MPI_COMBINER_DARRAY: {
        const int* rest = ints + 3 + (large ? 0 : a[2]);
        return PMPI_Type_create_darray_c(ints[0], ints[1], ints[2], a + 3, rest, rest + a[2], rest + 2 * a[2],
                                         contents.integers.back(), old, made);
      }
      default:
        return PMPI_Type_contiguous_c(1, old, made);
    }
  });
}

// The type as it lies in a file, where elements have the representation's sizes and need no alignment.
// Members are rebuilt before the types that hold them, each once, and without recursion.
Ref<Datatype> in_file(Datatype& outermost, const Representation& representation) {
  if (!representation.element_size) return &outermost;
  std::unordered_map<const Datatype*, Ref<Datatype>> rebuilt;
  for (std::vector<const Datatype*> pending{&outermost}; !pending.empty();) {
    const Datatype& type = *pending.back();
    Ref<Datatype>& result = rebuilt[&type];
    if (result) {
      pending.pop_back();
    } else if (type.predefined() || type.contents->members.empty()) {
      // Like a named type, this adds no level of nesting.
      result = make<Datatype>(consecutive(dtype::predefined(MPI_BYTE), representation.size_of(type)));
    } else {
      std::vector<MPI_Datatype> handles;
      for (const auto& member : type.contents->members) {
        const Ref<Datatype>& part = rebuilt[member.type.get()];
        part ? handles.push_back(AnyHandle{part->handle()}) : pending.push_back(member.type.get());
      }
      if (handles.size() == type.contents->members.size()) result = rebuild(*type.contents, handles);
    }
  }
  return rebuilt[&outermost];
}

void file_set_view(File& file, Count disp, Datatype& etype, Datatype& filetype, std::string_view datarep,
                   const comm::Info* info) {
  file.set_info(info);
  file.together([] {});  // Every rank's use of the shared pointer is over.
  std::optional<io::View> view;
  const Representation* representation = nullptr;
  Count etype_size = 0;
  file.together([&] {
    if (((file.amode & MPI_MODE_SEQUENTIAL) != 0) != (disp == MPI_DISPLACEMENT_CURRENT) || disp < -1) {
      throw_mpi_error(
          MPI_ERR_ARG,
          "disp is {}; it must be MPI_DISPLACEMENT_CURRENT with MPI_MODE_SEQUENTIAL, and otherwise 0 or more",
          disp);
    }
    if (disp < 0) disp = file.view.offset_of(file.advance_shared(0) * file.etype_size);
    if (!etype.committed || !filetype.committed)
      throw_mpi_error(MPI_ERR_TYPE, "etype or filetype is not committed; call MPI_Type_commit first");
    if (etype.size == 0 || filetype.size % etype.size != 0)
      throw_mpi_error(MPI_ERR_TYPE, "filetype has {} bytes and etype {}; make it of whole etypes",
                      filetype.size, etype.size);
    representation = &Representation::named(datarep);
    etype_size = representation->size_of(etype);
    view.emplace(disp, *in_file(filetype, *representation), (file.amode & MPI_MODE_RDONLY) == 0);
  });
  file.view = *view;
  file.etype = &etype;
  file.filetype = &filetype;
  file.etype_size = etype_size;
  file.representation = representation;
  file.position = 0;
  file.set_shared(0);
}

MPI_Datatype copy_of(Datatype& type) {
  if (type.predefined()) return AnyHandle{type.handle()};
  const auto copy = make<Datatype>(static_cast<const dtype::Typemap&>(type));
  copy->contents = type.contents;
  copy->committed = true;
  return grant(*copy);
}

void file_get_view(const File& file, MPI_Offset& disp, MPI_Datatype& etype, MPI_Datatype& filetype,
                   char* datarep) {
  disp = file.view.displacement;
  etype = copy_of(*file.etype);
  filetype = copy_of(*file.filetype);
  copy_string(file.representation->name, datarep, MPI_MAX_DATAREP_STRING);
}

void file_get_type_extent(const File& file, Datatype& type, Count& extent) {
  extent = in_file(type, *file.representation)->extent;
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
