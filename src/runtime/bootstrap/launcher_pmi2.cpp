// srun --mpi=pmi2, through Slurm's libpmi2.
#include <slurm/pmi2.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <deque>
#include <thread>

#include "base/error.hpp"
#include "base/hint.hpp"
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

// Slurm writes the words of several programs into a file for --multi-prog, as they are.
std::string quote(const std::string& word) {
  if (word.find_first_of("'\n") != std::string::npos)
    throw_setup_error(
        "Slurm cannot pass a quote or a line break to several programs; spawn them one at a time");
  return word.empty() || word.find_first_of(" \t\\%#") != std::string::npos ? "'" + word + "'" : word;
}

class Pmi2 final : public Launcher {
 public:
  explicit Pmi2(int descriptor) : descriptor_(descriptor) {
    int given_size = 0;
    int given_rank = 0;
    check(PMI2_Init(&spawned_, &given_size, &given_rank, &app_number), "PMI2_Init");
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
  std::function<bool()> spawn(std::span<const Program> programs, const std::string& port) override {
    const auto pair = [](const std::string& key, const std::string& value) {
      return MPID_Info{.key = const_cast<char*>(key.c_str()), .value = const_cast<char*>(value.c_str())};
    };
    std::deque<std::string> quoted;
    std::vector<std::vector<const char*>> words;
    std::vector<std::vector<MPID_Info>> hints;
    std::vector<const char*> commands;
    std::vector<const char**> arguments;
    std::vector<const MPID_Info*> hint_lists;
    std::vector<int> argument_counts, ranks, hint_counts, errors;
    for (const Program& program : programs) {
      auto& own_words = words.emplace_back();
      auto& own_hints = hints.emplace_back();
      for (const std::string& word : program.words)
        own_words.push_back((programs.size() > 1 ? quoted.emplace_back(quote(word)) : word).c_str());
      for (const auto& [key, value] : program.hints) {
        own_hints.push_back(pair(key, value));
        if (programs.size() > 1)
          warn_of_hint(key, value,
                       "is ignored by Slurm in a spawn of several programs; spawn them one by one");
      }
      commands.push_back(own_words[0]);
      arguments.push_back(own_words.data() + 1);
      argument_counts.push_back(static_cast<int>(own_words.size()) - 1);
      hint_lists.push_back(own_hints.data());
      hint_counts.push_back(static_cast<int>(own_hints.size()));
      ranks.push_back(program.ranks);
      errors.resize(errors.size() + program.ranks);
    }
    const std::string key = parent_key;
    const MPID_Info parent = pair(key, port), *preput = &parent;
    Value job{};
    check(PMI2_Job_Spawn(static_cast<int>(programs.size()), commands.data(), argument_counts.data(),
                         arguments.data(), ranks.data(), hint_counts.data(), hint_lists.data(), 1, &preput,
                         job.data(), PMI2_MAX_VALLEN, errors.data()),
          "PMI2_Job_Spawn");
    return {};
  }
  std::optional<std::string> parent_port() override {
    return spawned_ != 0 ? find(parent_key) : parent_port_here();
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
  int spawned_ = 0;
};

}  // namespace

std::unique_ptr<Launcher> connect_pmi2(int descriptor) { return std::make_unique<Pmi2>(descriptor); }

}  // namespace vb::runtime
