// srun --mpi=pmi2, through Slurm's libpmi2.
#include <slurm/pmi2.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <thread>

#include "base/error.hpp"
#include "runtime/bootstrap/death_watch.hpp"
#include "runtime/bootstrap/launcher.hpp"

namespace vb::runtime {
namespace {

void check(int result, const char* call) {
  if (result != PMI2_SUCCESS)
    throw_setup_error("{} failed with code {}; see srun's output and slurmd's log", call, result);
}

// What PMI2_Abort sends before it runs the application's exit handlers. Slurm answers with SIGKILL to the
// step.
std::string abort_request() {
  const std::string_view fields = "cmd=abort;isworld=TRUE;msg=a rank has failed;";
  return fmt::format("{:<6}{}", fields.size(), fields);
}

class Pmi2 final : public Launcher {
 public:
  explicit Pmi2(int descriptor) : descriptor_(descriptor) {
    int spawned = 0;
    int given_size = 0;
    int given_rank = 0;
    check(PMI2_Init(&spawned, &given_size, &given_rank, &app_number), "PMI2_Init");
    rank = static_cast<std::uint32_t>(given_rank);
    size = static_cast<std::uint32_t>(given_size);
    app_number = launcher_number("PMI_APPNUM").value_or(0);  // Slurm has none; Verbena's mpiexec sets this.
    if (size > 1) start_death_watch(rank, descriptor, abort_request());
  }

  void put(const std::string& key, const std::string& value) override {
    check(PMI2_KVS_Put(key.c_str(), value.c_str()), "PMI2_KVS_Put");
  }
  void fence() override { check(PMI2_KVS_Fence(), "PMI2_KVS_Fence"); }
  std::string get(const std::string& key) override {
    Value value{};
    int length = 0;
    check(PMI2_KVS_Get(nullptr, PMI2_ID_NULL, key.c_str(), value.data(), PMI2_MAX_VALLEN, &length),
          "PMI2_KVS_Get");
    return value.data();
  }
  std::optional<std::string> process_mapping() override {
    // With this distribution Slurm claims a node for each rank.
    const char* distribution = std::getenv("SLURM_DISTRIBUTION");
    if (distribution != nullptr && std::string_view(distribution).starts_with("arbitrary"))
      return std::nullopt;
    Value value{};
    int found = 0;
    check(PMI2_Info_GetJobAttr("PMI_process_mapping", value.data(), PMI2_MAX_VALLEN, &found),
          "PMI2_Info_GetJobAttr");
    return found != 0 ? std::optional<std::string>(value.data()) : std::nullopt;
  }
  // The step that PMI2_Job_Spawn starts waits for the CPUs of this one, and its failure is not reported.
  HasEnded spawn(std::span<const Program> programs, const std::string& port) override {
    return spawn_here(programs, port, /*as_step=*/true);
  }
  void set_in_use(bool in_use) override { arm_death_watch(in_use); }
  void finalize() override {
    arm_death_watch(false);
    check(PMI2_Finalize(), "PMI2_Finalize");
  }
  void abort(int /*status*/) override {
    arm_death_watch(false);
    const std::string request = abort_request();
    if (size == 1) return;
    std::this_thread::sleep_for(slurm_output_delay);
    send(descriptor_, request.data(), request.size(), MSG_NOSIGNAL);
  }

 private:
  using Value = std::array<char, PMI2_MAX_VALLEN + 1>;

  int descriptor_;
};

}  // namespace

std::unique_ptr<Launcher> connect_pmi2(int descriptor) { return std::make_unique<Pmi2>(descriptor); }

}  // namespace vb::runtime
