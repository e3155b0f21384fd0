// An MPI_Iallreduce that is awaited at once, and one with as long a computation before its wait. If the two
// rows take the same time, all of the collective was hidden; if the second takes twice as long, none.
#include <stdlib.h>

#include "bench.h"

static void measure(int bytes, double computing) {
  double *in = allocate(bytes), *out = allocate(bytes);
  const int last = bytes / 8 - 1;
  for (long n; (n = next_batch(1)) > 0;) {
    while (n-- > 0) {
      MPI_Request request;
      ++in[last];
      MPI_Iallreduce(in, out, last + 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
      for (const double end = computing > 0 ? now() + computing : 0; end > 0 && now() < end;) continue;
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      CHECK(out[last] == size * in[last]);
    }
  }
  free(out);
  free(in);
}

void overlap_rows(void) {
  EACH_SIZE(bytes, 16 * mib, 0) {
    if (begin_sized_row("awaited", *bytes, "")) measure(*bytes, 0);
    if (begin_sized_row("overlapped", *bytes, "")) measure(*bytes, last_seconds);
  }
}
