// srun --mpi=pmi2, through Slurm's libpmi2.
#include <slurm/pmi2.h>

#include <array>
#include <cstdlib>

#include "base/error.hpp"
#include "runtime/launcher.hpp"

namespace vb::runtime {
namespace {

void check(int result, const char* call) {
  if (result != PMI2_SUCCESS)
    refuse("{} failed with code {}; see srun's output and slurmd's log", call, result);
}

class Pmi2 final : public Launcher {
 public:
  Pmi2() {
    int spawned = 0;
    int given_size = 0;
    int given_rank = 0;
    check(PMI2_Init(&spawned, &given_size, &given_rank, &app_number), "PMI2_Init");
    rank = static_cast<std::uint32_t>(given_rank);
    size = static_cast<std::uint32_t>(given_size);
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
  void finalize() override { check(PMI2_Finalize(), "PMI2_Finalize"); }
  // With a flag of 0 only the caller would end.
  void abort(int status) override { PMI2_Abort(status != 0 ? status : 1, "a rank aborted the job"); }

 private:
  using Value = std::array<char, PMI2_MAX_VALLEN + 1>;
};

}  // namespace

std::unique_ptr<Launcher> connect_pmi2() { return std::make_unique<Pmi2>(); }

}  // namespace vb::runtime
