// PMIx, for srun --mpi=pmix and prterun. Its library is loaded at run time, because its version must suit the
// site's PMIx server.
#include <dlfcn.h>
#include <pmix.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "base/hint.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"
#include "base/tcp_sockets.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"
#include "runtime/bootstrap/death_watch.hpp"
#include "runtime/bootstrap/launcher.hpp"
#include "runtime/bootstrap/node_map.hpp"

namespace vb::runtime {
namespace {

TextSetting file{Category::runtime, "pmix_library", "libpmix.so.2", "a library's name or path",
                 "The PMIx library to load under srun --mpi=pmix or prterun."};

class Library {
 public:
  Library() {
    // The launcher starts before the settings are read, so that a bad one can end the whole job.
    Setting::preview_all();
    const char* given = std::getenv(file.variable().c_str());
    name_ = given != nullptr && !trim(given).empty() ? trim(given) : file.get();
    // Some builds of its plug-ins are not linked to it.
    handle_ = dlopen(name_.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (handle_ == nullptr) give_up(dlerror());
  }

  template <class Function>
  Function* find(const char* function) const {
    void* found = dlsym(handle_, function);
    if (found == nullptr) give_up(fmt::format("{} has no {}", name_, function));
    return reinterpret_cast<Function*>(found);
  }

 private:
  [[noreturn]] static void give_up(std::string_view cause) {
    throw_setup_error("cannot load PMIx: {}; set {} to the path of libpmix.so.2, or use srun --mpi=pmi2",
                      cause, file.variable());
  }

  std::string name_;
  void* handle_;
};

#define PMIX(function) library_.find<decltype(PMIx_##function)>("PMIx_" #function)

// PMIx returns memory from malloc.
struct Free {
  void operator()(void* memory) const { std::free(memory); }
};
template <class T>
using Allocated = std::unique_ptr<T, Free>;

pmix_info_t text_info(std::string_view name, const std::string& text) {
  pmix_info_t info{.value = {PMIX_STRING, {.string = const_cast<char*>(text.c_str())}}};
  name.copy(info.key, sizeof info.key - 1);
  return info;
}

// Holds what a pmix_app_t points to. The program must outlive it.
class Application {
 public:
  Application(const Program& program, const std::string& port)
      : ranks_(program.ranks), words_(program.words) {
    // The new ranks may run on other nodes, so they get only what decides how they load and use the library.
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view variable = *entry;
      if (variable.starts_with("VERBENA_") || variable.starts_with("UCX_") || variable.starts_with("LD_"))
        variables_.emplace_back(variable);
    }
    set(parent_port_variable(port));
    for (const auto& [key, value] : program.hints) {
      if (key == "wdir") {
        folder_ = std::filesystem::absolute(value);
      } else if (key == "host") {
        hints_.push_back(text_info(PMIX_HOST, value));
      } else if (const auto variable = variable_for_hint(key, value)) {
        set(*variable);
      } else {
        warn_of_hint(key, value,
                     "is ignored; under prterun a spawn takes wdir, host, mpi_initial_errhandler and "
                     "mpi_memory_alloc_kinds");
      }
    }
  }
  pmix_app_t described() {
    arguments_ = for_exec(words_);
    environment_ = for_exec(variables_);
    return {arguments_[0],
            arguments_.data(),
            environment_.data(),
            folder_.data(),
            ranks_,
            hints_.empty() ? nullptr : hints_.data(),
            hints_.size()};
  }

 private:
  void set(const std::string& variable) {
    const std::string name = variable.substr(0, variable.find('=') + 1);
    std::erase_if(variables_, [&](const std::string& each) { return each.starts_with(name); });
    variables_.push_back(variable);
  }

