// Whether the kernel lets the ranks of a test use cross-memory attach.
#pragma once

#include <sys/uio.h>

#include "support/mpi_test.hpp"

// Collective. It asks the kernel, since asking the library would let a silent fallback pass.
inline bool kernel_copies() {
  const char* setting = std::getenv("VERBENA_SHM_SINGLE_COPY");
  if (setting != nullptr && std::string_view(setting) == "off") return false;
  int word = 0;
  std::array<std::intptr_t, 2> first{getpid(), reinterpret_cast<std::intptr_t>(&word)};
  MPI_Bcast(first.data(), sizeof first, MPI_BYTE, 0, MPI_COMM_WORLD);
  const iovec here{&word, sizeof word}, there{reinterpret_cast<void*>(first[1]), sizeof word};
  int allowed = process_vm_readv(static_cast<pid_t>(first[0]), &here, 1, &there, 1, 0) == sizeof word ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &allowed, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  return allowed != 0;
}
