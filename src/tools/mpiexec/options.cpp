// The grammar that MPI launchers share (long options with one dash, two-word values, programs joined by
// colons) is outside what option libraries parse.
#include "tools/mpiexec/options.hpp"

#include <algorithm>
#include <cerrno>
#include <deque>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"
#include "tools/mpiexec/allocation.hpp"
#include "tools/mpiexec/ending.hpp"
#include "tools/preload.hpp"

namespace vb::mpiexec {
namespace {

constexpr const char* fault_tolerance_variable = "VERBENA_FAULT_TOLERANCE";

constexpr std::string_view usage =
    R"(Usage: mpiexec [OPTION...] PROGRAM [ARGUMENT...] [: [OPTION...] PROGRAM [ARGUMENT...]]...

Starts an MPI job on this node, on the nodes of a Slurm allocation through srun, or on those of
-host, PBS or LSF through ssh.

For the program that follows:
  -n, -np COUNT         number of ranks (default: what the hosts or the allocation say, or 1)
  -soft LIST            counts that will do, such as 1,2:16:2; the largest up to COUNT is taken
  -wdir DIRECTORY       working directory
  -path DIRECTORIES     where to look for the program first
  -env NAME VALUE       set an environment variable; NAME=VALUE also works
  -arch NAME            refuse to run on another architecture
  --abi NAME            openmpi, mpich or standard: what the program was built for, where its
                        needed libraries do not show it, as for a script
  -host NAME[:SLOTS],...  the nodes to use; the first program's serve all that name none
  -hostfile FILE        the same, one to a line; also -machinefile and -f

For the whole job:
  -configfile FILE      read the programs from a file, one to a line; also -file
  -ppn, -N COUNT        ranks on each node
  -genv NAME VALUE      set an environment variable; NAME=VALUE also works
  -x NAME[=VALUE]       the same; ranks inherit the whole environment in any case.
                        If a later program repeats a name, the new value is for it alone
  -initial-errhandler NAME     mpi_errors_are_fatal, mpi_errors_abort or mpi_errors_return
  -memory-alloc-kinds LIST     the kinds of memory to ask for
  --map-by [ppr:N:]UNIT[:PE=N]  deal the ranks out to each hwthread, core, l3cache, numa, socket
                        or node; with ppr, N to each; with PE, N cores to a rank
  --bind-to UNIT        hwthread, core (default), l3cache, numa, socket or none
  --use-hwthread-cpus   count hardware threads as cores, as :hwtcpus after --map-by does
  --report-bindings     print the CPUs of each rank
  --tag-output, -l      start each line of output with its rank
  --output-filename FOLDER     write each rank's output to FOLDER/1/rank.N/stdout and stderr
  --timeout SECONDS     then show what each rank waits for, and end the job; also MPIEXEC_TIMEOUT
  -launcher-exec COMMAND       reach other nodes by that instead of ssh; also MPIEXEC_AGENT
  --with-ft ulfm        go on when a rank dies, and let the others' calls return errors
  --profile             report the time in each MPI call at MPI_Finalize
  --oversubscribe       allow more ranks than Slurm has allocated; on one node never needed
  --allow-run-as-root, -genvall, -envall    accepted, and never needed
  --mca NAME VALUE      passed over, with a note
  -h, --help            print this text
  -V, --version         print the version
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
      program.hosts = select_hosts(std::exchange(listed_, {}), program.hosts);
      if (from_file_ && words_.size() > *from_file_)
        throw_setup_error("\"{}\" follows -configfile; name the programs in the file only", words_[0]);
      while (!words_.empty() && (literal_-- > 0 || words_[0] != ":")) program.arguments.push_back(take());
      if (program.arguments.empty()) throw_setup_error("no program to run; try mpiexec -n 2 ./program");
    } while (!words_.empty() && take() == ":");
    check_combinations();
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

  // Open MPI takes all these words.
  std::string read_fault_tolerance() {
    const std::string text = value(), word = lower(trim(text));
    const std::optional<bool> is_on = word == "ulfm" || word == "mpi" ? true : parse_flag(word);
    if (!is_on) throw_setup_error("{} takes ulfm or no, not \"{}\"", option_, text);
    return *is_on ? "ulfm" : "off";
  }

  std::string read_abi() {
    const std::string text = value(), name = lower(trim(text));
    if (name != standard_abi && std::ranges::count(layers, name, &Layer::name) == 0)
      throw_setup_error("{} takes openmpi, mpich or standard, not \"{}\"", option_, text);
    return name;
  }

  void map_by(const std::string& text) {
    const Mapping mapping = parse_mapping(text);
    set_once(options_.mapping, std::optional(mapping));
    options_.oversubscribe = options_.oversubscribe || mapping.oversubscribe;
  }

  void pass_over_mca() {
    const std::string name = value();
    value();
    if (std::exchange(has_noted_mca_, true)) return;
    complain(0, fmt::format("{} {} and any others of its kind are Open MPI's, and are passed over; "
                            "verbena-info lists the settings here",
                            option_, name));
  }

