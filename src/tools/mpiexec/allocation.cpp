#include "tools/mpiexec/allocation.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "base/error.hpp"
#include "base/parent.hpp"
#include "base/text.hpp"
#include "tools/mpiexec/hosts.hpp"
#include "tools/mpiexec/process.hpp"

namespace vb::mpiexec {
namespace {

// A numeric address has no short form.
std::string first_label(const std::string& name) {
  const bool is_numeric = name.find_first_not_of("0123456789.") == std::string::npos;
  return is_numeric ? name : lower(name.substr(0, name.find('.')));
}

// One number for each node, from Slurm's notation, in which 4(x2),3 means 4,4,3.
std::vector<int> counts_in(const std::string& variable, std::size_t nodes) {
  std::vector<int> counts;
  bool valid = true;
  for (const std::string& item : split(text_in(variable))) {
    const std::size_t times = item.find("(x");
    const std::int64_t count = parse_integer(item.substr(0, times)).value_or(-1);
    const std::int64_t repeats =
        times == std::string::npos
            ? 1
            : parse_integer(item.substr(times + 2, item.size() - times - 3)).value_or(-1);
    valid = valid && count >= 0 && count <= max_ranks && repeats > 0 && counts.size() + repeats <= nodes;
    if (valid) counts.insert(counts.end(), repeats, static_cast<int>(count));
  }
  if (!valid || counts.size() != nodes) {
    throw_setup_error(
        "{} is \"{}\", which does not describe {} nodes; leave it as Slurm set it, or unset SLURM_JOB_ID",
        variable, text_in(variable), nodes);
  }
  return counts;
}

Caller find_caller() {
  const std::optional<std::int64_t> step = parse_integer(text_in("SLURM_STEP_ID"));
  if (!step) return text_in("SLURMD_NODENAME").empty() ? Caller::shell : Caller::batch_script;
  // A job that was submitted from a step inherits that step's variables, so look at the process title of
  // slurmstepd.
  const pid_t task = number_in("SLURM_TASK_PID");
  std::string title;
  std::getline(std::ifstream(fmt::format("/proc/{}/cmdline", parent_of(task))), title);
  if (title.starts_with("slurmstepd") && title.find(".batch]") != std::string::npos)
    return Caller::batch_script;
  if (constexpr std::int64_t first_special_step = 0xfffffff0; *step >= first_special_step)
    return Caller::shell;
  const bool has_all_nodes = text_in("SLURM_STEP_NODELIST") == text_in("SLURM_JOB_NODELIST");
  const bool has_terminal = !text_in("SLURM_PTY_PORT").empty() && text_in("SLURM_PROCID") == "0";
  return has_all_nodes && has_terminal ? Caller::terminal_step : Caller::task;
}

}  // namespace

std::string text_in(const std::string& variable) {
  const char* text = std::getenv(variable.c_str());
  return text != nullptr ? text : "";
}

std::string own_name() {
  utsname here{};
  uname(&here);
  return here.nodename;
}

int number_in(const std::string& variable) {
  return static_cast<int>(parse_integer(text_in(variable)).value_or(0));
}

int tasks_on_this_node() {
  return counts_in("SLURM_STEP_TASKS_PER_NODE", number_in("SLURM_STEP_NUM_NODES"))
      .at(number_in("SLURM_NODEID"));
}

Allocation Allocation::this_node() {
  Allocation allocation;
  allocation.add({own_name()});
  allocation.description = fmt::format("this job stays on {}, the node that has started it", own_name());
  return allocation;
}

Node& Allocation::node_named(const std::string& host) {
  if (host.starts_with('-')) throw_setup_error("\"{}\" is no name of a host; check the list of hosts", host);
  static const Allocation here = this_node();
  const std::string name = here.find(host) ? own_name() : host;
  const auto known = by_name_.find(lower(name));
  if (known != by_name_.end() && lower(nodes[known->second].name) == known->first)
    return nodes[known->second];
  add({name});
  return nodes.back();
}

Allocation Allocation::of(const std::vector<Host>& hosts) {
  Allocation allocation;
  allocation.uses_agent = true;
  for (const Host& host : hosts) allocation.node_named(host.name);
  allocation.description = "name more nodes with -host or -hostfile";
  return allocation;
}

// Each has a line for every slot.
std::optional<Allocation> Allocation::from_node_file() {
  const char* const variable = text_in("PBS_NODEFILE").empty() ? "LSB_DJOB_HOSTFILE" : "PBS_NODEFILE";
  const std::string path = text_in(variable);
  if (path.empty() || !text_in("PMI_RANK").empty() || !text_in("PMIX_RANK").empty()) return std::nullopt;
  std::ifstream file(path);
  if (!file)
    throw_setup_error("cannot read \"{}\": {}; check {}, or unset it", path, errno_text(errno), variable);
  std::string text;
  std::getline(file, text, '\0');
  Allocation allocation;
  allocation.uses_agent = true;
  for (const Host& host : parse_hosts(text, path)) {
    Node& node = allocation.node_named(host.name);
    node.tasks = node.cpus = node.slots += std::max(host.slots, 1);
  }
  allocation.description = fmt::format("the allocation's nodes are those in {}", variable);
  return allocation;
}

std::optional<Allocation> Allocation::from_slurm(bool for_spawned_step) {
  if (text_in("SLURM_JOB_ID").empty()) return std::nullopt;
  Allocation allocation;
  allocation.caller = for_spawned_step ? Caller::task : find_caller();
  if (allocation.caller == Caller::task && !for_spawned_step) return std::nullopt;
  allocation.components = static_cast<int>(
      std::clamp<std::int64_t>(parse_integer(text_in("SLURM_HET_SIZE")).value_or(1), 1, max_ranks));
  // A login to a node of the job may have the job's number and nothing else.
  if (text_in(allocation.variable("SLURM_JOB_NODELIST", 0)).empty()) return std::nullopt;
  for (int component = 0; component < allocation.components; ++component) allocation.add_component(component);
  if (for_spawned_step) allocation.subtract_own_step();
  return allocation;
}

void Allocation::subtract_own_step() {
  const std::vector<Host> hosts = parse_hosts(text_in("SLURM_STEP_NODELIST"), "SLURM_STEP_NODELIST");
  const std::vector<int> tasks = counts_in("SLURM_STEP_TASKS_PER_NODE", hosts.size());
  const int cpus_each = std::max(number_in("SLURM_CPUS_PER_TASK"), 1);
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    if (const auto node = find(hosts[i].name))
      nodes[*node].slots = std::max(nodes[*node].slots - tasks[i] * cpus_each, 0);
  }
}

