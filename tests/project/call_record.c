// Appends the name of a procedure that a test program calls to the file that TEST_CALLS names, once in each
// process. The wrappers that call_wrappers.py writes call this.
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void record_call(const char* line, _Atomic int* recorded) {
  if (atomic_load_explicit(recorded, memory_order_relaxed)) return;
  const int callers_errno = errno;
  const char* path = getenv("TEST_CALLS");
  const int file = path != NULL ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644) : -1;
  if (file >= 0) {
    if (write(file, line, strlen(line)) < 0) perror(path);
    close(file);
  }
  // A test may have used up its descriptors on purpose; a later call then tries again.
  atomic_store_explicit(recorded, path == NULL || file >= 0, memory_order_relaxed);
  errno = callers_errno;
}
