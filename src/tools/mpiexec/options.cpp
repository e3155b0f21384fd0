// The grammar that MPI launchers share (long options with one dash, two-word values, programs joined by
// colons) is outside what option libraries parse.
#include "tools/mpiexec/options.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vb::mpiexec {
namespace {

constexpr int max_ranks = 1 << 20;
constexpr std::string_view usage =
    R"(Usage: mpiexec [OPTION...] PROGRAM [ARGUMENT...] [: [OPTION...] PROGRAM [ARGUMENT...]]...

Starts an MPI job on this node or, in a Slurm allocation of several nodes, through srun.

For the program that follows:
  -n, -np COUNT         number of ranks (default 1, or what the allocation says)
  -soft LIST            counts that will do, such as 1,2:16:2; the largest up to COUNT is taken
  -wdir DIRECTORY       working directory
  -path DIRECTORIES     where to look for the program first
  -env NAME VALUE       set an environment variable; NAME=VALUE also works
  -arch NAME            refuse to run on another architecture

For the whole job:
  -configfile FILE      read the programs from a file, one to a line; also -file
  -host NAME,...        the nodes to use
  -ppn COUNT            ranks on each node
  -genv NAME VALUE      set an environment variable; NAME=VALUE also works
  -x NAME[=VALUE]       the same; ranks inherit the whole environment in any case
  -initial-errhandler NAME     mpi_errors_are_fatal, mpi_errors_abort or mpi_errors_return
  -memory-alloc-kinds LIST     the kinds of memory to ask for
  --bind-to UNIT        share out each core (default) or hwthread among the ranks, or none
  --profile             report the time in each MPI call at MPI_Finalize
  --oversubscribe       allow more ranks than Slurm has allocated; on one node never needed
  --allow-run-as-root   accepted, and never needed
  -h, --help            print this text
  -V, --version         print the version
)";

// The largest count up to `most` in a list of numbers and FIRST:LAST[:STEP] ranges; 0 if there is none.
int largest_allowed(const std::string& list, std::int64_t most) {
  std::int64_t best = 0;
  for (const std::string& range : split(list)) {
    std::vector<std::int64_t> numbers;
    for (const std::string& part : split(range, ':'))
      numbers.push_back(parse_integer(part).value_or(INT64_MAX));
    const bool huge =
        std::ranges::any_of(numbers, [](std::int64_t n) { return n > INT32_MAX || n < INT32_MIN; });
    if (numbers.empty() || numbers.size() > 3 || huge || (numbers.size() == 3 && numbers[2] == 0))
      refuse("-soft needs counts or ranges such as 1,2:16:2, not \"{}\"", range);
    const std::int64_t first = numbers[0], last = numbers[numbers.size() > 1 ? 1 : 0];
    const std::int64_t step = numbers.size() == 3 ? std::abs(numbers[2]) : 1;
    std::int64_t count = std::min(most, std::max(first, last));
    count -= ((count - first) % step + step) % step;
    if (count >= std::min(first, last)) best = std::max(best, count);
  }
  return static_cast<int>(best);
}

// The file as a command line. Double quotes keep spaces, # starts a comment, and a last \ joins two lines.
std::vector<std::string> read_words(const std::string& path) {
  std::ifstream file(path);
  std::vector<std::string> words;
  bool joined = true;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
    const std::string_view text = trim(line);
    if (text.empty() || text.starts_with('#')) continue;
    if (!std::exchange(joined, text.ends_with('\\'))) words.emplace_back(":");
    std::istringstream stream(std::string(text.substr(0, text.size() - (joined ? 1 : 0))));
    for (std::string word; (stream >> std::ws).good() && stream.peek() != '#'; words.push_back(word)) {
      if (!(stream >> std::quoted(word))) refuse("a quote is not closed in {}: {}", path, text);
    }
  }
  if (!file.eof()) refuse("cannot read \"{}\": {}; check -configfile", path, errno_text(errno));
  if (std::ranges::any_of(words,
                          [](const std::string& word) { return word.find('\0') != std::string::npos; }))
    refuse("{} is not plain text; save it as UTF-8", path);
  return words;
}

class Parser {
 public:
  explicit Parser(std::span<char*> words) : words_(words.begin(), words.end()) {}

