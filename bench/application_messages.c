// Applications' patterns of point-to-point calls.
#include "application.h"

// Each rank sends `faces` messages of these lengths, and receives as many.
static void halo(const int* lengths, int faces) {
  int total = 0;
  for (int i = 0; i < faces; total += lengths[i++])
    MPI_Irecv(inbox + total, lengths[i], MPI_INT, other, i, WORLD, &requests[i]);
  for (int i = 0, at = 0; i < faces; at += lengths[i++]) {
    produce(outbox + at, lengths[i], at);
    MPI_Isend(outbox + at, lengths[i], MPI_INT, other, i, WORLD, &requests[faces + i]);
  }
  MPI_Waitall(2 * faces, requests, MPI_STATUSES_IGNORE);
  consume(inbox, total, 0, other);
}

static void halo_of_rows(void) { halo((const int[]){50, 50}, 2); }

// The faces, edges and corners of a box.
static void halo_of_box(void) {
  halo((const int[]){1150, 1150, 2300, 2300, 4600, 4600, 34, 34, 48, 48, 68, 68, 2, 2}, 14);
}

static void exchange(int count) {
  produce(outbox, count, 0);
  MPI_Sendrecv(outbox, count, MPI_INT, other, 0, inbox, count, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE);
  consume(inbox, count, 0, other);
}

static void exchange_3kb(void) { exchange(750); }
static void exchange_37kb(void) { exchange(9251); }
static void exchange_300kb(void) { exchange(75001); }
static void exchange_3mb(void) { exchange(750001); }

static int *own_outbox, *own_inbox;

static void allocate_by_mpi(void) {
  own_outbox = outbox;
  own_inbox = inbox;
  MPI_Alloc_mem(mib, MPI_INFO_NULL, &outbox);
  MPI_Alloc_mem(mib, MPI_INFO_NULL, &inbox);
}

static void free_by_mpi(void) {
  MPI_Free_mem(outbox);
  MPI_Free_mem(inbox);
  outbox = own_outbox;
  inbox = own_inbox;
}

static void shift_in_place(void) {
  produce(outbox, 2500, 0);
  MPI_Sendrecv_replace(outbox, 2500, MPI_INT, other, 0, other, 0, WORLD, MPI_STATUS_IGNORE);
  consume(outbox, 2500, 0, other);
}

enum { planned_faces = 4, planned_length = 300 };

static void plan_halo(void) {
  for (int i = 0, at = 0; i < planned_faces; ++i, at += planned_length) {
    MPI_Recv_init(inbox + at, planned_length, MPI_INT, other, i, WORLD, &requests[i]);
    MPI_Send_init(outbox + at, planned_length, MPI_INT, other, i, WORLD, &requests[planned_faces + i]);
  }
}

static void planned_halo(void) {
  produce(outbox, planned_faces * planned_length, 0);
  MPI_Startall(2 * planned_faces, requests);
  MPI_Waitall(2 * planned_faces, requests, MPI_STATUSES_IGNORE);
  consume(inbox, planned_faces * planned_length, 0, other);
}

static void free_plan(void) {
  for (int i = 0; i < 2 * planned_faces; ++i) MPI_Request_free(&requests[i]);
}

// Two columns of a grid, described by a datatype that is made for this one exchange.
static void columns_by_new_type(void) {
  enum { height = 200, width = 202 };
  MPI_Datatype columns;
  MPI_Type_vector(height, 2, width, MPI_INT, &columns);
  MPI_Type_commit(&columns);
  for (int at = 0; at < height * width; at += width) outbox[at + 1] = outbox[at] = word_of(rank, at);
  MPI_Sendrecv(outbox, 1, columns, other, 0, inbox, 1, columns, other, 0, WORLD, MPI_STATUS_IGNORE);
  for (int at = 0; at < height * width; at += width) CHECK(inbox[at + 1] == word_of(other, at));
  MPI_Type_free(&columns);
}

