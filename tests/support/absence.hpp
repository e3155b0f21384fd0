// A rank that stays outside MPI until another rank calls it back, so that no test needs a clock.
#pragma once

#include <csignal>
#include <fstream>

#include "support/mpi_test.hpp"

class Absence {
 public:
  enum class Kind : std::uint8_t {
    computing,  // The process's other threads run.
    stopped,    // None does.
  };
  // Collective.
  Absence(int rank, Kind kind) : kind_(kind) {
    sigemptyset(&call_);
    sigaddset(&call_, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &call_, nullptr);
    MPI_Bcast(&process_, 1, MPI_INT, rank, MPI_COMM_WORLD);
  }

  // For the absent rank.
  void leave() const { kind_ == Kind::stopped ? raise(SIGSTOP) : sigwaitinfo(&call_, nullptr); }
  // These two are for one other rank.
  void await_start() const {
    for (std::string state; kind_ == Kind::stopped && state != "T"; usleep(100))
      std::ifstream("/proc/" + std::to_string(process_) + "/stat") >> state >> state >> state;
  }
  void end() const { kill(process_, kind_ == Kind::stopped ? SIGCONT : SIGUSR1); }

 private:
  Kind kind_;
  sigset_t call_{};
  int process_ = getpid();
};
