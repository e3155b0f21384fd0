// One rank of a collective of Verbena's, as the simulation sees it: the messages that it posts. Its
// algorithms and its choice among them are the library's own objects. No data moves.
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct SimulatedMessage {
  int is_send, peer, tag;
  size_t size;
  void* batch;
};
struct SimulatedRank;

// `node_of` has the node of each rank. Data is MPI_DOUBLE, the operation MPI_SUM and the root 0. `bytes` is
// one rank's block in the collectives that have blocks. It returns null for an unknown name.
struct SimulatedRank* simulated_start(const char* name, size_t bytes, int rank, int ranks,
                                      const int* node_of);
// Gives the next message that the rank has posted, or returns 0.
int simulated_take(struct SimulatedRank* rank, struct SimulatedMessage* message);
// The message has been sent or received, which may let the rank post more.
void simulated_finish(const struct SimulatedMessage* message);
// All of its messages must have finished.
void simulated_end(struct SimulatedRank* rank);

#ifdef __cplusplus
}
#endif
