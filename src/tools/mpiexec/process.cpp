#include "tools/mpiexec/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/parent.hpp"
#include "base/text.hpp"
#include "tools/mpiexec/pmi_server.hpp"
#include "tools/preload.hpp"

namespace vb::mpiexec {
namespace {

namespace fs = std::filesystem;

void set_variables(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw_setup_error("cannot make a pipe: {}; start fewer ranks", errno_text(errno));
  reader = Descriptor(ends[0]);
  writer = Descriptor(ends[1]);
}

std::vector<char*> argument_vector(std::vector<std::string>& words) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  return arguments;
}

std::vector<fs::path> places_of(const Program& program) {
  const std::string& name = program.arguments[0];
  std::error_code ignored;
  std::vector<fs::path> places;
  for (const std::string& folder : program.path)
    places.push_back(fs::absolute(fs::path(folder) / name, ignored));
  places.insert(places.end(), {name, fs::absolute(name, ignored)});
  return places;
}

int execute(const Program& program) {
  set_variables(program.variables);
  if (!program.abi.empty() && program.abi != standard_abi) preload_layer(program.abi);
  std::vector<std::string> words = program.arguments;
  const std::vector<char*> arguments = argument_vector(words);
  const std::vector<fs::path> places = places_of(program);
  std::error_code ignored;
  if (!program.directory.empty()) {
    if (chdir(program.directory.c_str()) != 0) return errno;
    setenv("PWD", fs::current_path(ignored).c_str(), 1);
  }
  int error = ENOENT;
  for (const fs::path& place : places) {
    execvp(place.c_str(), arguments.data());
    if (errno != ENOENT) error = errno;
  }
  return error;
}

Failure cannot_run(const Program& program, int error) {
  return {error == ENOENT ? 127 : 126, fmt::format("cannot run \"{}\": {}; check its path and permissions",
                                                   program.arguments[0], errno_text(error))};
}

void check_node(const Program& program) {
  utsname node{};
  uname(&node);
  if (!program.architecture.empty() && lower(trim(program.architecture)) != node.machine)
    throw_setup_error("-arch is \"{}\", but {} is {}; leave it out", program.architecture, node.nodename,
                      node.machine);
  if (!program.directory.empty() && access((program.directory + "/.").c_str(), X_OK) != 0)
    throw_setup_error("cannot enter the directory \"{}\": {}; check -wdir", program.directory,
                      errno_text(errno));
}

void set_job_variables(const Options& options) {
  // These languages do not print through C's stdout, which the library makes write each line at once.
  setenv("GFORTRAN_UNBUFFERED_PRECONNECTED", "y", 0);
  setenv("PYTHONUNBUFFERED", "1", 0);
  set_variables(options.variables);
  if (options.profile) preload_profiler();
  // A script may load Open MPI itself, which would run each rank as a job of one. It refuses to start without
  // the component named here, and prints that name.
  if (options.size > 1) setenv("OMPI_MCA_pml", "none_run_this_with_verbena-openmpi", 0);
}

void set_rank_variables(int rank, int size, int local_rank, int local_size) {
  for (const auto& [name, value] : {std::pair{"OMPI_COMM_WORLD_RANK", rank},
                                    {"OMPI_COMM_WORLD_SIZE", size},
                                    {"OMPI_COMM_WORLD_LOCAL_RANK", local_rank},
                                    {"OMPI_COMM_WORLD_NODE_RANK", local_rank},
                                    {"OMPI_COMM_WORLD_LOCAL_SIZE", local_size},
                                    {"MPI_LOCALRANKID", local_rank},
                                    {"MPI_LOCALNRANKS", local_size}})
    setenv(name, std::to_string(value).c_str(), 1);
}

// The names are those of Open MPI 4, in which 1 is the job's number.
std::array<Descriptor, 2> open_output_files(const std::string& folder, int rank, int size) {
  const fs::path own = fmt::format("{}/1/rank.{:0{}}", folder, rank, std::to_string(size).size());
  std::error_code error;
  fs::create_directories(own, error);
  const auto create = [&](const char* name) {
    Descriptor file(open((own / name).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!file) {
      throw_setup_error("cannot write {}: {}; check --output-filename", (own / name).string(),
                        errno_text(error ? error.value() : errno));
    }
    return file;
  };
  return {create("stdout"), create("stderr")};
}

void prepare_inheritance(const Options& options, int local_size, int other_descriptors,
                         const Placement& placement) {
  if (constexpr int most = 65536; local_size > most)
    throw_setup_error("a node runs at most {} ranks; name more nodes with -host, or use an allocation", most);

  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlim_t needed = 3 * static_cast<rlim_t>(local_size) + other_descriptors + 64;
  files.rlim_cur = std::max(files.rlim_cur, needed);
  if (setrlimit(RLIMIT_NOFILE, &files) != 0) {
    throw_setup_error("{} ranks need {} open files and the limit is {}; start fewer or raise ulimit -n",
                      local_size, needed, files.rlim_max);
  }

  forget_other_launcher();
  if (placement.oversubscribed()) setenv("VERBENA_OVERSUBSCRIBED", "on", 0);
  set_job_variables(options);
  set_variables({{"PMI_SIZE", std::to_string(options.size)}});
}

void forget_other_launcher() {
  std::vector<std::string> stale;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("PMI_") || text.starts_with("PMIX_"))
      stale.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : stale) unsetenv(name.c_str());
}