  int ranks_;
  std::vector<std::string> words_, variables_;
  std::string folder_ = std::filesystem::current_path();
  std::vector<char*> arguments_, environment_;
  std::vector<pmix_info_t> hints_;
};

class Pmix final : public Launcher {
 public:
  Pmix() {
    const auto initialize = PMIX(Init);
    // A container may hide the store that the node shares, and PMIx would print errors before it took its
    // own. PMIx 5's shared store is sized by the first fence, and has not been tried with the later ones of a
    // large job.
    if (const char* store = std::getenv("PMIX_DSTORE_21_BASE_PATH");
        store == nullptr || access(store, R_OK) != 0)
      setenv("PMIX_MCA_gds", "hash", 0);
    const std::set<int> older_sockets = tcp_sockets();
    // Its thread inherits this mask, so the application's signals go to its own threads.
    const pmix_status_t status = [&] {
      const SignalsBlocked for_its_thread;
      return initialize(&self_, nullptr, 0);
    }();
    if (status == PMIX_ERR_UNREACH) {
      throw_setup_error(
          "PMIx_Init cannot reach the launcher, or was turned away; a container must keep the launcher's "
          "network namespace and user id, or else use mpiexec or srun --mpi=pmi2. Otherwise {}",
          remedy);
    }
    check(status, "PMIx_Init");
    rank = self_.rank;
    size = number(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE).value_or(0);
    if (rank >= size) throw_setup_error("PMIx calls this process rank {} of {}; {}", rank, size, remedy);
    app_number = static_cast<int>(number(rank, PMIX_APPNUM).value_or(0));
    if (!under_slurms_pmix()) return;
    // Slurm kills the step when PMIx's connection closes, so the watch holds it until it has named the rank.
    const std::set<int> sockets = tcp_sockets(older_sockets);
    start_death_watch(rank, sockets.size() == 1 ? *sockets.begin() : -1);
  }

  void put(const std::string& key, const std::string& value) override {
    pmix_value_t wrapped{PMIX_STRING};
    wrapped.data.string = const_cast<char*>(value.c_str());
    check(PMIX(Put)(PMIX_GLOBAL, key.c_str(), &wrapped), "PMIx_Put");
    check(PMIX(Commit)(), "PMIx_Commit");
    has_put_ = true;
  }

  void fence() override {
    // Slurm runs a fence without data over its tree. In 22.05 a job with fewer nodes than TreeWidth has no
    // tree, and each node leaves the fence without waiting. With data Slurm uses a ring, which does wait for
    // all.
    const pmix_info_t collect =
        flag(PMIX_COLLECT_DATA, std::exchange(has_put_, false) || under_slurms_pmix());
    check(PMIX(Fence)(nullptr, 0, &collect, 1), "PMIx_Fence");
  }

  std::string get(const std::string& key) override {
    const auto owner = parse_integer(key.substr(key.rfind('-') + 1));
    const auto value = look_up(static_cast<pmix_rank_t>(owner.value_or(rank)), key.c_str());
    if (!value || value->type != PMIX_STRING)
      throw_setup_error("PMIx does not have {}; link every program of the job to this library", key);
    return Allocated<char>(value->data.string).get();
  }

  // Only PMIx's store "hash" finds a key without its rank, and that keeps 2 KB for each rank in every
  // process.
  bool has_common_keys() const override { return false; }
  std::optional<std::string> find(const std::string& /*key*/) override { return std::nullopt; }

  // Takes the first source that works, since each costs more than the one before. None is each rank's
  // PMIX_NODEID, which Slurm 22.05 gets wrong.
  std::optional<std::string> process_mapping() override {
    const auto value = look_up(PMIX_RANK_WILDCARD, PMIX_ANL_MAP, std::array{flag(PMIX_OPTIONAL, true)});
    if (value && value->type == PMIX_STRING) {
      const Allocated<char> text(value->data.string);
      if (NodeMap::parse(text.get())) return logged(text.get(), "its process mapping");
    }
    char* names = nullptr;
    if (PMIX(Resolve_nodes)(self_.nspace, &names) != PMIX_SUCCESS || names == nullptr) return std::nullopt;
    const std::vector<std::string> hosts = split(Allocated<char>(names).get());
    if (const auto map = map_of_blocks(hosts)) return logged(map->text(), "each node's lowest rank and size");
    if (const auto map = map_of_lists(hosts)) return logged(map->text(), "each node's list of ranks");
    return std::nullopt;
  }

  // Slurm's PMIx server cannot spawn.
  HasEnded spawn(std::span<const Program> programs, const std::string& port) override {
    if (under_slurms_pmix()) return spawn_here(programs, port, /*as_step=*/true);
    std::deque<Application> applications;
    std::vector<pmix_app_t> described;
    for (const Program& program : programs)
      described.push_back(applications.emplace_back(program, port).described());
    pmix_nspace_t job{};
    const pmix_status_t status = PMIX(Spawn)(nullptr, 0, described.data(), described.size(), job);
    if (status != PMIX_SUCCESS) {
      throw_setup_error(
          "PMIx_Spawn failed with {}; check the command, and give prterun slots for the new ranks or "
          "--map-by :oversubscribe",
          PMIX(Error_string)(status));
    }
    return {};
  }

