// The grammar that MPI launchers share (long options with one dash, two-word values, programs joined by
// colons) is outside what option libraries parse.
#include "tools/mpiexec/options.hpp"

#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vb::mpiexec {
namespace {

constexpr int max_ranks = 65536;
constexpr std::string_view usage =
    R"(Usage: mpiexec [OPTION...] PROGRAM [ARGUMENT...] [: [OPTION...] PROGRAM [ARGUMENT...]]...

Starts an MPI job on this node. For several nodes, use srun --mpi=pmi2.

For the program that follows:
  -n, -np COUNT         number of ranks (default 1)
  -wdir DIRECTORY       working directory
  -env NAME VALUE       set an environment variable; NAME=VALUE also works

For the whole job:
  -genv NAME VALUE      set an environment variable; NAME=VALUE also works
  -x NAME[=VALUE]       the same; ranks inherit the whole environment in any case
  --bind-to UNIT        share out each core (default) or hwthread among the ranks, or none
  --profile             report the time in each MPI call at MPI_Finalize
  --oversubscribe       accepted, and never needed
  --allow-run-as-root   accepted, and never needed
  -h, --help            print this text
  -V, --version         print the version
)";

class Parser {
 public:
  explicit Parser(std::span<char*> words) : words_(words) {}

  Options parse() {
    do {
      Program& program = options_.programs.emplace_back();
      while (!words_.empty() && words_[0][0] == '-' && read_option(program)) {
        if (!options_.answer.empty()) return options_;
      }
      while (!words_.empty() && words_[0] != std::string_view(":")) program.arguments.push_back(take());
      if (program.arguments.empty()) refuse("no program to run; try mpiexec -n 2 ./program");
      program.arguments.push_back(nullptr);
      options_.size += program.ranks;
      if (options_.size > max_ranks) refuse("a job on one node has at most {} ranks", max_ranks);
    } while (!words_.empty() && take() != nullptr);
    return options_;
  }

 private:
  char* take() {
    char* word = words_[0];
    words_ = words_.subspan(1);
    return word;
  }

  // The current option's next value: the text after its "=", or else the next word.
  std::string value() {
    if (const auto equals = option_.find('='); equals != std::string::npos) {
      std::string attached = option_.substr(equals + 1);
      option_.resize(equals);
      return attached;
    }
    if (words_.empty()) refuse("{} needs a value; see mpiexec --help", option_);
    return take();
  }

  void read_variable(Variables& variables, bool value_follows) {
    const std::string text = value();
    const auto equals = text.find('=');
    if (text.empty() || equals == 0) refuse("{} needs the name of a variable, not \"{}\"", option_, text);
    if (equals != std::string::npos) {
      variables[text.substr(0, equals)] = text.substr(equals + 1);
    } else if (value_follows) {
      variables[text] = value();
    }
  }

  int read_count() {
    const std::string text = value();
    const std::int64_t count = parse_integer(text).value_or(0);
    if (count < 1 || count > max_ranks) {
      refuse("{} needs a number of ranks from 1 to {}, not \"{}\"", option_, max_ranks, text);
    }
    return static_cast<int>(count);
  }

  Binding read_binding() {
    const std::string unit = lower(trim(value()));
    if (unit == "core") return Binding::core;
    if (unit == "hwthread") return Binding::hwthread;
    if (unit == "none") return Binding::none;
    refuse("{} takes core, hwthread or none, not \"{}\"", option_, unit);
  }

  // False at "--", which ends the options.
  bool read_option(Program& program) {
    option_ = take();
    if (option_ == "--") return false;
    const std::string name = option_.substr(0, option_.find('=')).substr(option_.starts_with("--") ? 2 : 1);
    if (name == "n" || name == "np") {
      program.ranks = read_count();
    } else if (name == "wdir") {
      program.directory = value();
    } else if (name == "env") {
      read_variable(program.variables, true);
    } else if (name == "genv" || name == "x") {
      read_variable(options_.variables, name == "genv");
    } else if (name == "bind-to") {
      options_.binding = read_binding();
    } else if (name == "profile") {
      options_.profile = true;
    } else if (name == "h" || name == "help") {
      options_.answer = usage;
    } else if (name == "V" || name == "version") {
      options_.answer = "mpiexec (Verbena) " VERBENA_VERSION "\n";
    } else if (name.starts_with("host") || name == "H" || name == "f" || name == "machinefile") {
      refuse("{} is not supported: mpiexec starts ranks on this node; for several, use srun --mpi=pmi2",
             option_);
    } else if (name != "oversubscribe" && name != "allow-run-as-root") {
      refuse("unknown option {}; see mpiexec --help", option_);
    }
    return true;
  }

  std::span<char*> words_;
  std::string option_;
  Options options_;
};

}  // namespace

Options parse_options(std::span<char*> words) { return Parser(words).parse(); }

}  // namespace vb::mpiexec
