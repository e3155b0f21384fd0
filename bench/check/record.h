// The lines that verbena-check prints, for check_job.py: "verbena-check " and a JSON object.
#pragma once

// The peer of a step that all ranks take together.
enum { everyone = -1 };

// `port` is DEVICE:NUMBER. Call it after MPI_Init.
void open_record(int rank, const char* port);
void close_record(void);

// The line is out before the step starts, so a rank that never returns has said where it is.
void begin_step(int peer, const char* path, int bytes);
// Prints what the step has added to the library's MPI_T counters and to the port's error counters.
// `seconds` is that of the fastest round trip, or 0. `wrong` counts results that were not as expected.
void end_step(double seconds, int wrong);
