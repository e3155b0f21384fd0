#include "api/checks.hpp"

namespace vb::api {
namespace {

void comm_rank(const comm::Comm& comm, int& rank) { rank = comm.rank; }
void comm_size(const comm::Comm& comm, int& size) { size = comm.size(); }

}  // namespace
}  // namespace vb::api

#include "entries/communicators.inc"
