// Applications' patterns of one-sided calls.
#include "application.h"

static MPI_Win window;
static MPI_Group partner;
static int* exposed;

static void expose_inbox(void) {
  MPI_Win_create(inbox, most_words * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &window);
}

static void free_window(void) { MPI_Win_free(&window); }

static void put_between_fences(void) {
  enum { pieces = 8, piece = 64 };
  produce(outbox, pieces * piece, 0);
  MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
  for (int at = 0; at < pieces * piece; at += piece)
    MPI_Put(outbox + at, piece, MPI_INT, other, at, piece, MPI_INT, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  consume(inbox, pieces * piece, 0, other);
}

static void window_for_one_use(void) {
  expose_inbox();
  put_between_fences();
  free_window();
}

// Each rank fetches a tile that the other has just computed.
static void get_tile(void) {
  enum { tile = 80000 };
  produce(inbox, tile, 0);
  MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
  MPI_Get(outbox, tile, MPI_INT, other, 0, tile, MPI_INT, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  consume(outbox, tile, 0, other);
}

enum { table_words = 4096 };

static void publish_table(void) {
  for (int i = 0; i < table_words; ++i) inbox[i] = i + rank;
  expose_inbox();
}

// Reads of a distributed table.
static void look_up(void) {
  const int at = step % 61 * 64;
  MPI_Win_lock(MPI_LOCK_SHARED, other, 0, window);
  MPI_Get(outbox, 16, MPI_INT, other, at, 16, MPI_INT, window);
  MPI_Win_unlock(other, window);
  CHECK(outbox[15] == at + 15 + other);
}

static void allocate_halo(void) {
  MPI_Group world;
  MPI_Comm_group(WORLD, &world);
  MPI_Group_incl(world, 1, &other, &partner);
  MPI_Group_free(&world);
  MPI_Win_allocate(1000 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &exposed, &window);
}

static void put_to_partner(void) {
  produce(outbox, 1000, 0);
  MPI_Win_post(partner, 0, window);
  MPI_Win_start(partner, 0, window);
  MPI_Put(outbox, 1000, MPI_INT, other, 0, 1000, MPI_INT, window);
  MPI_Win_complete(window);
  MPI_Win_wait(window);
  consume(exposed, 1000, 0, other);
}

static void free_halo(void) {
  MPI_Group_free(&partner);
  free_window();
}

const Pattern window_patterns[] = {{"window-once", window_for_one_use, NULL, NULL},
                                   {"put-fence", put_between_fences, expose_inbox, free_window},
                                   {"get-tile", get_tile, expose_inbox, free_window},
                                   {"get-locked", look_up, publish_table, free_window},
                                   {"put-pscw", put_to_partner, allocate_halo, free_halo},
                                   {NULL, NULL, NULL, NULL}};
