// Applications' patterns of collective calls.
#include "application.h"

static void dot_product(MPI_Comm comm) {
  double sum = word_of(rank, 0);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, comm);
  CHECK(sum == word_of(0, 0) + word_of(1, 0));
}

// A halo and two dot products, as in the method of conjugate gradients.
static void solver_iteration(void) {
  produce(outbox, 256, 0);
  MPI_Sendrecv(outbox, 256, MPI_INT, other, 0, inbox, 256, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE);
  consume(inbox, 256, 0, other);
  dot_product(WORLD);
  dot_product(WORLD);
}

static void uneven_work(void) {
  if (step % 2 == rank) compute(1);
  dot_product(WORLD);
}

static void least_time_step(void) {
  struct {
    double value;
    int rank;
  } own = {word_of(rank, 0), rank}, least;
  MPI_Allreduce(&own, &least, 1, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
  CHECK(least.rank == 0 && least.value == word_of(0, 0));
}

static void reduce_a_field(void) {
  produce(outbox, 25003, 0);
  MPI_Allreduce(MPI_IN_PLACE, outbox, 25003, MPI_INT, MPI_MAX, WORLD);
  consume(outbox, 25003, 0, 1);
}

static void plan_allreduce(void) {
  MPI_Allreduce_init(outbox, inbox, 6, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, requests);
}

static void planned_allreduce(void) {
  produce(outbox, 6, 0);
  MPI_Start(requests);
  MPI_Wait(requests, MPI_STATUS_IGNORE);
  consume(inbox, 6, 0, 1);
}

static void free_allreduce(void) { MPI_Request_free(requests); }

// A panel of a factorization, from the rank whose turn it is.
static void broadcast_panel(void) {
  const int root = step % 2, count = 175003;
  if (rank == root) produce(inbox, count, 0);
  MPI_Ibcast(inbox, count, MPI_INT, root, WORLD, requests);
  MPI_Wait(requests, MPI_STATUS_IGNORE);
  consume(inbox, count, 0, root);
}

// A length, and then so many words.
static void broadcast_input(void) {
  int count = rank == 0 ? 20 + step % 200 : 0;
  MPI_Bcast(&count, 1, MPI_INT, 0, WORLD);
  if (rank == 0) produce(inbox, count, 0);
  MPI_Bcast(inbox, count, MPI_INT, 0, WORLD);
  consume(inbox, count, 0, 0);
}

// Each rank's offset in a global numbering, and the total.
static void number_globally(void) {
  const int own = word_of(rank, 0);
  int end = 0;
  MPI_Scan(&own, &end, 1, MPI_INT, MPI_SUM, WORLD);
  CHECK(end == own + rank * word_of(0, 0));
  MPI_Bcast(&end, 1, MPI_INT, 1, WORLD);
  CHECK(end == word_of(0, 0) + word_of(1, 0));
}

static void scatter_and_gather(void) {
  int own[3];
  if (rank == 0) produce(outbox, 6, 0);
  MPI_Scatter(outbox, 3, MPI_INT, own, 3, MPI_INT, 0, WORLD);
  MPI_Gather(own, 3, MPI_INT, inbox, 3, MPI_INT, 0, WORLD);
  if (rank == 0) consume(inbox, 6, 0, 0);
}

static const int uneven_counts[] = {1300, 450}, uneven_starts[] = {0, 1300};

static void allgather_unevenly(void) {
  produce(outbox, uneven_counts[rank], 0);
  MPI_Allgatherv(outbox, uneven_counts[rank], MPI_INT, inbox, uneven_counts, uneven_starts, MPI_INT, WORLD);
  consume(inbox + uneven_starts[other], uneven_counts[other], 0, other);
}

static void scatter_and_gather_unevenly(void) {
  if (rank == 0) produce(outbox, 1750, 0);
  int* const own = inbox + 2000;
  MPI_Scatterv(outbox, uneven_counts, uneven_starts, MPI_INT, own, uneven_counts[rank], MPI_INT, 0, WORLD);
  MPI_Gatherv(own, uneven_counts[rank], MPI_INT, inbox, uneven_counts, uneven_starts, MPI_INT, 0, WORLD);
  if (rank == 0) consume(inbox, 1750, 0, 0);
}

// The counts, and then the keys, as in a bucket sort.
static void redistribute(void) {
  const int out[] = {100 + step * 13 % 900, 50 + (step * 29 + rank) % 700}, out_starts[] = {0, out[0]};
  int in[2];
  MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, WORLD);
  const int in_starts[] = {0, in[0]};
  produce(outbox, out[0], 0);
  produce(outbox + out[0], out[1], 0);
  MPI_Alltoallv(outbox, out, out_starts, MPI_INT, inbox, in, in_starts, MPI_INT, WORLD);
  consume(inbox + in_starts[other], in[other], 0, other);
}

