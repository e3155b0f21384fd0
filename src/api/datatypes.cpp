// Committing, freeing and asking about datatypes.
#include <array>

#include "api/checks.hpp"
#include "comm/attributes.hpp"
#include "dtype/signature.hpp"
#include "mpi-ext.h"
#include "pt2pt/request.hpp"

namespace vb::api {
namespace {

using dtype::Contents;
using dtype::Datatype;

// The constructor has already computed the layout. A committed type is not written again, since other threads
// may be reading it.
void type_commit(MPI_Datatype& datatype) {
  auto& type = object<Datatype>(datatype, "datatype");
  if (!type.committed) type.committed = true;
}

void type_free(MPI_Datatype& datatype) {
  auto& type = object<Datatype>(datatype, "datatype");
  if (type.predefined())
    throw_mpi_error(MPI_ERR_TYPE, "the datatype is predefined; free only derived datatypes");
  comm::delete_attributes(type);
  revoke<Datatype>(datatype, "datatype");
}

void type_size(const Datatype& type, Count& size) { size = type.size; }

void type_get_extent(const Datatype& type, Count& lb, Count& extent) {
  lb = type.lb;
  extent = type.extent;
}

void type_get_true_extent(const Datatype& type, Count& true_lb, Count& true_extent) {
  true_lb = type.true_lb;
  true_extent = type.true_extent;
}

void type_get_envelope_c(const Datatype& type, Count& integers, Count& addresses, Count& large_counts,
                         Count& datatypes, int& combiner) {
  const Contents named{MPI_COMBINER_NAMED};
  const Contents& contents = type.contents ? *type.contents : named;
  integers = std::ssize(contents.integers);
  addresses = std::ssize(contents.addresses);
  large_counts = std::ssize(contents.large_counts);
  datatypes = std::ssize(contents.members);
  combiner = contents.combiner;
}

void check_not_large_count(const Datatype& type) {
  if (type.contents &&
      (!type.contents->large_counts.empty() || narrow<int>(std::ssize(type.contents->integers)) < 0))
    throw_mpi_error(MPI_ERR_TYPE,
                    "the datatype was made with large counts; decode it with the _c form of this call");
}

void type_get_envelope(const Datatype& type, int& integers, int& addresses, int& datatypes, int& combiner) {
  check_not_large_count(type);
  std::array<Count, 4> counts{};
  type_get_envelope_c(type, counts[0], counts[1], counts[2], counts[3], combiner);
  integers = narrow<int>(counts[0]);
  addresses = narrow<int>(counts[1]);
  datatypes = narrow<int>(counts[3]);
}

void check_room(std::size_t needed, Count room, const void* array, const char* name) {
  if (room < static_cast<Count>(needed))
    throw_mpi_error(MPI_ERR_ARG,
                    "{} has room for {} items, but needs {}; take the sizes from MPI_Type_get_envelope", name,
                    room, needed);
  if (needed > 0) check_pointer(array, name);
}

void type_get_contents_c(const Datatype& type, Count max_integers, Count max_addresses,
                         Count max_large_counts, Count max_datatypes, int* integers, MPI_Aint* addresses,
                         Count* large_counts, MPI_Datatype* datatypes) {
  if (!type.contents)
    throw_mpi_error(MPI_ERR_TYPE,
                    "a named datatype has no contents; check MPI_Type_get_envelope's combiner first");
  const Contents& contents = *type.contents;
  check_room(contents.integers.size(), max_integers, integers, "array_of_integers");
  check_room(contents.addresses.size(), max_addresses, addresses, "array_of_addresses");
  check_room(contents.large_counts.size(), max_large_counts, large_counts, "array_of_large_counts");
  check_room(contents.members.size(), max_datatypes, datatypes, "array_of_datatypes");
  std::ranges::copy(contents.integers, integers);
  std::ranges::copy(contents.addresses, addresses);
  std::ranges::copy(contents.large_counts, large_counts);
  for (const auto& member : contents.members) *datatypes++ = grant(*equivalent(*member.type));
}

void type_get_contents(const Datatype& type, int max_integers, int max_addresses, int max_datatypes,
                       int* integers, MPI_Aint* addresses, MPI_Datatype* datatypes) {
  check_not_large_count(type);
  type_get_contents_c(type, max_integers, max_addresses, 0, max_datatypes, integers, addresses, nullptr,
                      datatypes);
}

void get_count(const MPI_Status& status, const Datatype& type, Count& count) {
  const Count bytes = pt2pt::Status::from(status).bytes;
  if (type.size == 0) {
    count = bytes == 0 ? 0 : MPI_UNDEFINED;
  } else {
    count = bytes % type.size == 0 ? bytes / type.size : Count{MPI_UNDEFINED};
  }
}

void get_elements(const MPI_Status& status, const Datatype& type, Count& count) {
  count = elements_in(type, pt2pt::Status::from(status).bytes).value_or(MPI_UNDEFINED);
}

void status_set_elements(MPI_Status& status, const Datatype& type, Count count) {
  if (count > 0 && type.size == 0)
    throw_mpi_error(MPI_ERR_COUNT, "count is {}, but the datatype has no elements; use 0", count);
  auto changed = pt2pt::Status::from(status);
  changed.bytes = bytes_in(type, count);
  changed.store(&status);
}

void get_address(const void* location, MPI_Aint& address) { address = reinterpret_cast<MPI_Aint>(location); }

// The arithmetic is unsigned, since addresses may wrap around.
MPI_Aint aint_add(std::uintptr_t base, std::uintptr_t disp) { return static_cast<MPI_Aint>(base + disp); }
MPI_Aint aint_diff(std::uintptr_t addr1, std::uintptr_t addr2) {
  return static_cast<MPI_Aint>(addr1 - addr2);
}

void type_iov_len(const Datatype& type, Count max_iov_bytes, Count& iov_len, Count& actual_iov_bytes) {
  if (max_iov_bytes < -1)
    throw_mpi_error(MPI_ERR_ARG, "max_iov_bytes is {}; use 0 or more, or -1 for all", max_iov_bytes);
  iov_len = type.layout.run_at(max_iov_bytes == -1 ? type.size : std::min(max_iov_bytes, type.size));
  actual_iov_bytes = type.layout.start_of(iov_len);
}

void type_iov(const Datatype& type, Count iov_offset, MPIX_Iov* iov, Count max_iov_len,
              Count& actual_iov_len) {
  check_not_negative(iov_offset, "iov_offset", MPI_ERR_ARG);
  if (max_iov_len > 0) check_pointer(iov, "iov");
  const auto item = dtype::Buffer::of(nullptr, 1, type);
  Count at = type.layout.start_of(iov_offset);
  std::array<iovec, 256> runs;
  for (actual_iov_len = 0; actual_iov_len < max_iov_len && at < type.size;) {
    const auto room = std::span(runs).first(std::min(std::ssize(runs), max_iov_len - actual_iov_len));
    for (const iovec& run : room.first(item.iov(at, room))) {
      const auto length = static_cast<MPI_Aint>(run.iov_len);
      iov[actual_iov_len++] = {run.iov_base, length};
      at += length;
    }
  }
}

}  // namespace
}  // namespace vb::api

#include "entries/datatypes.inc"