void Allocation::add_component(int component) {
  const auto named = [&](const char* name) { return variable(name, component); };
  const std::string list = text_in(named("SLURM_JOB_NODELIST"));
  const std::vector<Host> hosts = parse_hosts(list, named("SLURM_JOB_NODELIST"));
  const std::vector<int> cpus = counts_in(named("SLURM_JOB_CPUS_PER_NODE"), hosts.size());
  // In a task, this variable describes the step.
  const std::vector<int> slots =
      caller == Caller::task ? cpus : counts_in(named("SLURM_TASKS_PER_NODE"), hosts.size());
  // If the job asked only for nodes, srun starts one task on each.
  const bool has_tasks =
      !text_in(named("SLURM_NTASKS")).empty() || !text_in(named("SLURM_NTASKS_PER_NODE")).empty();
  for (std::size_t i = 0; i < hosts.size(); ++i)
    add({hosts[i].name, component, has_tasks ? slots[i] : 1, slots[i], std::max(slots[i], cpus[i])});
  description += (component == 0 ? "the allocation is " : ",") + list;
}

void Allocation::add(Node node) {
  const int index = static_cast<int>(nodes.size());
  by_name_[lower(node.name)] = index;
  by_name_.try_emplace(first_label(node.name), index);
  if (node.name == text_in("SLURMD_NODENAME") || first_label(node.name) == first_label(own_name())) {
    for (const std::string& alias : {first_label(own_name()), {"localhost"}, {"127.0.0.1"}})
      by_name_.try_emplace(alias, index);
  }
  nodes.push_back(std::move(node));
}

std::optional<int> Allocation::find(const std::string& host) const {
  for (const std::string& name : {lower(host), first_label(host)}) {
    if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  }
  return std::nullopt;
}

std::string Allocation::variable(const std::string& name, int component) const {
  return components == 1 ? name : fmt::format("{}_HET_GROUP_{}", name, component);
}

}  // namespace vb::mpiexec
