#include "tools/mpiexec/slurm.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <map>
#include <span>
#include <sstream>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "tools/mpiexec/process.hpp"
#include "tools/mpiexec/signal_step.hpp"
#include "tools/mpiexec/srun.hpp"

namespace vb::mpiexec {
namespace {

using Words = std::vector<std::string>;

std::string piece_variable(std::size_t index) { return fmt::format("MPIEXEC_OPTIONS_{}", index); }

// The options hold the values of variables, so they go through the environment, which other users cannot
// read.
void pass_on(const Options& options) {
  constexpr std::size_t piece = 100'000;  // The kernel limits one variable to 128 KiB.
  std::ostringstream stream;
  for (const std::string& word : words_for_node(options)) stream << std::quoted(word);
  const std::string text = stream.str();
  std::size_t index = 0;
  for (; index * piece < text.size(); ++index)
    setenv(piece_variable(index).c_str(), text.substr(index * piece, piece).c_str(), 1);
  unsetenv(piece_variable(index).c_str());
}

// For a step of one task, srun must not read what was meant for each rank. Returns what it has removed.
Variables remove_task_variables() {
  Variables removed;
  for (const char* name :
       {"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE",
        "SLURM_NTASKS_PER_SOCKET", "SLURM_NTASKS_PER_CORE", "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES",
        "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK",
        "SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_EXACT", "SLURM_DISTRIBUTION", "SLURM_HOSTFILE"}) {
    if (const char* value = std::getenv(name)) removed[name] = value;
    unsetenv(name);
  }
  return removed;
}

// srun would apply the binding of the step that we come from to the new one.
void forget_enclosing_step() {
  if (text_in("SLURM_STEP_ID").empty()) return;
  for (const char* name : {"SLURM_CPU_BIND", "SLURM_CPU_BIND_LIST", "SLURM_CPU_BIND_TYPE", "SLURM_PTY_PORT"})
    unsetenv(name);
}

// The options of srun for the proxy, which takes all the resources of the allocation.
Words proxy_options(Options& options) {
  options.variables.merge(remove_task_variables());
  // The proxy has already put the output into lines, and a prompt must not wait for the end of one.
  Words words{"--mpi=none", "--nodes=1", "--ntasks=1", "--whole", "--overlap", "--unbuffered", "--quiet"};
  // A site's default could bind the proxy, and so every rank, to one core. Where Slurm never binds, it warns
  // of the option.
  if (slurm_may_bind_tasks()) words.emplace_back("--cpu-bind=none");
  return words;
}

// Whether the ranks take the nodes in turn, for more than one round.
bool is_cyclic(std::span<const Block> blocks, const Allocation& allocation) {
  const auto length =
      static_cast<std::size_t>(std::ranges::is_sorted_until(blocks, {}, &Block::node) - blocks.begin());
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const int node = blocks[i].node;
    if (blocks[i].ranks != 1 || node != blocks[i % length].node ||
        std::cmp_greater_equal(i / length, allocation.nodes[node].cpus))
      return false;
  }
  return length < blocks.size();
}

// A value of --distribution by which Slurm arrives at these blocks, if there is one. With "arbitrary",
// Slurm's process mapping is unusable, and ranks take much longer to find their neighbours.
std::optional<std::string> distribution(std::span<const Block> blocks, const Allocation& allocation) {
  const int most = blocks.front().ranks;
  const auto unordered = [](Block a, Block b) { return a.node >= b.node || a.ranks < b.ranks; };
  const auto overfull = [&](Block block) { return block.ranks > allocation.nodes[block.node].cpus; };
  if (blocks.size() == 1) return "block";
  if (is_cyclic(blocks, allocation)) return "cyclic";
  if (std::ranges::adjacent_find(blocks, unordered) != blocks.end() || std::ranges::any_of(blocks, overfull))
    return std::nullopt;
  if (blocks.back().ranks >= most - 1) return "block,NoPack";
  if (blocks[blocks.size() - 2].ranks == most) return fmt::format("plane={}", most);
  return std::nullopt;
}

// The path of a file for --nodelist that srun inherits. An argument would be too short for a large job.
std::string node_file(std::span<const Block> blocks, const Allocation& allocation, bool each_rank) {
  const int descriptor = memfd_create("nodes", 0);
  std::string path = fmt::format("/proc/self/fd/{}", descriptor);
  std::ofstream file(path);
  for (const Block& block : blocks) {
    for (int line = 0; line < (each_rank ? block.ranks : 1); ++line)
      file << allocation.nodes[block.node].name << '\n';
  }
  if (!file.flush()) throw_setup_error("cannot write the list of nodes for srun: {}", errno_text(errno));
  return path;
}

// The options for the ranks in one component of the allocation.
Words component_options(const Options& options, const Allocation& allocation, std::span<const Block> blocks,
                        bool counted, bool arbitrary) {
  const int component = allocation.nodes[blocks.front().node].component;
  std::map<int, int> on_node;
  for (const Block& block : blocks) on_node[block.node] += block.ranks;
  int ranks = 0;
  bool within_slots = true, overcommitted = false;
  for (const auto& [index, count] : on_node) {
    const Node& node = allocation.nodes[index];
    ranks += count;
    within_slots = within_slots && count <= node.slots;
    overcommitted = overcommitted || count > node.cpus;
    if (overcommitted && !options.oversubscribe && !options.as_step && text_in("SLURM_OVERCOMMIT").empty()) {
      throw_setup_error(
          "{} would get {} ranks, but the allocation has {} CPUs there; start fewer, or pass --oversubscribe",
          node.name, count, node.cpus);
    }
  }
  if (overcommitted) setenv("VERBENA_OVERSUBSCRIBED", "on", 0);

  Words words{"--mpi=pmi2", "--kill-on-bad-exit"};
  if (options.tolerates_faults()) words = {"--mpi=pmi2", "--kill-on-bad-exit=0", "--no-kill"};
  if (allocation.components > 1) words.push_back(fmt::format("--het-group={}", component));
  if (counted) {
    words.push_back(fmt::format("--ntasks={}", ranks));
    if (options.names_places() || text_in("SLURM_HOSTFILE").empty())
      words.push_back(fmt::format("--nodes={}", on_node.size()));
    for (const char* name : {"SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_GPU"}) {
      unsetenv(name);
      unsetenv(allocation.variable(name, component).c_str());
    }
  }
  if (options.names_places()) {
    const auto listed = arbitrary ? blocks : blocks.first(on_node.size());
    words.push_back("--nodelist=" + node_file(listed, allocation, arbitrary));
    words.push_back("--distribution=" +
                    (arbitrary ? "arbitrary" : distribution(blocks, allocation).value_or("")));
  }
  // Since Slurm 22.05, srun does not take this from the allocation by itself.
  const std::string cpus = text_in(allocation.variable("SLURM_CPUS_PER_TASK", component));
  if (within_slots && !cpus.empty() && !options.binds_beyond_srun() && text_in("SRUN_CPUS_PER_TASK").empty())
    words.push_back("--cpus-per-task=" + cpus);
  if (overcommitted) words.emplace_back("--overcommit");
  // The step of the shell or of the spawning job may hold the whole allocation.
  if (allocation.caller == Caller::terminal_step || options.as_step) words.emplace_back("--overlap");
  if (options.binds_beyond_srun() || options.as_step) {
    // Each task needs to see all the node's processors. Slurm would bind a spawned one to its parent's.
    words.emplace_back("--whole");
    if (slurm_may_bind_tasks()) words.emplace_back("--cpu-bind=none");
  } else if (options.binding) {
    words.push_back(fmt::format("--cpu-bind={}", options.binding == Unit::core       ? "cores"
                                                 : options.binding == Unit::hwthread ? "threads"
                                                                                     : "none"));
  }
  if (options.tags != Tags::none) words.emplace_back("--label");
  return words;
}

std::vector<std::span<const Block>> by_component(std::span<const Block> blocks,
                                                 const Allocation& allocation) {
  const auto component = [&](Block block) { return allocation.nodes[block.node].component; };
  if (!std::ranges::is_sorted(blocks, {}, component))
    throw_setup_error(
        "Slurm numbers the ranks of a heterogeneous job by component; name the hosts in that order: {}",
        allocation.description);
  std::vector<std::span<const Block>> parts;
  for (auto first = blocks.begin(); first != blocks.end();) {
    const auto end = std::ranges::upper_bound(blocks, component(*first), {}, component);
    parts.emplace_back(std::exchange(first, end), end);
  }
  return parts;
}

}  // namespace

