// Patterns taken from how applications call MPI, for two ranks. Unlike in the other rows, both ranks work at
// once, and all data is written before it is sent and read after it has arrived. That work is timed too.
#pragma once

#include "bench.h"

#define WORLD MPI_COMM_WORLD

// `begin` and `end` are not timed, and may be null.
typedef struct {
  const char* name;
  void (*step)(void);
  void (*begin)(void);
  void (*end)(void);
} Pattern;

// Runs the rows app-NAME. The list ends with a null name.
void run_patterns(const Pattern* patterns);

enum { most_words = 1 << 20 };
extern int other;            // The other rank.
extern int step;             // It counts the steps, and so is the same on both ranks.
extern int *outbox, *inbox;  // From malloc, with `most_words` each.
extern MPI_Request requests[1000];

// Writes this rank's data of this step: word i is word_of(rank, first + i).
void produce(int* words, int count, int first);
// Reads all of that, as rank `from` has produced it, and checks it.
void consume(const int* words, int count, int first, int from);
static inline int word_of(int from, int i) { return (step & 0xffff) + 7 * from + i; }
// Keeps the core busy outside MPI.
void compute(double microseconds);

extern const Pattern message_patterns[], collective_patterns[], window_patterns[];