pid_t start_process(const Program& program, const std::function<void()>& prepare) {
  Pipe exec_error;
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0)
    throw_setup_error("cannot start {}: {}; start fewer ranks", program.arguments[0], errno_text(errno));
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    prepare();
    unblock_signals();
    const int error = execute(program);
    _exit(write(exec_error.writer.get(), &error, sizeof error) > 0 ? 1 : 127);
  }
  exec_error.writer = {};
  if (int error = 0; read(exec_error.reader.get(), &error, sizeof error) > 0)
    throw cannot_run(program, error);
  return pid;
}

pid_t start_rank(const Options& options, const Program& program, const PlacedRank& placed,
                 const Descriptor& pmi, std::vector<Stream>& streams) {
  Pipe output;
  Pipe errors;
  const int rank = placed.rank;
  std::array<Descriptor, 2> files;
  if (!options.output_folder.empty()) files = open_output_files(options.output_folder, rank, options.size);
  const pid_t pid = start_process(program, [&] {
    if (placed.has_own_group) setpgid(0, 0);
    if (rank != 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2((files[0] ? files[0] : output.writer).get(), STDOUT_FILENO);
    dup2((files[1] ? files[1] : errors.writer).get(), STDERR_FILENO);
    // A wrapper script may redirect the descriptors up to 9.
    const int pmi_fd = fcntl(pmi.get(), F_DUPFD, 10);
    set_variables({{"PMI_RANK", std::to_string(rank)}, {"PMI_FD", std::to_string(pmi_fd)}});
    set_rank_variables(rank, options.size, placed.local_rank, placed.local_size);
    placed.placement.bind(rank, placed.share);
  });
  const auto tag = [&](const char* stream) {
    if (options.tags == Tags::none) return std::string();
    return options.tags == Tags::rank ? fmt::format("[{}] ", rank)
                                      : fmt::format("[1,{}]<{}>: ", rank, stream);
  };
  streams.push_back({std::move(output.reader), STDOUT_FILENO, tag("stdout")});
  streams.push_back({std::move(errors.reader), STDERR_FILENO, tag("stderr")});
  return pid;
}

std::vector<pid_t> own_children() {
  std::vector<pid_t> children;
  if (siginfo_t any{}; waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) return children;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator("/proc", ignored)) {
    const auto pid = static_cast<pid_t>(parse_integer(entry.path().filename().native()).value_or(0));
    if (pid > 0 && parent_of(pid) == getpid()) children.push_back(pid);
  }
  return children;
}

void kill_descendants() {
  // The children of a killed process become ours, so each pass takes one generation.
  for (bool found = true; found;) {
    std::vector<pid_t> children = own_children();
    std::erase_if(children, [](pid_t pid) { return kill(pid, SIGKILL) != 0; });
    for (const pid_t pid : children) waitpid(pid, nullptr, 0);
    found = !children.empty();
  }
}

}  // namespace vb::mpiexec