std::vector<std::string> prepare_step(Options options, const Allocation& allocation) {
  const bool counted = options.programs.size() > 1 || options.programs[0].ranks != 0 ||
                       !options.programs[0].soft.empty() || options.names_places() ||
                       allocation.components > 1;
  const std::vector<Block> blocks = map_ranks(options, allocation);
  forget_enclosing_step();
  if (options.as_step) {
    remove_task_variables();
    forget_other_launcher();
  }
  Words command{"srun"};
  const auto add_tasks = [&](const Words& words, const char* role) {
    if (command.size() > 1) command.emplace_back(":");
    command.insert(command.end(), words.begin(), words.end());
    // With --disable-status, srun passes Ctrl-C on at once.
    command.insert(
        command.end(),
        {"--export=ALL", "--input=0", "--disable-status",
         "--job-name=" + std::filesystem::path(options.programs[0].arguments[0]).filename().string(),
         std::filesystem::read_symlink("/proc/self/exe"), role});
  };
  if (allocation.nodes.size() == 1) {
    add_tasks(proxy_options(options), proxy_option);
  } else {
    const auto parts = by_component(blocks, allocation);
    // The ranks of all components must agree on whether Slurm's process mapping can be trusted.
    const bool arbitrary =
        std::ranges::any_of(parts, [&](auto part) { return !distribution(part, allocation); });
    for (const auto part : parts)
      add_tasks(component_options(options, allocation, part, counted, arbitrary), task_option);
  }
  pass_on(options);
  return command;
}

