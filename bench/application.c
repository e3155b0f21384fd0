#include "application.h"

#include <stdlib.h>

int other, step;
int *outbox, *inbox;
MPI_Request requests[1000];

void produce(int* words, int count, int first) {
  const int start = word_of(rank, first);
  for (int i = 0; i < count; ++i) words[i] = start + i;
}

void consume(const int* words, int count, int first, int from) {
  const int start = word_of(from, first);
  int wrong_bits = 0;
  for (int i = 0; i < count; ++i) wrong_bits |= words[i] ^ (start + i);
  CHECK(wrong_bits == 0);
}

void compute(double microseconds) {
  for (const double end = now() + 1e-6 * microseconds; now() < end;) continue;
}

void run_patterns(const Pattern* patterns) {
  other = 1 - rank;
  for (const Pattern* pattern = patterns; pattern->name != NULL; ++pattern) {
    if (!begin_row("app-%s", pattern->name)) continue;
    outbox = malloc(most_words * sizeof(int));
    inbox = malloc(most_words * sizeof(int));
    CHECK(outbox != NULL && inbox != NULL);
    if (pattern->begin != NULL) pattern->begin();
    for (long n; (n = next_batch(1)) > 0;) {
      for (; n > 0; --n, ++step) pattern->step();
    }
    if (pattern->end != NULL) pattern->end();
    free(inbox);
    free(outbox);
  }
}

void application_rows(void) {
  run_patterns(message_patterns);
  run_patterns(collective_patterns);
  run_patterns(window_patterns);
}
