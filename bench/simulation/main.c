// The program that bench/simulate runs under SimGrid's MPI, which charges for every message.
//
//   main verbena|simgrid NODES cyclic|block NAME:BYTES...    microseconds from a common start to the last end
//   main probe                                               the cost model's settings for the platform
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ranks.h"

#define WORLD MPI_COMM_WORLD

// Each message of the algorithm is one MPI_Isend or MPI_Irecv. `from` and `to` are never read or written.
static void run_verbena(const char* name, size_t bytes, const int* node_of, void* from, void* to) {
  int rank = 0, ranks = 0, count = 0, room = 0;
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  struct SimulatedRank* const own = simulated_start(name, bytes, rank, ranks, node_of);
  if (own == NULL) MPI_Abort(WORLD, 2);
  struct SimulatedMessage *messages = NULL, next;
  MPI_Request* requests = NULL;
  for (;;) {
    for (; simulated_take(own, &next); messages[count++] = next) {
      if (count == room) {
        room = 2 * room + 64;
        messages = realloc(messages, room * sizeof *messages);
        requests = realloc(requests, room * sizeof(MPI_Request));
      }
      next.is_send ? MPI_Isend(from, (int)next.size, MPI_BYTE, next.peer, next.tag, WORLD, &requests[count])
                   : MPI_Irecv(to, (int)next.size, MPI_BYTE, next.peer, next.tag, WORLD, &requests[count]);
    }
    if (count == 0) break;
    int index = 0;
    MPI_Status status;
    MPI_Waitany(count, requests, &index, &status);
    simulated_finish(&messages[index]);
    --count;
    memmove(&messages[index], &messages[index + 1], (count - index) * sizeof *messages);
    memmove(&requests[index], &requests[index + 1], (count - index) * sizeof(MPI_Request));
  }
  simulated_end(own);
  free(messages);
  free(requests);
}

