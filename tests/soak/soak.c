// Mixed point-to-point, collective and one-sided traffic, in which every word is checked.
//
//   mpiexec -n RANKS soak SECONDS [SEED [MOST_WORDS]]
//
// It fails at the first wrong word, or if memory has grown between the second quarter of the run and the
// last.
#include <malloc.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t Word;
#define WORD MPI_UINT64_T
enum { most_ranks = 64, in_flight = 6 };

static int rank, size, most_words = 1 << 17;
static Word state, round_number, words_checked, additions;
static MPI_Win win;

static void check(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "soak: rank %d, round %lu: wrong %s\n", rank, round_number, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static Word mix(Word x) {
  x = (x ^ x >> 31) * 0x9e3779b97f4a7c15;
  return x ^ x >> 29;
}

// All ranks draw the same numbers.
static int draw(int bound) { return (int)(mix(mix(++state)) % (Word)bound); }
static int draw_count(int most) { return draw(1 + (most >> draw(18))); }

static Word value(int owner, int stream, long i) {
  return mix(round_number << 16 | owner << 8 | stream) + i * 0x10001;
}

static Word* filled(long count, int owner, int stream) {
  Word* words = malloc(sizeof(Word) * (count + 1));
  for (long i = 0; i < count; ++i) words[i] = value(owner, stream, i);
  return words;
}

static void expect(const Word* words, long count, int owner, int stream, const char* what) {
  for (long i = 0; i < count; ++i) check(words[i] == value(owner, stream, i), what);
  words_checked += count;
}

// Some are sent with gaps, and some arrive before their receive.
static void messages(void) {
  const int step = draw(size), to = (rank + step) % size, from = (rank + size - step) % size;
  const int early = draw(in_flight + 1);
  MPI_Request requests[2 * in_flight];
  Word *out[in_flight], *in[in_flight];
  int blocks[in_flight], lengths[in_flight], strides[in_flight];
  for (int i = 0; i < in_flight; ++i) {
    lengths[i] = 1 + draw_count(1024);
    blocks[i] = draw_count(most_words) / lengths[i];
    strides[i] = lengths[i] + draw(2);
    out[i] = filled((long)blocks[i] * strides[i], rank, i);
    in[i] = filled((long)blocks[i] * lengths[i], rank, 99);
  }
  for (int pass = 0; pass < 3; ++pass) {
    for (int i = 0; i < in_flight; ++i) {
      if (pass == 1) {
        MPI_Datatype type;
        MPI_Type_vector(blocks[i], lengths[i], strides[i], WORD, &type);
        MPI_Type_commit(&type);
        (draw(4) == 0 ? MPI_Issend : MPI_Isend)(out[i], 1, type, to, 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Type_free(&type);
      } else if ((i < early) == (pass == 0)) {
        MPI_Irecv(in[i], blocks[i] * lengths[i], WORD, from, draw(2) ? 0 : MPI_ANY_TAG, MPI_COMM_WORLD,
                  &requests[in_flight + i]);
      }
    }
  }
  MPI_Waitall(2 * in_flight, requests, MPI_STATUSES_IGNORE);
  for (int i = 0; i < in_flight; ++i) {
    for (long at = 0; at < (long)blocks[i] * lengths[i]; ++at, ++words_checked)
      check(in[i][at] == value(from, i, at / lengths[i] * strides[i] + at % lengths[i]), "message");
    free(out[i]);
    free(in[i]);
  }
}

static void collectives(MPI_Comm comm) {
  const int count = draw_count(most_words), each = count / size, root = draw(size);
  Word *cast = filled(count, rank, 1), *sums = filled(count, rank, 2), *mine = filled(count, rank, 3),
       *theirs = filled(count, rank, 99);
  if (draw(2)) {
    MPI_Bcast(cast, count, WORD, root, comm);
    MPI_Allreduce(MPI_IN_PLACE, sums, count, WORD, MPI_SUM, comm);
    MPI_Alltoall(mine, each, WORD, theirs, each, WORD, comm);
  } else {
    MPI_Request requests[3];
    MPI_Ibcast(cast, count, WORD, root, comm, &requests[0]);
    MPI_Iallreduce(MPI_IN_PLACE, sums, count, WORD, MPI_SUM, comm, &requests[1]);
    MPI_Ialltoall(mine, each, WORD, theirs, each, WORD, comm, &requests[2]);
    messages();
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
  }
  expect(cast, count, root, 1, "broadcast");
  for (int i = 0; i < count; ++i) {
    for (int other = 1; other < size; ++other) sums[i] -= value(other, 2, i);
  }
  expect(sums, count, 0, 2, "sum");
  for (int i = 0; i < each * size; ++i)
    check(theirs[i] == value(i / each, 3, rank * each + i % each), "alltoall");
  free(cast);
  free(sums);
  free(mine);
  free(theirs);
}

static void new_communicator(void) {
  MPI_Comm comm;
  draw(2) ? MPI_Comm_dup(MPI_COMM_WORLD, &comm) : MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &comm);
  collectives(comm);
  MPI_Comm_free(&comm);
}

// Words 0 and 1 of rank 0's window are counters, an integer and a double. The rest has one writer a round.
static void one_sided(void) {
  const int count = draw_count(most_words), to = (rank + draw(size)) % size, exclusive = draw(2);
  Word *out = filled(count, rank, 4), *back = filled(count, rank, 99), one = 1, ticket = 0;
  const double half = 0.5;
  MPI_Win_lock(exclusive ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, to, 0, win);
  MPI_Put(out, count, WORD, to, 2, count, WORD, win);
  MPI_Win_flush(to, win);
  MPI_Get(back, count, WORD, to, 2, count, WORD, win);
  MPI_Win_unlock(to, win);
  expect(back, count, rank, 4, "get");
  double halves = 0;
  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
  MPI_Fetch_and_op(&one, &ticket, WORD, 0, 0, MPI_SUM, win);
  MPI_Fetch_and_op(&half, &halves, MPI_DOUBLE, 0, 1, MPI_SUM, win);
  MPI_Win_unlock(0, win);
  Word tickets[2] = {(Word)1 << (ticket - additions) % most_ranks,
                     (Word)1 << ((Word)(2 * halves) - additions) % most_ranks};
  MPI_Allreduce(MPI_IN_PLACE, tickets, 2, WORD, MPI_BOR, MPI_COMM_WORLD);
  check(tickets[0] == ((Word)1 << size) - 1 && tickets[1] == tickets[0], "atomics");
  additions += size;
  free(out);
  free(back);
}

// The shared pools of a node take some thousands of rounds to be touched, so a short run leaves them out.
static long resident_kib(int with_shared) {
  long total = 0, kib = 0;
  FILE* status = fopen("/proc/self/status", "r");
  for (char line[256]; fgets(line, sizeof line, status) != NULL;) {
    if (sscanf(line, "RssAnon: %ld", &kib) == 1 || (with_shared && sscanf(line, "RssShmem: %ld", &kib) == 1))
      total += kib;
  }
  fclose(status);
  return total;
}

int main(int argc, char** argv) {
  // Large buffers go back to the system, so that their addresses return with other pages.
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  check(argc > 1 && size < most_ranks, "arguments");
  const double seconds = atof(argv[1]), start = MPI_Wtime();
  state = argc > 2 ? mix(strtoul(argv[2], NULL, 10)) : 0;
  if (argc > 3) most_words = atoi(argv[3]);
  Word* exposed = calloc(most_words + 2, sizeof(Word));
  memset(exposed + 2, 1, most_words * sizeof(Word));
  MPI_Win_create(exposed, (MPI_Aint)sizeof(Word) * (most_words + 2), sizeof(Word), MPI_INFO_NULL,
                 MPI_COMM_WORLD, &win);

  long most_kib[4] = {0};
  for (int quarter = 0; quarter < 4;) {
    for (int i = 0; i < 10; ++i, ++round_number) {
      const int kind = draw(10);
      kind < 4   ? messages()
      : kind < 6 ? collectives(MPI_COMM_WORLD)
      : kind < 9 ? one_sided()
                 : new_communicator();
    }
    const long kib = resident_kib(seconds >= 300);
    if (kib > most_kib[quarter]) most_kib[quarter] = kib;
    quarter += MPI_Wtime() - start > seconds * (quarter + 1) / 4;
    MPI_Bcast(&quarter, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  MPI_Win_free(&win);
  free(exposed);
  printf("rank %d: %lu rounds, %lu MiB checked; most KiB in each quarter: %ld %ld %ld %ld\n", rank,
         round_number, words_checked >> 17, most_kib[0], most_kib[1], most_kib[2], most_kib[3]);
#ifndef __SANITIZE_ADDRESS__  // It keeps freed memory, and finds leaks itself.
  // A short run is still touching the library's buffers for the first time.
  check(most_kib[3] <= most_kib[1] + (seconds < 300 ? 6144 : 1024), "amount of memory");
#endif
  return MPI_Finalize();
}
