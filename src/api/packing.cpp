// Packed data is the stream itself, with no header: it is what a message of the same items holds.
#include "api/checks.hpp"
#include "dtype/signature.hpp"

namespace vb::api {
namespace {

using dtype::Buffer;
using dtype::Datatype;

// The `bytes` at `position` of a user's packed buffer, if they are all inside it.
Buffer packed_part(const void* packed, const char* name, Count size, Count position, Count bytes) {
  check_not_negative(size, "the size of the packed buffer", MPI_ERR_COUNT);
  check_not_negative(position, "position", MPI_ERR_ARG);
  if (bytes > size - position) {
    throw_mpi_error(
        MPI_ERR_TRUNCATE,
        "{} has {} bytes, too few for {} more at position {}; check the count and the buffer's size", name,
        size, bytes, position);
  }
  if (packed == nullptr && bytes > 0) reject_buffer(packed, bytes, dtype::predefined(MPI_PACKED), name);
  return checked_data(packed, bytes, dtype::predefined(MPI_PACKED), name, position);
}

Count size_or_undefined(Count count, Count size) {
  Count bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? Count{MPI_UNDEFINED} : bytes;
}

void pack(const Buffer& data, void* outbuf, Count outsize, Count& position, comm::Comm& /*comm*/) {
  const auto bytes = static_cast<Count>(data.size);
  copy(data, packed_part(outbuf, "outbuf", outsize, position, bytes));
  position += bytes;
}

void unpack(const void* inbuf, Count insize, Count& position, const Buffer& data, comm::Comm& /*comm*/) {
  const auto bytes = static_cast<Count>(data.size);
  copy(packed_part(inbuf, "inbuf", insize, position, bytes), data);
  position += bytes;
}

void pack_size(Count incount, const Datatype& type, comm::Comm& /*comm*/, Count& size) {
  size = size_or_undefined(incount, type.size);
}

void check_datarep(std::string_view datarep) {
  if (datarep != "external32")
    throw_mpi_error(MPI_ERR_UNSUPPORTED_DATAREP, "datarep is \"{}\"; use exactly \"external32\"",
                    datarep.substr(0, MPI_MAX_DATAREP_STRING));
}

void pack_external(std::string_view datarep, const void* inbuf, Count incount, const Datatype& type,
                   void* outbuf, Count outsize, Count& position) {
  check_datarep(datarep);
  const Buffer items = checked_data(inbuf, incount, type, "inbuf");
  const Count bytes = incount * type.external_size;
  dtype::pack_external(items, incount, type, packed_part(outbuf, "outbuf", outsize, position, bytes));
  position += bytes;
}

void unpack_external(std::string_view datarep, const void* inbuf, Count insize, Count& position, void* outbuf,
                     Count outcount, const Datatype& type) {
  check_datarep(datarep);
  const Buffer items = checked_data(outbuf, outcount, type, "outbuf");
  const Count bytes = outcount * type.external_size;
  dtype::unpack_external(packed_part(inbuf, "inbuf", insize, position, bytes), items, outcount, type);
  position += bytes;
}

void pack_external_size(std::string_view datarep, Count incount, const Datatype& type, Count& size) {
  check_datarep(datarep);
  size = size_or_undefined(incount, type.external_size);
}

}  // namespace
}  // namespace vb::api

#include "entries/packing.inc"
