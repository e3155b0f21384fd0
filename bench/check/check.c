// One job of verbena-bench --check. The ranks only move data and say what happened. They block on a broken
// link; check_job.py then ends the job, and check.py draws the conclusions.
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "record.h"

static const char usage[] =
    "Usage: verbena-check none|multicast|UCC RANK,DEVICE:PORT[,PEER...]...\n"
    "verbena-bench --check starts this program. Each rank that is listed tests the link to each of its peers "
    "in\n"
    "turn, and then all of them test the collective path.\n";

enum { longest = 1 << 20, window_bytes = 64 << 10, tag_more = 0, tag_last = 1 };
static const double step_seconds = 0.5;  // A slow link gets fewer round trips.

static int rank;
static uint64_t outgoing[longest / 8], incoming[longest / 8];

// Every word differs from its neighbours, and from the word in its place under any other seed.
static uint64_t word(uint64_t seed, int index) {
  return (seed << 20 | (uint64_t)index) * 0x9e3779b97f4a7c15U;
}

static void fill(uint64_t* words, int bytes, uint64_t seed) {
  for (int i = 0; i < bytes / 8; ++i) words[i] = word(seed, i);
}

static bool differs(const uint64_t* words, int bytes, uint64_t seed) {
  for (int i = 0; i < bytes / 8; ++i) {
    if (words[i] != word(seed, i)) return true;
  }
  return false;
}