  Options parse() {
    do {
      Program& program = options_.programs.emplace_back();
      while (!words_.empty() && words_[0].starts_with('-') && read_option(program)) {
        if (!options_.answer.empty()) return options_;
      }
      while (!words_.empty() && (literal_-- > 0 || words_[0] != ":")) program.arguments.push_back(take());
      if (program.arguments.empty()) refuse("no program to run; try mpiexec -n 2 ./program");
      if (const std::string soft = std::exchange(soft_, ""); !soft.empty()) {
        const int most = program.ranks != 0 ? program.ranks : max_ranks;
        program.ranks = largest_allowed(soft, most);
        if (program.ranks == 0) refuse("-soft {} allows no count from 1 to {}", soft, most);
      }
      options_.counted |= program.ranks != 0;
      if (program.ranks == 0) program.ranks = std::max(options_.per_node, 1);
      options_.size += program.ranks;
      if (options_.size > max_ranks) refuse("a job has at most {} ranks", max_ranks);
    } while (!words_.empty() && take() == ":");
    return options_;
  }

 private:
  std::string take() {
    std::string word = std::move(words_.front());
    words_.pop_front();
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

  void read_architecture() {
    utsname host{};
    uname(&host);
    if (const std::string name = value(); lower(trim(name)) != host.machine)
      refuse("{} is \"{}\", but this node is {}; leave it out", option_, name, host.machine);
  }

  void read_file() {
    if (std::exchange(read_a_file_, true)) refuse("{} may be given once, and not inside the file", option_);
    const std::vector<std::string> words = read_words(value());
    words_.insert(words_.end(), words.begin(), words.end());
  }

  // False at "--", which ends the options.
  bool read_option(Program& program) {
    option_ = take();
    if (option_ == "--") return false;
    const std::string name = option_.substr(0, option_.find('=')).substr(option_.starts_with("--") ? 2 : 1);
    const auto is = [&](auto... names) { return ((name == names) || ...); };
    if (is("n", "np")) {
      program.ranks = read_count();
    } else if (is("soft")) {
      soft_ = value();
    } else if (is("wdir")) {
      program.directory = value();
    } else if (is("path")) {
      program.path = split(value(), ':');
    } else if (is("env")) {
      read_variable(program.variables, true);
    } else if (is("arch")) {
      read_architecture();
    } else if (is("configfile", "file")) {
      read_file();
    } else if (is("host", "hosts", "H")) {
      for (const std::string& host : split(value())) options_.hosts.push_back(host.substr(0, host.find(':')));
    } else if (is("ppn", "npernode")) {
      options_.per_node = read_count();
    } else if (is("genv", "x")) {
      read_variable(options_.variables, is("genv"));
    } else if (is("initial-errhandler", "mpi-initial-errhandler")) {
      options_.variables["VERBENA_INITIAL_ERRHANDLER"] = value();
    } else if (is("memory-alloc-kinds", "mpi-memory-alloc-kinds")) {
      options_.variables["VERBENA_MEMORY_ALLOC_KINDS"] = value();
    } else if (is("bind-to")) {
      options_.binding = read_binding();
    } else if (is("as-spawned")) {  // This and the next are for MPI_Comm_spawn.
      options_.spawned = true;
    } else if (is("words")) {
      literal_ = read_count();
    } else if (is("profile")) {
      options_.profile = true;
    } else if (is("oversubscribe")) {
      options_.oversubscribe = true;
    } else if (is("h", "help")) {
      options_.answer = usage;
    } else if (is("V", "version")) {
      options_.answer = "mpiexec (Verbena) " VERBENA_VERSION "\n";
    } else if (is("hostfile", "machinefile", "f")) {
      refuse("{} is not supported; for several nodes, run mpiexec or srun in a Slurm allocation", option_);
    } else if (!is("allow-run-as-root")) {
      refuse("unknown option {}; see mpiexec --help", option_);
    }
    return true;
  }

  std::deque<std::string> words_;
  std::string option_, soft_;
  int literal_ = 0;  // So many words belong to the program, even if one is a colon.
  bool read_a_file_ = false;
  Options options_;
};

}  // namespace

Options parse_options(std::span<char*> words) { return Parser(words).parse(); }

}  // namespace vb::mpiexec
