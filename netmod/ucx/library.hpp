// UCP itself, loaded at run time and kept until the process ends.
#pragma once

#include <ucp/api/ucp.h>

#include <string>
#include <vector>

namespace vb::netmod::ucx {

// clang-format off
#define VERBENA_UCP_FUNCTIONS(X)                                                                             \
  X(get_version) X(config_read) X(config_print) X(config_modify) X(config_release)                         \
  X(init_version) X(context_print_info)                                                                      \
  X(worker_create) X(worker_destroy) X(worker_get_address) X(worker_release_address) X(worker_get_efd)       \
  X(worker_set_am_recv_handler) X(worker_progress) X(worker_arm) X(ep_create) X(ep_flush_nbx)                \
  X(mem_map) X(mem_unmap) X(rkey_pack) X(rkey_buffer_release) X(ep_rkey_unpack) X(rkey_destroy)              \
  X(am_send_nbx) X(put_nbx) X(get_nbx) X(request_free) X(ep_close_nbx) X(cleanup)
// clang-format on

struct Library {
  // Throws if it is missing or too old.
  static const Library& get();

  // Both throw if UCX refuses. UCX chooses transports by the size of the job, such as DC instead of RC.
  ucp_context_h make_context(std::size_t ranks = 1, std::size_t ranks_on_host = 1) const;
  void check(ucs_status_t status, const char* call) const;
  // The transports and devices that UCX may choose from, such as "rc_verbs/mlx5_0:1".
  std::vector<std::string> resources(ucp_context_h context) const;
  std::string describe(ucp_context_h context) const;  // The version and the resources, as text.
  bool has_adapter(ucp_context_h context) const;      // Whether one is an RDMA adapter, which pins memory.
  // Whether messages may arrive by a transport that does not make the worker's descriptor readable.
  bool needs_polling(ucp_context_h context) const;

#define X(name) decltype(&ucp_##name) name;
  VERBENA_UCP_FUNCTIONS(X)
#undef X
  decltype(&ucs_status_string) status_string;
  std::string version;
};

}  // namespace vb::netmod::ucx
