// Reading and writing, in every form.
#include <optional>
#include <utility>

#include "api/files.hpp"
#include "api/requests.hpp"
#include "io/transfer.hpp"

namespace vb::api {
namespace {

using dtype::Datatype;
using io::File;

// The flags that make up `how`. `all` marks a collective call, and `shared` one that uses the shared pointer.
constexpr int reads = 0, writes = 1, all = 2, shared = 4;

void carry_out(const io::Transfer& call, MPI_Status* status) {
  pt2pt::Status{.bytes = io::transfer(call)}.store(status);
}
void carry_out(const io::Transfer& call, MPI_Request& request) {
  request = issue(io::start_transfer(call, false));
}
void carry_out(const io::Transfer& call) { call.file.split = &io::start_transfer(call, true); }

// Checks the call, and moves the file pointer that it uses.
io::Transfer prepare(int how, bool splits, File& file, std::optional<Count> offset, const void* address,
                     Count count, const Datatype& type) {
  if ((how & writes) != 0) check_writable(file);
  if ((how & writes) == 0 && (file.amode & MPI_MODE_WRONLY) != 0)
    throw_mpi_error(MPI_ERR_ACCESS, "the file was opened with MPI_MODE_WRONLY; open it with MPI_MODE_RDWR");
  if ((how & shared) == 0) check_not_sequential(file);
  if (splits && file.split != nullptr)
    throw_mpi_error(MPI_ERR_IO, "a split collective has begun on the file; end it first");
  check_not_negative(offset.value_or(0), "offset", MPI_ERR_ARG);
  const io::Items items{address, count, type, checked_data(address, count, type, "buf")};
  const Count bytes = dtype::product(count, file.representation->size_of(type));
  if (bytes % file.etype_size != 0) {
    throw_mpi_error(MPI_ERR_TYPE,
                    "the data has {} bytes and the view's etype {}; read or write a whole number of etypes",
                    bytes, file.etype_size);
  }
  if (const Count etypes = bytes / file.etype_size; !offset) {
    offset = (how & shared) == 0 ? file.position.fetch_add(etypes)
             : (how & all) != 0  ? file.advance_shared_in_order(etypes)
                                 : file.advance_shared(etypes);
  }
  return {file, *offset, items, (how & writes) != 0, (how & all) != 0};
}

// `end` is a status, a request, or nothing for a split collective.
template <int how>
void access_at(File& file, std::optional<Count> offset, const void* address, Count count,
               const Datatype& type, auto&... end) {
  carry_out(prepare(how, sizeof...(end) == 0, file, offset, address, count, type), end...);
}

template <int how>
void access(File& file, const void* address, Count count, const Datatype& type, auto&... end) {
  access_at<how>(file, std::nullopt, address, count, type, end...);
}

void end_split(File& file, const void* /*buf*/, MPI_Status* status) {
  if (file.split == nullptr)
    throw_mpi_error(MPI_ERR_IO, "no split collective has begun on the file; call its _begin form first");
  auto& request = static_cast<pt2pt::Request&>(*std::exchange(file.split, nullptr));
  request.wait();
  const pt2pt::Status outcome = request.status;
  const std::string cause = request.explain();
  request.retire();
  if (outcome.error != MPI_SUCCESS) throw_mpi_error(outcome.error, "{}", cause);
  outcome.store(status);
}

}  // namespace
}  // namespace vb::api

#include "entries/file_access.inc"
