#include "tools/mpiexec/slurm.hpp"

#include <cerrno>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "tools/mpiexec/process.hpp"

namespace vb::mpiexec {
namespace {

std::optional<std::int64_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return parse_integer(text != nullptr ? text : "");
}

}  // namespace

bool has_several_nodes() {
  constexpr std::int64_t first_special_step = 0xfffffff0;  // Such as salloc's shell.
  return number_in("SLURM_JOB_NUM_NODES") > 1 &&
         number_in("SLURM_STEP_ID").value_or(first_special_step) >= first_special_step;
}

void hand_over(const Options& options, std::span<char*> words) {
  std::vector<std::string> command{"srun", "--mpi=pmi2", "--kill-on-bad-exit", "--export=ALL", "--input=0"};
  if (options.counted || options.programs.size() > 1)
    command.push_back(fmt::format("--ntasks={}", options.size));
  if (options.per_node != 0) command.push_back(fmt::format("--ntasks-per-node={}", options.per_node));
  if (options.oversubscribe) command.emplace_back("--overcommit");
  if (options.binding) {
    constexpr std::array units{"cores", "threads", "none"};
    command.push_back(fmt::format("--cpu-bind={}", units[static_cast<std::size_t>(*options.binding)]));
  }
  if (!options.hosts.empty()) command.push_back("--nodelist=" + join(options.hosts, ","));
  if (const auto seconds = number_in("MPIEXEC_TIMEOUT"); seconds > 0)
    command.push_back(fmt::format("--time=0:{}", *seconds));
  command.insert(command.end(), {std::filesystem::read_symlink("/proc/self/exe"), task_option});
  // Each word gets a mark, since srun would take a lone colon for its own.
  for (const char* word : words) command.push_back(fmt::format("+{}", word));
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  refuse("cannot run srun: {}; it starts the ranks in an allocation of several nodes, so put it in PATH",
         errno_text(errno));
}

void become_task(std::span<char*> words) {
  for (char*& word : words) word += *word == '+' ? 1 : 0;
  const Options options = parse_options(words);
  std::size_t index = 0;
  for (auto rank = number_in("SLURM_PROCID").value_or(0);
       index + 1 < options.programs.size() && (rank -= options.programs[index].ranks) >= 0;)
    ++index;
  setenv("PMI_APPNUM", std::to_string(index).c_str(), 1);
  set_job_variables(options);
  throw cannot_run(options.programs[index], execute(options.programs[index]));
}

}  // namespace vb::mpiexec
