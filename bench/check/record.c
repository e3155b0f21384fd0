#include "record.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

// Those that this library lacks are left out of the lines.
static const char* const library_counters[] = {
    "verbs_datagrams",   "verbs_datagram_repeats",    "verbs_messages",     "verbs_eager_messages",
    "verbs_connections", "verbs_rendezvous_messages", "zero_copy_bytes",    "verbs_rdma_bytes",
    "verbs_atomics",     "multicast_setups",          "multicast_arrivals", "multicast_repairs",
    "ucc_operations"};
// Files in a port's sysfs folder that count lost, damaged or repeated packets. A driver has only some of
// them.
static const char* const port_counters[] = {
    // InfiniBand's standard counters.
    "counters/symbol_error", "counters/port_rcv_errors", "counters/port_xmit_discards",
    "counters/link_error_recovery", "counters/link_downed",
    // mlx5's.
    "hw_counters/out_of_sequence", "hw_counters/packet_seq_err", "hw_counters/implied_nak_seq_err",
    "hw_counters/local_ack_timeout_err", "hw_counters/duplicate_request",
    // Soft-RoCE's, with the last one above.
    "hw_counters/out_of_seq_request", "hw_counters/rcvd_seq_err", "hw_counters/completer_retry_err"};
enum {
  library_count = sizeof library_counters / sizeof *library_counters,
  port_count = sizeof port_counters / sizeof *port_counters
};
static const long long absent = -1;

static int own_rank;
static char port_folder[256];
static MPI_T_pvar_session session;
static MPI_T_pvar_handle handles[library_count];
static long long library_values[library_count], port_values[port_count];

static long long read_library_counter(int index) {
  unsigned long long value = 0;
  if (handles[index] == MPI_T_PVAR_HANDLE_NULL ||
      MPI_T_pvar_read(session, handles[index], &value) != MPI_SUCCESS)
    return absent;
  return (long long)value;
}

static long long read_port_counter(int index) {
  char path[512], text[32];
  snprintf(path, sizeof path, "%s/%s", port_folder, port_counters[index]);
  FILE* file = fopen(path, "r");
  if (file == NULL) return absent;
  const long long value = fgets(text, sizeof text, file) != NULL ? strtoll(text, NULL, 10) : absent;
  fclose(file);
  return value;
}

void open_record(int rank, const char* port) {
  own_rank = rank;
  const char* colon = strrchr(port, ':');
  snprintf(port_folder, sizeof port_folder, "/sys/class/infiniband/%.*s/ports/%s", (int)(colon - port), port,
           colon + 1);
  struct utsname host;
  uname(&host);
  printf("verbena-check {\"rank\": %d, \"event\": \"start\", \"host\": \"%s\"}\n", rank, host.nodename);
  int provided = 0;
  MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
  MPI_T_pvar_session_create(&session);
  for (int i = 0; i < library_count; ++i) {
    int index = 0, count = 0;
    handles[i] = MPI_T_PVAR_HANDLE_NULL;
    if (MPI_T_pvar_get_index(library_counters[i], MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS ||
        MPI_T_pvar_get_index(library_counters[i], MPI_T_PVAR_CLASS_AGGREGATE, &index) == MPI_SUCCESS)
      MPI_T_pvar_handle_alloc(session, index, NULL, &handles[i], &count);
  }
  MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
  for (int i = 0; i < port_count; ++i) port_values[i] = read_port_counter(i);
}

void close_record(void) {
  MPI_T_pvar_session_free(&session);
  MPI_T_finalize();
  printf("verbena-check {\"rank\": %d, \"event\": \"done\"}\n", own_rank);
}

void begin_step(int peer, const char* path, int bytes) {
  printf(
      "verbena-check {\"rank\": %d, \"event\": \"begin\", \"peer\": %d, \"path\": \"%s\", \"bytes\": %d}\n",
      own_rank, peer, path, bytes);
  for (int i = 0; i < library_count; ++i) library_values[i] = read_library_counter(i);
}

void end_step(double seconds, int wrong) {
  printf("verbena-check {\"rank\": %d, \"event\": \"end\", \"seconds\": %.9f, \"wrong\": %d, \"counters\": {",
         own_rank, seconds, wrong);
  const char* comma = "";
  for (int i = 0; i < library_count; ++i) {
    const long long value = read_library_counter(i);
    if (value == absent) continue;
    printf("%s\"%s\": %lld", comma, library_counters[i], value - library_values[i]);
    comma = ", ";
  }
  printf("}, \"errors\": {");
  comma = "";
  // These are not read again at the next step's start, since a driver may update them late.
  for (int i = 0; i < port_count; ++i) {
    const long long value = read_port_counter(i);
    if (value == absent || port_values[i] == absent) continue;
    printf("%s\"%s\": %lld", comma, strchr(port_counters[i], '/') + 1, value - port_values[i]);
    port_values[i] = value;
    comma = ", ";
  }
  printf("}}\n");
}
