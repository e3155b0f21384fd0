// verbena-info: what this build of the library offers, and what it finds on this node.
#include <sys/utsname.h>

#include <cstdio>
#include <string_view>

#include "base/counter.hpp"
#include "base/error.hpp"
#include "base/host.hpp"
#include "base/setting.hpp"
#include "mpit/catalog.hpp"
#include "netmod/verbs/report.hpp"
#include "runtime/bootstrap/directory.hpp"
#include "tools/info_health.hpp"

namespace vb {
namespace {

constexpr const char* usage = R"(Usage: verbena-info [--markdown | --ports | --version | --help]

Prints the version, the RDMA devices, the launchers and limits of this node, what is wrong with it, each setting
with its value in this environment, and the counters.
--markdown prints the settings, with their defaults, and the counters as a page of the manual.
--ports prints this task's rank, its host and the RDMA ports as lines of tab-separated fields, for verbena-bench --check.
)";

void print_report() {
  Setting::load_all();
  for (const std::string& message : Setting::unknown_variables()) warn("{}", message);
  fmt::print("Verbena {}\n\nRDMA devices\n", VERBENA_VERSION);
  for (const std::string& line : netmod::verbs::describe_devices()) fmt::print("  {}\n", line);
  print_health();
  fmt::print("\nSettings\n");
  for (const Setting* setting : Setting::all()) {
    fmt::print("  {}={}\n      {}\n      Accepts {}.\n", setting->variable(), setting->value_text(),
               setting->help, setting->accepted_text());
  }
  fmt::print("\nCounters\n");
  for (const Counter* counter : Counter::all()) fmt::print("  {}\n      {}\n", counter->name, counter->help);
}

// Each line names its task, since a launcher merges the output of all.
void print_ports() {
  Setting::load_all();
  int rank = 0;
  for (const char* variable : {"SLURM_PROCID", "PMI_ID", "PMIX_RANK", "PMI_RANK"})
    rank = runtime::launcher_number(variable).value_or(rank);
  const std::string task = fmt::format("{}\t{}", rank, host_name());
  utsname system{};
  uname(&system);
  fmt::print("verbena-host\t{}\t{}\t{}\n", task, system.release, VERBENA_VERSION);
  for (const std::string& line : netmod::verbs::tabulate_ports())
    fmt::print("verbena-port\t{}\t{}\n", task, line);
}

std::string cell(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '|' || c == '<' || c == '*') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

void print_markdown() {
  fmt::print(
      "# Settings and counters\n\n`verbena-info --markdown` writes this page.\n\n## Settings\n\n"
      "Each is an environment variable. Letter case and spaces around a value do not matter, and a blank "
      "value\n"
      "means the default. In a number, K, M and G multiply by powers of 1024. For `on` and `off`,\n"
      "`1` and `0`, `true` and `false`, `yes` and `no`, and `enable` and `disable` do as well.\n\n"
      "| Variable | Default | Accepts | Meaning |\n|---|---|---|---|\n");
  for (const Setting* setting : Setting::all()) {
    fmt::print("| `{}` | {} | {} | {} |\n", setting->variable(), cell(setting->value_text()),
               cell(setting->accepted_text()), cell(setting->help));
  }
  fmt::print("\n## Counters\n\n| Name | MPI_T class | Meaning |\n|---|---|---|\n");
  for (const mpit::Performance& variable : mpit::catalog().performances) {
    const char* kind = variable.variable_class == MPI_T_PVAR_CLASS_COUNTER     ? "counter"
                       : variable.variable_class == MPI_T_PVAR_CLASS_AGGREGATE ? "aggregate"
                       : variable.fixed()                                      ? "level"
                                                                               : "high watermark";
    fmt::print("| `{}` | {} | {} |\n", variable.name, kind, cell(variable.help));
  }
  fmt::print("\n## Events\n\n| Name | Meaning |\n|---|---|\n");
  for (const mpit::Event& event : mpit::catalog().events)
    fmt::print("| `{}` | {} |\n", event.name, cell(event.help));
}

void run(std::string_view option) {
  if (option.empty()) {
    print_report();
  } else if (option == "--markdown") {
    print_markdown();
  } else if (option == "--ports") {
    print_ports();
  } else if (option == "--version") {
    fmt::print("Verbena {}\n", VERBENA_VERSION);
  } else if (option == "--help" || option == "-h") {
    std::fputs(usage, stdout);
  } else {
    throw_setup_error("unknown option {}; see verbena-info --help", option);
  }
}

}  // namespace
}  // namespace vb

int main(int argc, char** argv) {
  try {
    if (argc > 2) vb::throw_setup_error("verbena-info takes one option at most; see verbena-info --help");
    vb::run(argc == 2 ? argv[1] : "");
    return 0;
  } catch (const std::exception& error) {
    vb::print_line(error.what());
    return 1;
  }
}
