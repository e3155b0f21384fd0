// Stands in for libucp.so.0 on an adapter that raises no events, as EFA does. It is linked to the real
// library, which supplies every other function.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/eventfd.h>
#include <ucp/api/ucp.h>

ucp_params_t last_parameters;

ucs_status_t ucp_init_version(unsigned major, unsigned minor, const ucp_params_t* parameters,
                              const ucp_config_t* config, ucp_context_h* context) {
  __typeof__(&ucp_init_version) real = NULL;
  *(void**)&real = dlsym(RTLD_NEXT, "ucp_init_version");
  last_parameters = *parameters;
  return real(major, minor, parameters, config, context);
}

void ucp_context_print_info(ucp_context_h context, FILE* stream) {
  (void)context;
  fputs("#      resource 0  :  md 0  dev 0  flags -- srd/efa_0:1\n", stream);
}

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int* descriptor) {
  (void)worker;
  *descriptor = eventfd(0, EFD_CLOEXEC);
  return UCS_OK;
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker) {
  (void)worker;
  return UCS_OK;
}
