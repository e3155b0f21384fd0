#include "runtime/launcher.hpp"

#include <fcntl.h>

#include <climits>
#include <cstdlib>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vb::runtime {
namespace {

// A process that was started by itself is a job of one rank.
class Singleton final : public Launcher {
 public:
  void put(const std::string& key, const std::string& value) override { store_[key] = value; }
  void fence() override {}
  std::string get(const std::string& key) override { return store_.at(key); }
  std::optional<std::string> process_mapping() override { return std::nullopt; }
  void finalize() override {}
  void abort(int /*status*/) override {}

 private:
  std::map<std::string, std::string> store_;
};

}  // namespace

std::optional<int> launcher_number(const char* variable) {
  const char* text = std::getenv(variable);
  const auto number = parse_integer(text != nullptr ? text : "");
  if (!number || *number < 0 || *number > INT_MAX) return std::nullopt;
  return static_cast<int>(*number);
}

std::unique_ptr<Launcher> Launcher::connect() {
  if (const auto descriptor = launcher_number("PMI_FD")) {
    // A program that a rank starts is not that rank, and must not speak for it.
    if (fcntl(*descriptor, F_SETFD, FD_CLOEXEC) != 0) {
      refuse(
          "PMI_FD is {}, which is not open; to start this program from a rank of another job, unset PMI_FD",
          *descriptor);
    }
    return std::getenv("PMI_JOBID") != nullptr ? connect_pmi2() : connect_pmi1(*descriptor);
  }
  if (std::getenv("PMIX_RANK") != nullptr) {
    refuse(
        "this job was started through PMIx, which Verbena does not speak; use srun --mpi=pmi2 or Verbena's "
        "mpiexec");
  }
  if (const int tasks = launcher_number("SLURM_STEP_NUM_TASKS").value_or(1); tasks > 1) {
    refuse("srun started {} tasks that cannot find each other; run srun with --mpi=pmi2", tasks);
  }
  return std::make_unique<Singleton>();
}

}  // namespace vb::runtime