std::vector<std::string> prepare_signal_step() {
  remove_task_variables();
  forget_enclosing_step();
  // These would change the task's reports, or send them elsewhere.
  for (const char* name :
       {"SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SRUN_INPUT", "SRUN_OUTPUT"})
    unsetenv(name);
  return {"srun",
          "--mpi=none",
          "--nodes=1",
          "--ntasks=1",
          "--overlap",
          "--unbuffered",
          "--export=ALL",
          "--job-name=mpiexec-signals",
          std::filesystem::read_symlink("/proc/self/exe"),
          signal_step_option};
}

Options inherited_options() {
  std::stringstream stream;
  for (std::size_t index = 0; const char* piece = std::getenv(piece_variable(index).c_str()); ++index) {
    stream << piece;
    unsetenv(piece_variable(index).c_str());
  }
  Words words;
  for (std::string word; stream >> std::quoted(word);) words.push_back(word);
  return parse_options(words);
}

void become_rank(const Options& options) {
  const int rank = number_in("SLURM_PROCID"), size = number_in("SLURM_NTASKS");
  const int local_rank = number_in("SLURM_LOCALID"), local_size = tasks_on_this_node();
  const int index = options.appnum_of(rank);
  const Program& program = options.programs[index];
  setenv("PMI_APPNUM", std::to_string(index).c_str(), 1);
  set_job_variables(options);
  set_rank_variables(rank, size, local_rank, local_size);
  check_node(program);
  std::optional<Placement> placement;
  if (options.binds_beyond_srun() || options.reports_bindings) placement.emplace(local_size, options);
  const Placement::Cpus share =
      options.binds_beyond_srun() ? placement->share_of(local_rank) : Placement::Cpus{};
  if (!options.output_folder.empty()) {
    const std::array files = open_output_files(options.output_folder, rank, size);
    dup2(files[0].get(), STDOUT_FILENO);
    dup2(files[1].get(), STDERR_FILENO);
  }
  if (placement) placement->bind(rank, share);
  throw cannot_run(program, execute(program));
}

}  // namespace vb::mpiexec
