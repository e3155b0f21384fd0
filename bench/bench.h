// The harness. A row has this shape, on every rank:
//
//   if (begin_row("name")) {
//     for (long n; (n = next_batch(1)) > 0;)
//       while (n-- > 0) operation();
//   }
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

enum { kib = 1024, mib = 1024 * 1024 };

extern int rank, size;
extern int sweep;            // The largest size, or 0 for the usual rows.
extern double last_seconds;  // Of the row that ended last.

// True if the row with this printf-style name is to run now.
bool begin_row(const char* format, ...);
// The sizes of a family of rows: `usual`, which ends with 0, or in a sweep each power of two from 8 to
// `most`.
const int* row_sizes(const int* usual, int most);
#define EACH_SIZE(bytes, most, ...) \
  for (const int* bytes = row_sizes((const int[]){__VA_ARGS__}, most); *bytes != 0; ++bytes)
// Begins the row NAME-SIZE, followed by `suffix`.
bool begin_sized_row(const char* name, int bytes, const char* suffix);
// The iterations to do next, each of so many operations; 0 once the row has been measured and printed.
long next_batch(int operations);

// Ends the job: the library gave a wrong answer.
void wrong(const char* what);
#define CHECK(condition) ((condition) ? (void)0 : wrong(#condition))

// Zeroed and aligned to a page.
void* allocate(size_t bytes);
double now(void);

// Nanoseconds for a cache line to cross between two ranks on one node; 0 for any other job.
void open_probe(void);
double probe(void);

void point_to_point_rows(void);
void datatype_rows(void);
void collective_rows(void);
void one_sided_rows(void);
void strided_rows(void);
void file_rows(void);
void overlap_rows(void);
void halves_rows(void);
void application_rows(void);