static void transpose(void) {
  enum { block = 62500 };
  produce(outbox, 2 * block, 0);
  MPI_Alltoall(outbox, block, MPI_INT, inbox, block, MPI_INT, WORLD);
  consume(inbox, block, rank * block, 0);
  consume(inbox + block, block, rank * block, 1);
}

static MPI_Comm line;

static void make_line(void) { MPI_Cart_create(WORLD, 1, (const int[]){2}, (const int[]){0}, 0, &line); }

static void exchange_with_neighbours(void) {
  enum { face = 500 };
  const int from = rank * face, to = other * face;
  produce(outbox, 2 * face, 0);
  MPI_Neighbor_alltoall(outbox, face, MPI_INT, inbox, face, MPI_INT, line);
  consume(inbox + to, face, from, other);
}

static void free_line(void) { MPI_Comm_free(&line); }

// A sparse exchange by nonblocking consensus.
static void consensus(void) {
  produce(outbox, 40, 0);
  MPI_Issend(outbox, 40, MPI_INT, other, step % 2, WORLD, &requests[0]);
  int received = 0;
  for (int sent = 0, done = 0, found = 0; !done;) {
    MPI_Iprobe(MPI_ANY_SOURCE, step % 2, WORLD, &found, MPI_STATUS_IGNORE);
    if (found) MPI_Recv(inbox, 40, MPI_INT, other, step % 2, WORLD, MPI_STATUS_IGNORE);
    received += found;
    if (sent) {
      MPI_Test(&requests[1], &done, MPI_STATUS_IGNORE);
    } else {
      MPI_Test(&requests[0], &sent, MPI_STATUS_IGNORE);
      if (sent) MPI_Ibarrier(WORLD, &requests[1]);
    }
  }
  CHECK(received == 1);
  consume(inbox, 40, 0, other);
}

// A library that is called with nothing to do.
static void empty_collectives(void) {
  MPI_Bcast(inbox, 0, MPI_INT, 0, WORLD);
  MPI_Allreduce(outbox, inbox, 0, MPI_INT, MPI_SUM, WORLD);
  MPI_Alltoall(outbox, 0, MPI_INT, inbox, 0, MPI_INT, WORLD);
}

static void split_for_one_use(void) {
  MPI_Comm part;
  MPI_Comm_split(WORLD, 0, other, &part);
  dot_product(part);
  MPI_Comm_free(&part);
}

const Pattern collective_patterns[] = {
    {"solver", solver_iteration, NULL, NULL},
    {"uneven-work", uneven_work, NULL, NULL},
    {"minloc", least_time_step, NULL, NULL},
    {"reduce-field", reduce_a_field, NULL, NULL},
    {"allreduce-persistent", planned_allreduce, plan_allreduce, free_allreduce},
    {"ibcast-panel", broadcast_panel, NULL, NULL},
    {"bcast-input", broadcast_input, NULL, NULL},
    {"scan-offsets", number_globally, NULL, NULL},
    {"scatter-gather", scatter_and_gather, NULL, NULL},
    {"allgatherv", allgather_unevenly, NULL, NULL},
    {"scatterv-gatherv", scatter_and_gather_unevenly, NULL, NULL},
    {"alltoallv", redistribute, NULL, NULL},
    {"transpose", transpose, NULL, NULL},
    {"neighbours", exchange_with_neighbours, make_line, free_line},
    {"consensus", consensus, NULL, NULL},
    {"empty-collectives", empty_collectives, NULL, NULL},
    {"split-once", split_for_one_use, NULL, NULL},
    {NULL, NULL, NULL, NULL}};
