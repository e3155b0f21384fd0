#include "pt2pt/partitioned.hpp"

#include "api/requests.hpp"

namespace vb::api {
namespace {

using pt2pt::Request;

dtype::Buffer whole_buffer(const void* address, int partitions, Count count, const dtype::Datatype& type) {
  Count total = 0;
  if (__builtin_mul_overflow(count, partitions, &total)) {
    throw_mpi_error(MPI_ERR_COUNT, "{} partitions of {} items are over 2^63; check the count", partitions,
                    count);
  }
  return checked_data(address, total, type, "buf");
}

void psend_init(const void* address, int partitions, Count count, const dtype::Datatype& type, int dest,
                int tag, comm::Comm& comm, const comm::Info* /*hints*/, MPI_Request& request) {
  request = issue(
      pt2pt::partitioned_send(comm, whole_buffer(address, partitions, count, type), partitions, dest, tag));
}

void precv_init(void* address, int partitions, Count count, const dtype::Datatype& type, int source, int tag,
                comm::Comm& comm, const comm::Info* /*hints*/, MPI_Request& request) {
  request = issue(pt2pt::partitioned_receive(comm, whole_buffer(address, partitions, count, type), partitions,
                                             source, tag));
}

void pready_range(int low, int high, MPI_Request handle) {
  on_request(handle, [&](Request& request) {
    if (low > high)
      throw_mpi_error(MPI_ERR_ARG, "the range runs from {} down to {}; give the lower end first", low, high);
    for (int partition = low; partition <= high; ++partition) pt2pt::mark_ready(request, partition);
  });
}

void pready(int partition, MPI_Request handle) { pready_range(partition, partition, handle); }

void pready_list(int /*length*/, std::span<const int> partitions, MPI_Request handle) {
  for (const int partition : partitions) pready(partition, handle);
}

void parrived(MPI_Request handle, int partition, int& flag) {
  flag = 1;
  if (handle == MPI_REQUEST_NULL) return;
  on_request(handle, [&](Request& request) { flag = pt2pt::has_arrived(request, partition) ? 1 : 0; });
}

}  // namespace
}  // namespace vb::api

#include "entries/partitioned.inc"