  void check_combinations() {
    if (options_.tags != Tags::none && !options_.output_folder.empty())
      throw_setup_error("the files of --output-filename take no tags; leave out one of the two options");
    if (counts_hwthreads_)
      options_.mapping = parse_mapping((options_.mapping ? options_.mapping->text : "") + ":hwtcpus");
    if (!options_.mapping) return;
    const Mapping& mapping = *options_.mapping;
    if (mapping.processors != 0 && options_.binding > Unit::core)
      throw_setup_error("PE= binds to cores or hwthreads; leave out --bind-to {}",
                        name_of(*options_.binding));
    if (mapping.per_unit != 0 && options_.per_node != 0)
      throw_setup_error("both -ppn and --map-by {} give the ranks on a node; leave out one", mapping.text);
    if (mapping.counts_hwthreads && !options_.binding &&
        (mapping.unit <= Unit::core || mapping.unit >= Unit::slot))
      options_.binding = Unit::hwthread;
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
    } else if (is("abi")) {
      set(program.abi, read_abi());
    } else if (is("configfile", "file")) {
      read_file();
    } else if (const bool in_file = is("hostfile", "machinefile", "f"); in_file || is("host", "hosts", "H")) {
      std::ranges::move(read_hosts(in_file), std::back_inserter(in_file ? listed_ : program.hosts));
    } else if (is("ppn", "npernode", "N")) {
      set_once(options_.per_node, read_count());
    } else if (is("genv", "x")) {
      const auto [variable, text] = read_variable(is("genv"));
      set_for_job(variable, text);
    } else if (is("initial-errhandler", "mpi-initial-errhandler")) {
      set_for_job("VERBENA_INITIAL_ERRHANDLER", value());
    } else if (is("with-ft")) {
      set_for_job(fault_tolerance_variable, read_fault_tolerance());
    } else if (is("disable-auto-cleanup")) {
      set_for_job(fault_tolerance_variable, "ulfm");
    } else if (is("memory-alloc-kinds", "mpi-memory-alloc-kinds")) {
      set_for_job("VERBENA_MEMORY_ALLOC_KINDS", value());
    } else if (is("bind-to")) {
      set_once(options_.binding, std::optional(parse_binding(value())));
    } else if (is("map-by")) {
      map_by(value());
    } else if (is("use-hwthread-cpus")) {
      counts_hwthreads_ = true;
    } else if (is("npersocket")) {
      map_by(fmt::format("ppr:{}:socket", read_count()));
    } else if (is("report-bindings")) {
      options_.reports_bindings = true;
    } else if (is("tag-output", "l", "prepend-rank")) {
      set_once(options_.tags, is("tag-output") ? Tags::rank_and_stream : Tags::rank);
    } else if (is("output-filename")) {
      set_once(options_.output_folder, std::filesystem::absolute(nonempty_value()).string());
    } else if (is("launcher-exec")) {
      set_once(options_.agent, nonempty_value());
    } else if (is("timeout")) {
      set_once(options_.timeout, std::optional(nonempty_value()));
    } else if (is("mca", "gmca", "omca", "prtemca", "pmixmca")) {
      pass_over_mca();
    } else if (is("as-spawned", "as-spawned-step")) {  // These and the next are for MPI_Comm_spawn.
      options_.spawned = true;
      options_.as_step = is("as-spawned-step");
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
    } else if (!is("allow-run-as-root", "genvall", "envall")) {
      throw_setup_error("unknown option {}; see mpiexec --help", option_);
    }
    if (option_.find('=') != std::string::npos)
      throw_setup_error("{} takes no value; see mpiexec --help", option_);
    return true;
  }

  std::deque<std::string> words_;
  std::string option_;
  std::vector<Host> listed_;              // By the current program's -hostfile.
  int literal_ = 0;                       // So many words belong to the program, even if one is a colon.
  std::optional<std::size_t> from_file_;  // How many words -configfile has appended.
  std::map<std::string, std::size_t> first_named_by_;
  bool has_noted_mca_ = false, counts_hwthreads_ = false;
  Options options_;
};

}  // namespace

bool Options::names_places() const {
  return per_node != 0 || mapping || as_step ||
         std::ranges::any_of(programs, [](const Program& program) { return !program.hosts.empty(); });
}

bool Options::tolerates_faults() const {
  const auto given = variables.find(fault_tolerance_variable);
  const std::string word =
      lower(trim(given != variables.end() ? given->second : text_in(fault_tolerance_variable)));
  return parse_flag(word).value_or(word == "ulfm");
}

bool Options::binds_beyond_srun() const { return binding != Unit::none && (mapping || binding > Unit::core); }

int Options::appnum_of(int rank) const {
  int appnum = 0;
  while (appnum + 1 < std::ssize(programs) && (rank -= programs[appnum].ranks) >= 0) ++appnum;
  return appnum;
}

Options parse_options(const std::vector<std::string>& words) { return Parser(words).parse(); }

std::vector<std::string> words_for_node(const Options& options) {
  std::vector<std::string> words;
  const auto add = [&](const char* option, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {option, value});
  };
  for (const auto& [name, value] : options.variables) add("-genv", fmt::format("{}={}", name, value));
  if (options.binding) add("--bind-to", name_of(*options.binding));
  if (options.mapping) add("--map-by", options.mapping->text);
  add("-launcher-exec", options.agent);
  add("--output-filename", options.output_folder);
  if (options.tags != Tags::none) words.emplace_back(options.tags == Tags::rank ? "-l" : "--tag-output");
  if (options.reports_bindings) words.emplace_back("--report-bindings");
  if (options.oversubscribe) words.emplace_back("--oversubscribe");
  if (options.profile) words.emplace_back("--profile");
  if (options.spawned) words.emplace_back("--as-spawned");
  for (const Program& program : options.programs) {
    if (&program != options.programs.data()) words.emplace_back(":");
    add("-n", std::to_string(program.ranks));
    add("-arch", program.architecture);
    add("--abi", program.abi);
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