// The lower rank sends, and checks what comes back, which covers both directions.
static void round_trips(int peer, const char* path, int bytes, int trips) {
  static uint64_t seed;
  begin_step(peer, path, bytes);
  const double deadline = MPI_Wtime() + step_seconds;
  double fastest = 0;
  int wrong = 0;
  for (int tag = tag_more; tag == tag_more;) {
    if (rank > peer) {
      MPI_Status status;
      MPI_Recv(incoming, bytes, MPI_BYTE, peer, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
      tag = status.MPI_TAG;
      MPI_Send(incoming, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
      continue;
    }
    fill(outgoing, bytes, ++seed);
    const double start = MPI_Wtime();
    tag = --trips > 0 && start < deadline ? tag_more : tag_last;
    MPI_Send(outgoing, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
    MPI_Recv(incoming, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    const double seconds = MPI_Wtime() - start;
    if (fastest == 0 || seconds < fastest) fastest = seconds;
    wrong += differs(incoming, bytes, seed);
  }
  end_step(fastest, wrong);
}

// Only these ranks take part, so that a broken link elsewhere does not hold them up.
static MPI_Comm communicator_of(int count, const int* ranks, int tag) {
  MPI_Group world, group;
  MPI_Comm comm;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, count, ranks, &group);
  MPI_Comm_create_group(MPI_COMM_WORLD, group, tag, &comm);
  MPI_Group_free(&group);
  MPI_Group_free(&world);
  return comm;
}

// Returns the number of wrong results. The target's first word starts as 0.
static int atomics(MPI_Win window, int target) {
  int wrong = 0;
  for (int64_t value = 0; value < 8; value += 2) {
    const int64_t one = 1, added = value + 1, swapped = value + 2;
    int64_t found = -1;
    MPI_Fetch_and_op(&one, &found, MPI_INT64_T, target, 0, MPI_SUM, window);
    MPI_Win_flush(target, window);
    wrong += found != value;
    MPI_Compare_and_swap(&swapped, &added, &found, MPI_INT64_T, target, 0, window);
    MPI_Win_flush(target, window);
    wrong += found != added;
  }
  return wrong;
}

static void one_sided(int peer) {
  const int target = rank < peer;
  begin_step(peer, "window", 0);
  MPI_Comm pair = communicator_of(2, (const int[]){target ? rank : peer, target ? peer : rank}, 0);
  int64_t* memory = NULL;
  MPI_Win window;
  MPI_Win_allocate(window_bytes, 1, MPI_INFO_NULL, pair, (void*)&memory, &window);
  *memory = 0;
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
  MPI_Win_sync(window);
  MPI_Barrier(pair);
  end_step(0, 0);

  begin_step(peer, "atomics", 8);
  end_step(0, atomics(window, target));

  begin_step(peer, "put and get", window_bytes);
  fill(outgoing, window_bytes, rank);
  memset(incoming, 0, window_bytes);
  MPI_Put(outgoing, window_bytes, MPI_BYTE, target, 0, window_bytes, MPI_BYTE, window);
  MPI_Win_flush(target, window);
  MPI_Get(incoming, window_bytes, MPI_BYTE, target, 0, window_bytes, MPI_BYTE, window);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  MPI_Comm_free(&pair);
  end_step(0, differs(incoming, window_bytes, rank));
}

// The sizes rise, so that the first one to stall shows the longest packet that the link carries. A peer's
// first few short messages go over UD.
static void test_link(int peer) {
  round_trips(peer, "UD", 8, 2);
  round_trips(peer, "UD", 256, 2);
  round_trips(peer, "UD", 512, 2);
  round_trips(peer, "eager", 8, 64);
  round_trips(peer, "eager", 1024, 2);
  round_trips(peer, "eager", 2048, 2);
  round_trips(peer, "eager", 4096, 64);
  round_trips(peer, "rendezvous", longest, 16);
  one_sided(peer);
}

// The first and the last rank take turns as the root, so that every rank receives.
static void test_collectives(const char* path, int count, const int* ranks) {
  enum { rounds = 16, bytes = 2048 };
  begin_step(everyone, path, bytes);
  MPI_Comm comm = communicator_of(count, ranks, 1);
  int wrong = 0;
  for (int round = 0; round < rounds; ++round) {
    const int root = round % 2 * (count - 1);
    fill(incoming, bytes, ranks[root] == rank ? round : rounds);
    MPI_Bcast(incoming, bytes, MPI_BYTE, root, comm);
    wrong += differs(incoming, bytes, round);
    int sum = round;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    wrong += sum != round * count;
  }
  MPI_Comm_free(&comm);
  end_step(0, wrong);
}

// The port must be chosen before MPI_Init can tell the rank. verbena-info --ports reads the same variables.
static int rank_from_launcher(void) {
  static const char* const variables[] = {"PMI_RANK", "PMIX_RANK", "PMI_ID", "SLURM_PROCID", NULL};
  for (const char* const* variable = variables; *variable != NULL; ++variable) {
    const char* value = getenv(*variable);
    if (value != NULL) return (int)strtol(value, NULL, 10);
  }
  return 0;
}

int main(int argc, char** argv) {
  const int count = argc - 2;
  bool well_formed = count > 0;
  for (int i = 0; i < count; ++i)
    well_formed &= strchr(argv[2 + i], ',') != NULL && strchr(argv[2 + i], ':') != NULL;
  if (!well_formed) {
    fputs(usage, stderr);
    return 2;
  }
  const int expected_rank = rank_from_launcher();
  int* ranks = calloc(count, sizeof *ranks);
  const char* port = NULL;
  for (int i = 0; i < count; ++i) {
    char* rest = NULL;
    ranks[i] = (int)strtol(argv[2 + i], &rest, 10);
    if (ranks[i] == expected_rank) port = strtok(rest, ",");
  }
  if (port != NULL) setenv("VERBENA_DEVICE", port, 1);
  // MPI_Init is free to use strtok, so the peers are read first.
  int* peers = calloc(count, sizeof *peers);
  int peer_count = 0;
  for (const char* text; port != NULL && peer_count < count && (text = strtok(NULL, ",")) != NULL;)
    peers[peer_count++] = (int)strtol(text, NULL, 10);

  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank != expected_rank) {
    fprintf(stderr, "verbena-check: the launcher's variables call rank %d rank %d\n", rank, expected_rank);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  if (port != NULL) {
    open_record(rank, port);
    for (int i = 0; i < peer_count; ++i) test_link(peers[i]);
    if (strcmp(argv[1], "none") != 0) test_collectives(argv[1], count, ranks);
    close_record();
  }
  free(peers);
  free(ranks);
  return MPI_Finalize();
}
