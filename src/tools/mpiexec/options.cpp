// The grammar that MPI launchers share (long options with one dash, two-word values, programs joined by
// colons) is outside what option libraries parse.
#include "tools/mpiexec/options.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"
#include "tools/mpiexec/ending.hpp"

namespace vb::mpiexec {
namespace {

constexpr std::array binding_names{"core", "hwthread", "none"};
constexpr std::string_view usage =
    R"(Usage: mpiexec [OPTION...] PROGRAM [ARGUMENT...] [: [OPTION...] PROGRAM [ARGUMENT...]]...

Starts an MPI job on this node or, in a Slurm allocation, on its nodes through srun.

For the program that follows:
  -n, -np COUNT         number of ranks (default: what the hosts or the allocation say, or 1)
  -soft LIST            counts that will do, such as 1,2:16:2; the largest up to COUNT is taken
  -wdir DIRECTORY       working directory
  -path DIRECTORIES     where to look for the program first
  -env NAME VALUE       set an environment variable; NAME=VALUE also works
  -arch NAME            refuse to run on another architecture
  -host NAME[:SLOTS],...  the nodes to use; the first program's serve all that name none
  -hostfile FILE        the same, one to a line; also -machinefile and -f

For the whole job:
  -configfile FILE      read the programs from a file, one to a line; also -file
  -ppn COUNT            ranks on each node
  -genv NAME VALUE      set an environment variable; NAME=VALUE also works
  -x NAME[=VALUE]       the same; ranks inherit the whole environment in any case.
                        If a later program repeats a name, the new value is for it alone
  -initial-errhandler NAME     mpi_errors_are_fatal, mpi_errors_abort or mpi_errors_return
  -memory-alloc-kinds LIST     the kinds of memory to ask for
  --bind-to UNIT        share out each core (default) or hwthread among the ranks, or none
  --profile             report the time in each MPI call at MPI_Finalize
  --oversubscribe       allow more ranks than Slurm has allocated; on one node never needed
  --allow-run-as-root   accepted, and never needed
  -h, --help            print this text
  -V, --version         print the version

MPIEXEC_TIMEOUT in the environment ends the job after so many seconds.
)";

// The lines that are neither blank nor comments, trimmed.
std::vector<std::string> read_lines(const std::string& path, std::string_view option) {
  std::ifstream file(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    if (line.find('\0') != std::string::npos)
      throw_setup_error("{} is not plain text; save it as UTF-8", path);
    if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
    if (const std::string_view text = trim(line); !text.empty() && !text.starts_with('#'))
      lines.emplace_back(text);
  }
  if (!file.eof()) throw_setup_error("cannot read \"{}\": {}; check {}", path, errno_text(errno), option);
  return lines;
}

// The file as a command line. Double quotes keep spaces, # starts a comment, and a last \ joins two lines.
std::vector<std::string> read_words(const std::string& path) {
  std::vector<std::string> words;
  for (bool joined = true; const std::string& text : read_lines(path, "-configfile")) {
    if (!std::exchange(joined, text.ends_with('\\'))) words.emplace_back(":");
    std::istringstream stream(text.substr(0, text.size() - (joined ? 1 : 0)));
    for (std::string word; (stream >> std::ws).good() && stream.peek() != '#'; words.push_back(word)) {
      if (!(stream >> std::quoted(word))) throw_setup_error("a quote is not closed in {}: {}", path, text);
    }
  }
  return words;
}

class Parser {
 public:
  explicit Parser(const std::vector<std::string>& words) : words_(words.begin(), words.end()) {}