// Particles that leave for a neighbour, which does not know how many.
static void migrate(void) {
  const int leaving = 10 + (step * 37 + rank * 11) % 400;
  produce(outbox, leaving, 0);
  MPI_Isend(outbox, leaving, MPI_INT, other, 0, WORLD, requests);
  MPI_Status status;
  int coming = 0;
  MPI_Probe(MPI_ANY_SOURCE, 0, WORLD, &status);
  MPI_Get_count(&status, MPI_INT, &coming);
  MPI_Recv(inbox, coming, MPI_INT, status.MPI_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(requests, MPI_STATUS_IGNORE);
  consume(inbox, coming, 0, other);
}

// A worker asks with a synchronous send, and is given a task.
static void ask_for_work(void) {
  if (rank == 1) {
    produce(outbox, 6, 0);
    MPI_Ssend(outbox, 6, MPI_INT, 0, 5, WORLD);
    MPI_Recv(inbox, 1000, MPI_INT, 0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
  } else {
    MPI_Recv(inbox, 1000, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    produce(outbox, 130, 0);
    MPI_Send(outbox, 130, MPI_INT, 1, 6, WORLD);
  }
  consume(inbox, rank == 1 ? 130 : 6, 0, other);
}

enum { burst = 100, burst_length = 24 };

static void send_burst(MPI_Request* sends) {
  produce(outbox, burst * burst_length, 0);
  for (int i = 0, at = 0; i < burst; ++i, at += burst_length)
    MPI_Isend(outbox + at, burst_length, MPI_INT, other, i, WORLD, &sends[i]);
}

// Messages that come before their receives, which are posted in the opposite order.
static void unexpected_burst(void) {
  send_burst(requests);
  for (int i = burst - 1, at = i * burst_length; i >= 0; --i, at -= burst_length)
    MPI_Recv(inbox + at, burst_length, MPI_INT, other, i, WORLD, MPI_STATUS_IGNORE);
  MPI_Waitall(burst, requests, MPI_STATUSES_IGNORE);
  consume(inbox, burst * burst_length, 0, other);
}

// Each message is used as soon as it has come.
static void wait_for_any(void) {
  for (int i = 0, at = 0; i < burst; ++i, at += burst_length)
    MPI_Irecv(inbox + at, burst_length, MPI_INT, other, i, WORLD, &requests[i]);
  send_burst(requests + burst);
  for (int left = burst, i = 0; left > 0; --left) {
    MPI_Waitany(burst, requests, &i, MPI_STATUS_IGNORE);
    const int at = i * burst_length;
    consume(inbox + at, burst_length, at, other);
  }
  MPI_Waitall(burst, requests + burst, MPI_STATUSES_IGNORE);
}

// A task runtime polls its many receives between tasks.
enum { idle_receives = 1000 };

static void post_idle_receives(void) {
  for (int i = 0; i < idle_receives; ++i) MPI_Irecv(inbox + i, 1, MPI_INT, other, i, WORLD, &requests[i]);
}

static void test_idle_receives(void) {
  int finished = -1;
  MPI_Testsome(idle_receives, requests, &finished, outbox, MPI_STATUSES_IGNORE);
  CHECK(finished == 0);
}

static void cancel_idle_receives(void) {
  for (int i = 0; i < idle_receives; ++i) MPI_Cancel(&requests[i]);
  MPI_Waitall(idle_receives, requests, MPI_STATUSES_IGNORE);
  MPI_Barrier(WORLD);
}

static void probe_in_vain(void) {
  int found = 1;
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
  CHECK(!found);
}

// A stage of a pipeline hands its result on, and goes back to work before it waits for the send.
static void hand_on_and_compute(void) {
  enum { count = 150000 };
  if (rank == 0) {
    produce(outbox, count, 0);
    MPI_Isend(outbox, count, MPI_INT, 1, 0, WORLD, requests);
    compute(200);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
  } else {
    MPI_Recv(inbox, count, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    consume(inbox, count, 0, 0);
    compute(100);
  }
  MPI_Barrier(WORLD);
}

const Pattern message_patterns[] = {
    {"halo-rows", halo_of_rows, NULL, NULL},
    {"halo-box", halo_of_box, NULL, NULL},
    {"halo-persistent", planned_halo, plan_halo, free_plan},
    {"halo-new-type", columns_by_new_type, NULL, NULL},
    {"exchange-3kb", exchange_3kb, NULL, NULL},
    {"exchange-37kb", exchange_37kb, NULL, NULL},
    {"exchange-300kb", exchange_300kb, NULL, NULL},
    {"exchange-3mb", exchange_3mb, NULL, NULL},
    {"exchange-alloc-mem", exchange_300kb, allocate_by_mpi, free_by_mpi},
    {"shift-in-place", shift_in_place, NULL, NULL},
    {"migrate", migrate, NULL, NULL},
    {"ask-for-work", ask_for_work, NULL, NULL},
    {"unexpected-burst", unexpected_burst, NULL, NULL},
    {"waitany", wait_for_any, NULL, NULL},
    {"testsome-idle", test_idle_receives, post_idle_receives, cancel_idle_receives},
    {"iprobe-idle", probe_in_vain, NULL, NULL},
    {"send-and-compute", hand_on_and_compute, NULL, NULL},
    {NULL, NULL, NULL, NULL}};
