// Each collective checked against a plain model of what it must deliver.
#pragma once

#include <functional>
#include <vector>

#include "support/mpi_test.hpp"

enum class Form { blocking, nonblocking, persistent };

struct Case {
  MPI_Comm comm = MPI_COMM_WORLD;
  int count = 1;  // Items in a block; the varying forms have 0, 1 or 2 times as many.
  Form form = Form::blocking;
  bool large = false;     // The _c procedure.
  bool in_place = false;  // Not on an intercommunicator.
  bool gaps = false;      // Data has gaps: in a reduction on all ranks, otherwise on some.
  bool ordered = false;   // Reduce with an operation that is not commutative.
  int root = 0;           // Taken modulo the ranks.
};

struct Collective {
  std::string name;
  void (*check)(const Case&);
  bool between_groups = true;
};
const std::vector<Collective>& collectives();
// For a communicator with a topology, whose neighbours are given. `arrives[i]` is which of its blocks source
// i sends to this rank's block i.
void check_neighbour_collectives(const Case& test, const std::vector<int>& sources,
                                 const std::vector<int>& arrives, int outdegree);

// Changes a setting on this rank for a scope.
class Override {
 public:
  Override(std::string_view name, std::string_view value);
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override();

 private:
  std::string name_, old_;
};

// What VERBENA_LOG=algorithm prints during the calls.
inline std::string log_of(const std::function<void()>& calls) {
  const Override logging("log", "algorithm");
  testing::internal::CaptureStderr();
  calls();
  return testing::internal::GetCapturedStderr();
}

inline testing::AssertionResult says(const std::string& log, const std::string& text) {
  if (log.find(text) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no \"" << text << "\" in:\n" << log;
}

// A communicator for a scope.
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { MPI_Comm_free(&comm); }
  MPI_Comm comm = MPI_COMM_NULL;
};

// A duplicate of the world that gets its shared memory at once.
struct Shared : Owned {
  Shared() {
    const Override at_once("coll_shared_after", "0");
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Barrier(comm);
  }
};
