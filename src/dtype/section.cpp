#include "dtype/section.hpp"

#include "base/error.hpp"
#include "dtype/walk.hpp"
#include "mpi_types.h"

namespace vb::dtype {
namespace {

Typemap bytes(Count size) {
  return {.size = size, .extent = size, .true_extent = size, .layout = Layout::run(size)};
}

Typemap map_of(const CFI_cdesc_t& descriptor) {
  Typemap map = bytes(static_cast<Count>(descriptor.elem_len));
  for (int i = 0; i < descriptor.rank; ++i) map = repeat(map, descriptor.dim[i].extent, descriptor.dim[i].sm);
  return map;
}

void check_inside(Count from, Count size, const Typemap& section, const char* name) {
  if (from >= 0 && size <= section.size - from) return;
  throw_mpi_error(
      MPI_ERR_BUFFER,
      "{} is an array section of {} bytes, and the call reaches {} bytes from its byte {}; check the count, "
      "the datatype and any displacement",
      name, section.size, size, from);
}

struct RunCollector : Walk<RunCollector> {
  Concatenation runs;
  bool run(Address at, Count size) {
    runs.add(bytes(size), static_cast<Count>(at));
    return true;
  }
};

// Follows each run of the user's datatype through the section.
struct SectionMapper : Walk<SectionMapper> {
  const Typemap& section;
  const char* name;
  RunCollector found;
  bool run(Address at, Count size) {
    check_inside(static_cast<Count>(at), size, section, name);
    return found.part(section.layout, 0, static_cast<Count>(at), size);
  }
};

}  // namespace

struct Section::Types {
  Ref<Datatype> whole;
  std::vector<Ref<Datatype>> composed;
};

Buffer Section::locate(const Buffer& in_copy, const char* name) {
  if (in_copy.size == 0) return {};
  if (!types_) types_ = std::make_shared<Types>(Types{make<Datatype>(map_of(descriptor_))});
  const Datatype& whole = *types_->whole;
  const auto start = reinterpret_cast<Address>(in_copy.base);
  const auto size = static_cast<Count>(in_copy.size);
  if (in_copy.contiguous()) {
    check_inside(static_cast<Count>(start), size, whole, name);
    return Buffer::of(descriptor_.base_addr, 1, whole).slice(start, in_copy.size);
  }
  const Datatype& type = *in_copy.type;
  SectionMapper mapper{{}, whole, name};
  mapper.repeated(type.layout, start + type.origin, type.extent, static_cast<Count>(in_copy.first), size);
  types_->composed.push_back(make<Datatype>(mapper.found.runs.finish()));
  return Buffer::of(descriptor_.base_addr, 1, *types_->composed.back());
}

}  // namespace vb::dtype