  Options parse() {
    do {
      Program& program = options_.programs.emplace_back();
      while (!words_.empty() && words_[0].starts_with('-') && read_option(program)) {
        if (!options_.answer.empty()) return options_;
      }
      if (from_file_ && words_.size() > *from_file_)
        throw_setup_error("\"{}\" follows -configfile; name the programs in the file only", words_[0]);
      while (!words_.empty() && (literal_-- > 0 || words_[0] != ":")) program.arguments.push_back(take());
      if (program.arguments.empty()) throw_setup_error("no program to run; try mpiexec -n 2 ./program");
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
    if (words_.empty()) throw_setup_error("{} needs a value; see mpiexec --help", option_);
    return take();
  }

  std::string nonempty_value() {
    std::string text = value();
    if (trim(text).empty()) throw_setup_error("{} has an empty value; give it one, or leave it out", option_);
    return text;
  }

  // Without `value_follows`, a bare name stands for the value that it has here, if any.
  std::pair<std::string, std::optional<std::string>> read_variable(bool value_follows) {
    const std::string text = value();
    const auto equals = text.find('=');
    if (text.empty() || equals == 0)
      throw_setup_error("{} needs the name of a variable, not \"{}\"", option_, text);
    if (equals != std::string::npos) return {text.substr(0, equals), text.substr(equals + 1)};
    if (value_follows) return {text, value()};
    const char* inherited = std::getenv(text.c_str());
    return {text, inherited != nullptr ? std::optional<std::string>(inherited) : std::nullopt};
  }

  // The first program to name a variable sets it for the job; a later one sets it for itself.
  void set_for_job(const std::string& name, const std::optional<std::string>& text) {
    const std::size_t program = options_.programs.size();
    const bool first = first_named_by_.try_emplace(name, program).first->second == program;
    if (text) (first ? options_.variables : options_.programs.back().variables)[name] = *text;
  }

  // Scripts override an option by repeating it, so that is allowed.
  template <class T>
  void set(T& setting, const T& given) const {
    if (setting != T{} && setting != given)
      complain(0, fmt::format("{} is given twice for one program, and the last value holds", option_));
    setting = given;
  }

  // For an option of which the job can have only one value.
  template <class T>
  void set_once(T& setting, const T& given) const {
    if (setting != T{} && setting != given && options_.programs.size() > 1)
      throw_setup_error("{} has two values, but applies to the whole job; give it once", option_);
    set(setting, given);
  }

  std::vector<Host> read_hosts(bool in_file) {
    const std::string text = value();
    if (!in_file) return parse_hosts(text, option_);
    std::string entries;
    for (const std::string& line : read_lines(text, option_))
      entries += line.substr(0, line.find('#')) + '\n';
    return parse_hosts(entries, text);
  }

  int read_count() {
    const std::string text = value();
    const std::int64_t count = parse_integer(text).value_or(0);
    if (count < 1 || count > max_ranks) {
      throw_setup_error("{} needs a number of ranks from 1 to {}, not \"{}\"", option_, max_ranks, text);
    }
    return static_cast<int>(count);
  }

  Binding read_binding() {
    const std::string unit = lower(trim(value()));
    if (const auto* found = std::ranges::find(binding_names, unit); found != binding_names.end())
      return static_cast<Binding>(found - binding_names.begin());
    throw_setup_error("{} takes core, hwthread or none, not \"{}\"", option_, unit);
  }

  void read_file() {
    if (from_file_) throw_setup_error("{} may be given once, and not inside the file", option_);
    const std::vector<std::string> words = read_words(value());
    words_.insert(words_.end(), words.begin(), words.end());
    from_file_ = words.size();
  }

  // False at "--", which ends the options.
  bool read_option(Program& program) {
    option_ = take();
    if (option_ == "--") return false;
    const std::string name = option_.substr(0, option_.find('=')).substr(option_.starts_with("--") ? 2 : 1);
    const auto is = [&](auto... names) { return ((name == names) || ...); };
    if (is("n", "np")) {
      set(program.ranks, read_count());
    } else if (is("soft")) {
      set(program.soft, nonempty_value());
    } else if (is("wdir")) {
      set(program.directory, nonempty_value());
    } else if (is("path")) {
      set(program.path, split(nonempty_value(), ':'));
    } else if (is("env")) {
      const auto [variable, text] = read_variable(true);
      program.variables[variable] = text.value_or("");
    } else if (is("arch")) {
      set(program.architecture, nonempty_value());
    } else if (is("configfile", "file")) {
      read_file();
    } else if (const bool in_file = is("hostfile", "machinefile", "f"); in_file || is("host", "hosts", "H")) {
      std::ranges::move(read_hosts(in_file), std::back_inserter(program.hosts));
    } else if (is("ppn", "npernode")) {
      set_once(options_.per_node, read_count());
    } else if (is("genv", "x")) {
      const auto [variable, text] = read_variable(is("genv"));
      set_for_job(variable, text);
    } else if (is("initial-errhandler", "mpi-initial-errhandler")) {
      set_for_job("VERBENA_INITIAL_ERRHANDLER", value());
    } else if (is("memory-alloc-kinds", "mpi-memory-alloc-kinds")) {
      set_for_job("VERBENA_MEMORY_ALLOC_KINDS", value());
    } else if (is("bind-to")) {
      set_once(options_.binding, std::optional(read_binding()));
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
    } else if (!is("allow-run-as-root")) {
      throw_setup_error("unknown option {}; see mpiexec --help", option_);
    }
    if (option_.find('=') != std::string::npos)
      throw_setup_error("{} takes no value; see mpiexec --help", option_);
    return true;
  }

  std::deque<std::string> words_;
  std::string option_;
  int literal_ = 0;                       // So many words belong to the program, even if one is a colon.
  std::optional<std::size_t> from_file_;  // How many words -configfile has appended.
  std::map<std::string, std::size_t> first_named_by_;
  Options options_;
};

}  // namespace

bool Options::names_places() const {
  return per_node != 0 ||
         std::ranges::any_of(programs, [](const Program& program) { return !program.hosts.empty(); });
}

Options parse_options(const std::vector<std::string>& words) { return Parser(words).parse(); }

std::vector<std::string> words_for_node(const Options& options) {
  std::vector<std::string> words;
  const auto add = [&](const char* option, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {option, value});
  };
  for (const auto& [name, value] : options.variables) add("-genv", fmt::format("{}={}", name, value));
  if (options.binding) add("--bind-to", binding_names[static_cast<std::size_t>(*options.binding)]);
  if (options.profile) words.emplace_back("--profile");
  for (const Program& program : options.programs) {
    if (&program != options.programs.data()) words.emplace_back(":");
    add("-n", std::to_string(program.ranks));
    add("-arch", program.architecture);
    add("-wdir", program.directory);
    add("-path", join(program.path, ":"));
    for (const auto& [name, value] : program.variables) add("-env", fmt::format("{}={}", name, value));
    add("--words", std::to_string(program.arguments.size()));
    words.emplace_back("--");
    words.insert(words.end(), program.arguments.begin(), program.arguments.end());
  }
  return words;
}

}  // namespace vb::mpiexec
