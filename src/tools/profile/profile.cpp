// Keeps the totals, and writes the report.
#include "tools/profile/profile.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <string>
#include <utility>

#include "base/format.hpp"
#include "tools/profile/abi.hpp"

namespace vb::profile {
namespace {

MPI_Comm world() { return abi().world; }

struct Variable {
  std::string name;
  MPI_T_pvar_handle handle;
};

struct State {
  std::vector<Totals> totals{call_names.size()};
  std::atomic<bool> recording{true};
  bool reported = false;
  std::uint64_t started = now();
  MPI_T_pvar_session session = MPI_T_PVAR_SESSION_NULL;
  std::vector<Variable> variables;
};

// A call may come before this library's constructors have run, or after its destructors.
State& state() {
  static State& made = *new State;
  return made;
}

void watch_variables(State& own) {
  int count = 0;
  PMPI_T_init_thread(abi().thread_multiple, &count);
  PMPI_T_pvar_session_create(&own.session);
  PMPI_T_pvar_get_num(&count);
  for (int index = 0; index < count; ++index) {
    char name[128];
    int length = sizeof name, variable_class = 0;
    PMPI_T_pvar_get_info(index, name, &length, nullptr, &variable_class, nullptr, nullptr, nullptr, nullptr,
                         nullptr, nullptr, nullptr, nullptr);
    if (variable_class == abi().level) continue;
    own.variables.push_back({name + std::string(variable_class == abi().high_water_mark ? " (peak)" : "")});
    PMPI_T_pvar_handle_alloc(own.session, index, nullptr, &own.variables.back().handle, &length);
  }
  PMPI_T_pvar_start(own.session, abi().all_handles);
}

std::string report_path() {
  int index = 0, capacity = 0;
  MPI_T_cvar_handle handle = MPI_T_CVAR_HANDLE_NULL;
  if (PMPI_T_cvar_get_index("profile_file", &index) != MPI_SUCCESS) return "";
  PMPI_T_cvar_handle_alloc(index, nullptr, &handle, &capacity);
  std::vector<char> path(capacity);
  PMPI_T_cvar_read(handle, path.data());
  PMPI_T_cvar_handle_free(&handle);
  return path.data();
}

// One rank's figures, or their sum, least or most over the ranks.
struct Figures {
  std::vector<std::uint64_t> values;  // The run's time, the time in MPI, each call's totals, the variables.

  static Figures own() {
    Figures figures{{now() - state().started, 0}};
    for (const Totals& totals : state().totals) {
      figures.values[1] += totals.nanoseconds;
      figures.values.insert(figures.values.end(), {totals.calls, totals.nanoseconds, totals.bytes});
    }
    for (const Variable& variable : state().variables)
      PMPI_T_pvar_read(state().session, variable.handle, &figures.values.emplace_back());
    return figures;
  }
  Figures over_ranks(MPI_Op op) const {
    Figures result = *this;
    PMPI_Reduce_c(values.data(), result.values.data(), std::ssize(values), abi().uint64, op, 0, world());
    return result;
  }
  double seconds(std::size_t at) const { return 1e-9 * static_cast<double>(values[at]); }
  static std::size_t of_call(std::size_t call) { return 2 + 3 * call; }
};

std::string table(const std::string& whom, int ranks, const Figures& sum, const Figures& least,
                  const Figures& most) {
  const auto times = [&](std::size_t at) {
    const double mean = sum.seconds(at) / ranks;
    return fmt::format("{:11.6f} {:11.6f} {:11.6f} {:9.2f}", mean, least.seconds(at), most.seconds(at),
                       mean > 0 ? most.seconds(at) / mean : 1);
  };
  std::string text = fmt::format("Verbena profile of {}: {:.3f} s, {:.1f}% of it in MPI\n\n", whom,
                                 most.seconds(0), 100 * sum.seconds(1) / sum.seconds(0));
  constexpr auto row = "{:32} {:>12} {:>16} {}\n";
  text += fmt::format(row, "Call", "Calls", "Bytes", "     Mean s     Least s      Most s Most/mean");
  std::vector<std::size_t> order(call_names.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t call) { return sum.values[Figures::of_call(call) + 1]; });
  for (const std::size_t call : order) {
    if (const std::size_t at = Figures::of_call(call); sum.values[at] != 0)
      text += fmt::format(row, call_names[call], sum.values[at], sum.values[at + 2], times(at + 1));
  }
  text += fmt::format(row, "All", "", "", times(1));

  constexpr auto counter = "{:45} {:>16} {:>16} {:>16}\n";
  text += "\n" + fmt::format(counter, "Counter", "Sum", "Least", "Most");
  std::size_t at = Figures::of_call(call_names.size());
  for (const Variable& variable : state().variables) {
    if (sum.values[at] != 0)
      text += fmt::format(counter, variable.name, sum.values[at], least.values[at], most.values[at]);
    ++at;
  }
  return text;
}

// A report that cannot be written to its file goes to standard error.
void write(std::string text, const char* mode) {
  if (const std::string path = report_path(); !path.empty()) {
    std::FILE* file = std::fopen(path.c_str(), mode);
    const bool written = file != nullptr && std::fputs(text.c_str(), file) >= 0;
    if (file != nullptr && std::fclose(file) == 0 && written) return;
    text = fmt::format("Verbena: cannot write the profile to \"{}\": {}; check VERBENA_PROFILE_FILE\n{}",
                       path, std::strerror(errno), text);
  }
  std::fputs(text.c_str(), stderr);
}

constinit std::atomic<bool> in_use{false};

// A program that uses only sessions has no call that all ranks make last, so each process reports for itself.
// This is a destructor, so that it runs after the program's exit handlers, which may yet finalize.
[[gnu::destructor]] void report_process() {
  if (!in_use || state().reported) return;
  const Figures own = Figures::own();
  write(table("one process", 1, own, own, own), "a");
}

}  // namespace

void start() {
  [[maybe_unused]] static const bool once = [] {
    state().started = now();
    watch_variables(state());
    return in_use = true;
  }();
}

void record(int call, std::uint64_t nanoseconds, std::uint64_t bytes) {
  if (!state().recording.load(std::memory_order_relaxed)) return;
  Totals& totals = state().totals[call];
  std::atomic_ref(totals.calls).fetch_add(1, std::memory_order_relaxed);
  std::atomic_ref(totals.nanoseconds).fetch_add(nanoseconds, std::memory_order_relaxed);
  std::atomic_ref(totals.bytes).fetch_add(bytes, std::memory_order_relaxed);
}

void report_job() {
  int initialized = 0, rank = 0, size = 0;
  PMPI_Initialized(&initialized);
  if (initialized == 0 || std::exchange(state().reported, true)) return;
  PMPI_Comm_rank(world(), &rank);
  PMPI_Comm_size(world(), &size);
  const Figures own = Figures::own();
  const Figures sum = own.over_ranks(abi().sum), least = own.over_ranks(abi().min),
                most = own.over_ranks(abi().max);
  if (rank == 0)
    write(table(fmt::format("{} rank{}", size, size == 1 ? "" : "s"), size, sum, least, most), "w");
}

}  // namespace vb::profile

extern "C" [[gnu::visibility("default")]] int MPI_Pcontrol(int level, ...) {
  vb::profile::state().recording = level != 0;
  return PMPI_Pcontrol(level);
}