static void run_simgrid(const char* name, int count, void* from, void* to) {
  if (strcmp(name, "barrier") == 0) MPI_Barrier(WORLD);
  if (strcmp(name, "bcast") == 0) MPI_Bcast(to, count, MPI_DOUBLE, 0, WORLD);
  if (strcmp(name, "reduce") == 0) MPI_Reduce(from, to, count, MPI_DOUBLE, MPI_SUM, 0, WORLD);
  if (strcmp(name, "allreduce") == 0) MPI_Allreduce(from, to, count, MPI_DOUBLE, MPI_SUM, WORLD);
  if (strcmp(name, "gather") == 0) MPI_Gather(from, count, MPI_DOUBLE, to, count, MPI_DOUBLE, 0, WORLD);
  if (strcmp(name, "scatter") == 0) MPI_Scatter(from, count, MPI_DOUBLE, to, count, MPI_DOUBLE, 0, WORLD);
  if (strcmp(name, "allgather") == 0) MPI_Allgather(from, count, MPI_DOUBLE, to, count, MPI_DOUBLE, WORLD);
  if (strcmp(name, "alltoall") == 0) MPI_Alltoall(from, count, MPI_DOUBLE, to, count, MPI_DOUBLE, WORLD);
  if (strcmp(name, "reducescatter") == 0)
    MPI_Reduce_scatter_block(from, to, count, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void sleep_until(double time) {
  const double left = time - MPI_Wtime();
  const struct timespec pause = {(time_t)left, (long)((left - (double)(time_t)left) * 1e9)};
  nanosleep(&pause, NULL);
}

static void time_cells(int is_verbena, int nodes, int is_cyclic, char** cells) {
  int rank = 0, ranks = 0;
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  int* const node_of = malloc(ranks * sizeof *node_of);
  for (int each = 0; each < ranks; ++each) node_of[each] = is_cyclic ? each % nodes : each / (ranks / nodes);
  for (int i = 0; cells[i] != NULL; ++i) {
    char name[32] = "";
    memcpy(name, cells[i], strcspn(cells[i], ":") % sizeof name);
    const size_t count = strtoull(strchr(cells[i], ':') + 1, NULL, 10) / sizeof(double);
    const int has_blocks = strstr(name, "gather") || strstr(name, "scatter") || strcmp(name, "alltoall") == 0;
    // A padded message may be somewhat longer than the whole vector.
    const size_t room = 2 * (count + 1) * sizeof(double) * (has_blocks ? ranks : 1);
    void *from = SMPI_SHARED_MALLOC(room), *to = SMPI_SHARED_MALLOC(room);
    // The first call of one of SimGrid's may make communicators for the nodes.
    if (!is_verbena) run_simgrid(name, (int)count, from, to);
    const double start = 10.0 * (i + 1);
    sleep_until(start);
    is_verbena ? run_verbena(name, count * sizeof(double), node_of, from, to)
               : run_simgrid(name, (int)count, from, to);
    double took = MPI_Wtime() - start, longest = took;
    // The messages that find the longest time must not get in the way of a slower rank's.
    sleep_until(start + 5);
    if (rank != 0) MPI_Send(&longest, 1, MPI_DOUBLE, 0, 0, WORLD);
    for (int other = 1; rank == 0 && other < ranks; ++other) {
      MPI_Recv(&took, 1, MPI_DOUBLE, other, 0, WORLD, MPI_STATUS_IGNORE);
      if (took > longest) longest = took;
    }
    if (rank == 0) printf("%s %.2f\n", cells[i], longest * 1e6);
    fflush(stdout);
    SMPI_SHARED_FREE(from);
    SMPI_SHARED_FREE(to);
  }
  free(node_of);
}

enum { most_at_once = 64, long_size = 1 << 20, past_eager = 16 << 10 };

// The nanoseconds until so many messages at once have come from `from` and gone to `to`, on the slowest rank.
// Either may be MPI_PROC_NULL. `posting` gets those that this rank has taken to post its own. All ranks read
// one clock.
static double transfer(int from, int to, int messages, int size, double* posting) {
  void* const data = SMPI_SHARED_MALLOC(long_size);
  const double start = (double)(long)MPI_Wtime() + 1;
  sleep_until(start);
  MPI_Request requests[2][most_at_once];
  for (int i = 0; i < messages; ++i) MPI_Irecv(data, size, MPI_BYTE, from, 0, WORLD, &requests[0][i]);
  for (int i = 0; i < messages; ++i) MPI_Isend(data, size, MPI_BYTE, to, 0, WORLD, &requests[1][i]);
  if (posting != NULL) *posting = (MPI_Wtime() - start) * 1e9;
  for (int side = 0; side < 2; ++side) MPI_Waitall(messages, requests[side], MPI_STATUSES_IGNORE);
  double own = (MPI_Wtime() - start) * 1e9, longest = 0;
  sleep_until(start + 0.5);
  MPI_Allreduce(&own, &longest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
  SMPI_SHARED_FREE(data);
  return longest;
}

// The same from rank 0 to `peer`.
static double one_way(int peer, int messages, int size, double* posting) {
  int rank = 0;
  MPI_Comm_rank(WORLD, &rank);
  return transfer(rank == peer ? 0 : MPI_PROC_NULL, rank == 0 ? peer : MPI_PROC_NULL, messages, size,
                  posting);
}

static void report(const char* link, const char* name, double least, double value) {
  int rank = 0;
  MPI_Comm_rank(WORLD, &rank);
  if (rank == 0) printf("VERBENA_COLL_%s_%s=%.0f\n", link, name, value > least ? value : least);
}

// Each node has the rank of its number, and the first node has the last rank too.
static void probe(void) {
  int rank = 0, ranks = 0;
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  const int nodes = ranks - 1;
  for (int peer = nodes - 1; peer <= nodes; ++peer) {
    const char* const link = peer == nodes ? "NODE" : "NETWORK";
    double overhead = 0;
    const double shortest = one_way(peer, 1, 0, &overhead), first_long = one_way(peer, 1, past_eager, NULL);
    const double per_byte = (one_way(peer, 1, long_size, NULL) - first_long) / (long_size - past_eager);
    report(link, "OVERHEAD", 1, overhead);
    report(link, "LATENCY", 0, shortest - 2 * overhead);
    report(link, "BANDWIDTH", 1, 1000 / per_byte);
    if (peer < nodes) report(link, "RENDEZVOUS", 0, first_long - shortest - past_eager * per_byte);
  }
  // This is no setting. It serves the lower bounds.
  report("NETWORK", "PEAK", 1,
         1000.0 * most_at_once * long_size / one_way(nodes - 1, most_at_once, long_size, NULL));
  report("NODE", "TOTAL_BANDWIDTH", 1,
         1000.0 * most_at_once * long_size / one_way(nodes, most_at_once, long_size, NULL));

  // The first node that is farther away than node 1 is on another switch.
  const double nearest = one_way(1, 1, 0, NULL);
  int low = 2, high = nodes;
  while (low < high) {
    const int middle = (low + high) / 2;
    one_way(middle, 1, 0, NULL) > 1.1 * nearest ? (high = middle) : (low = middle + 1);
  }
  report("NETWORK", "SWITCH_NODES", 1, low);
  const int ahead = rank < nodes ? (rank + nodes / 2) % nodes : MPI_PROC_NULL;
  const int behind = rank < nodes ? (rank + nodes - nodes / 2) % nodes : MPI_PROC_NULL;
  const double alone = one_way(nodes - 1, 1, long_size, NULL);
  report("NETWORK", "FAR_PERCENT", 1, 100 * alone / transfer(behind, ahead, 1, long_size, NULL));
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  if (strcmp(argv[1], "probe") == 0) {
    probe();
  } else {
    time_cells(strcmp(argv[1], "verbena") == 0, atoi(argv[2]), strcmp(argv[3], "cyclic") == 0, argv + 4);
  }
  return MPI_Finalize();
}