  void set_in_use(bool in_use) override { arm_death_watch(in_use); }
  void finalize() override {
    arm_death_watch(false);
    check(PMIX(Finalize)(nullptr, 0), "PMIx_Finalize");
  }
  void abort(int status) override {
    arm_death_watch(false);
    if (under_slurms_pmix()) std::this_thread::sleep_for(slurm_output_delay);
    PMIX(Abort)(status, "a rank aborted the job", nullptr, 0);
  }

 private:
  static constexpr const char* remedy =
      "see the launcher's output, and check that VERBENA_PMIX_LIBRARY is the PMIx that it uses";

  void check(pmix_status_t status, const char* call) const {
    if (status != PMIX_SUCCESS)
      throw_setup_error("{} failed with {}; {}", call, PMIX(Error_string)(status), remedy);
  }

  static std::string logged(std::string mapping, const char* source) {
    VB_LOG(device, "PMIx tells which ranks share a node by {}", source);
    return mapping;
  }

  // If each node's lowest rank is the sum of the sizes of the nodes with lower ones, then the last node can
  // only have the last ranks, the one before it those before them, and so on.
  std::optional<NodeMap> map_of_blocks(const std::vector<std::string>& hosts) const {
    std::map<std::uint32_t, std::uint32_t> sizes_by_leader;
    for (const std::string& host : hosts) {
      const std::array about{flag(PMIX_NODE_INFO, true), flag(PMIX_OPTIONAL, true),
                             text_info(PMIX_HOSTNAME, host)};
      const auto leader = number(PMIX_RANK_WILDCARD, PMIX_LOCALLDR, about);
      const auto ranks = number(PMIX_RANK_WILDCARD, PMIX_LOCAL_SIZE, about);
      if (!leader || ranks.value_or(0) == 0 || !sizes_by_leader.emplace(*leader, *ranks).second)
        return std::nullopt;
    }
    std::vector<std::uint32_t> sizes;
    std::uint64_t total = 0;
    for (const auto& [leader, ranks] : sizes_by_leader) {
      if (leader != std::exchange(total, total + ranks)) return std::nullopt;
      sizes.push_back(ranks);
    }
    return total == size ? std::optional(NodeMap::from_sizes(sizes)) : std::nullopt;
  }

  std::optional<NodeMap> map_of_lists(const std::vector<std::string>& hosts) const {
    std::vector<std::string> labels(size);
    for (const std::string& host : hosts) {
      pmix_proc_t* peers = nullptr;
      std::size_t count = 0;
      if (PMIX(Resolve_peers)(host.c_str(), self_.nspace, &peers, &count) != PMIX_SUCCESS) continue;
      const Allocated<pmix_proc_t> owner(peers);
      const std::string label = std::to_string(&host - hosts.data());
      for (const pmix_proc_t& peer : std::span(peers, count)) {
        if (peer.rank < size) labels[peer.rank] = label;
      }
    }
    return std::ranges::count(labels, "") == 0 ? std::optional(NodeMap::from_labels(labels)) : std::nullopt;
  }

  static pmix_info_t flag(std::string_view name, bool value) {
    pmix_info_t info{.value = {PMIX_BOOL, {.flag = value}}};
    name.copy(info.key, sizeof info.key - 1);
    return info;
  }

  Allocated<pmix_value_t> look_up(pmix_rank_t owner, const char* key,
                                  std::span<const pmix_info_t> qualifiers = {}) const {
    pmix_proc_t process = self_;
    process.rank = owner;
    pmix_value_t* value = nullptr;
    const pmix_status_t status = PMIX(Get)(&process, key, qualifiers.data(), qualifiers.size(), &value);
    return Allocated<pmix_value_t>(status == PMIX_SUCCESS ? value : nullptr);
  }

  std::optional<std::uint32_t> number(pmix_rank_t owner, const char* key,
                                      std::span<const pmix_info_t> qualifiers = {}) const {
    const auto value = look_up(owner, key, qualifiers);
    if (value && value->type == PMIX_PROC_RANK) return value->data.rank;
    return value && value->type == PMIX_UINT32 ? std::optional(value->data.uint32) : std::nullopt;
  }

  const Library library_;
  pmix_proc_t self_{};
  bool has_put_ = false;
};

}  // namespace

std::unique_ptr<Launcher> connect_pmix() { return std::make_unique<Pmix>(); }

std::string pmix_version() { return Library().find<decltype(PMIx_Get_version)>("PMIx_Get_version")(); }

}  // namespace vb::runtime
