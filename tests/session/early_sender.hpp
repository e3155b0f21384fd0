// A sender that ends in good order before its messages are read. They are more than VERBENA_UNEXPECTED_LIMIT
// lets wait, so the receiver then tells a process that has gone to hold back.
#pragma once

#include <unistd.h>

#include <csignal>
#include <vector>

#include "support/mpi_test.hpp"

inline constexpr int early_messages = 12, early_ints = 200;

inline void send_and_go(MPI_Comm comm, int receiver) {
  const int process = getpid();
  OK(MPI_Sendrecv(&process, 1, MPI_INT, receiver, 0, nullptr, 0, MPI_INT, receiver, 0, comm,
                  MPI_STATUS_IGNORE));
  for (int tag = 1; tag <= early_messages; ++tag)
    OK(MPI_Send(std::vector(early_ints, tag).data(), early_ints, MPI_INT, receiver, tag, comm));
}

inline void receive_after_senders_end(MPI_Comm comm, int sender) {
  int process = 0;
  OK(MPI_Recv(&process, 1, MPI_INT, sender, 0, comm, MPI_STATUS_IGNORE));
  OK(MPI_Send(nullptr, 0, MPI_INT, sender, 0, comm));
  // A sender that happens to lack credits waits for the receives, as the standard lets it.
  for (int naps = 0; naps < 20'000 && kill(process, 0) == 0; ++naps) usleep(1000);
  for (int tag = early_messages; tag >= 1; --tag) {
    std::vector<int> data(early_ints);
    OK(MPI_Recv(data.data(), early_ints, MPI_INT, sender, tag, comm, MPI_STATUS_IGNORE));
    EXPECT_EQ(data, std::vector(early_ints, tag));
  }
}
