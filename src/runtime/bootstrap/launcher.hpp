// Whatever started this process: it knows the job's size, and keeps a store of keys for the job.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace vb::runtime {

// One of the programs of a job that is to be spawned.
struct Program {
  std::vector<std::string> words;  // The command, then its arguments.
  int ranks;
  std::vector<std::pair<std::string, std::string>> hints;
};

// The flag of the directory by which the job tells mpiexec that it tolerates faults.
inline constexpr const char* tolerance_flag = "fault-tolerance";
inline constexpr const char* service_thread_name = "verbena-service";

// Says whether a spawned job has ended. With `gives_up`, it first ends that job.
using HasEnded = std::function<bool(bool gives_up)>;

// These two serve as a launcher's `spawn` and `parent_port`, by running Verbena's mpiexec as a child. With
// `as_step`, that starts a new step in the Slurm job of which this process is a task.
HasEnded spawn_here(std::span<const Program> programs, const std::string& port, bool as_step = false);
std::optional<std::string> parent_port_here();
// NAME=value for a spawned job's environment, by which `parent_port_here` gives `port`.
std::string parent_port_variable(const std::string& port);
// The same for a spawn's hint that stands for a setting; nothing for any other hint.
std::optional<std::string> variable_for_hint(const std::string& key, const std::string& value);
// The null-terminated form that exec takes.
std::vector<char*> for_exec(std::vector<std::string>& words);
// Waits for those children, and returns the first exit status that is not 0.
int wait_for_spawned();

// The caller serialises everything but `abort`. Failures throw.
class Launcher {
 public:
  // Chooses by the environment.
  static std::unique_ptr<Launcher> connect();
  virtual ~Launcher() = default;

  // Keys and values are words of letters, digits and hyphens, and a key ends in a hyphen and the rank that
  // puts it. A put is visible after the next fence.
  virtual void put(const std::string& key, const std::string& value) = 0;
  virtual void fence() = 0;
  virtual std::string get(const std::string& key) = 0;
  // Whether there can be keys that belong to no rank. If not, `find` finds nothing.
  virtual bool has_common_keys() const { return true; }
  // For a key that belongs to no rank: any number of ranks may have put it, or none. Gives the value of any
  // one of them, and does not wait for an absent key.
  virtual std::optional<std::string> find(const std::string& key) {
    try {
      return get(key);
    } catch (const std::runtime_error&) {
      return std::nullopt;
    }
  }
  // Which ranks share a node, in PMI's notation.
  virtual std::optional<std::string> process_mapping() = 0;
  // A new Unix datagram socket in the launcher's network namespace, if it makes them.
  virtual Descriptor make_socket() { return {}; }
  // A descriptor that becomes readable when the launcher has died and nothing else will end this process, or
  // -1.
  virtual int death_descriptor() const { return -1; }
  // Tells the launcher whether it would now be a fault for this process to end, if the launcher can be told.
  virtual void set_in_use(bool /*in_use*/) {}
  // Starts a job for which `parent_port` gives `port`. The result may be empty.
  virtual HasEnded spawn(std::span<const Program> programs, const std::string& port) = 0;
  virtual std::optional<std::string> parent_port() { return parent_port_here(); }
  virtual void finalize() = 0;
  virtual void abort(int status) = 0;

  std::uint32_t rank = 0, size = 1;
  int app_number = 0;
};

std::unique_ptr<Launcher> connect_pmi1(int descriptor);
// Hydra's other way in: `address` is HOST:PORT.
std::unique_ptr<Launcher> connect_pmi1_port(const std::string& address);
std::unique_ptr<Launcher> connect_pmi2(int descriptor);
std::unique_ptr<Launcher> connect_pmix();

// Loads the PMIx library, or throws.
std::string pmix_version();
// Whether the job was started by srun --mpi=pmix.
bool under_slurms_pmix();
bool under_hydra();

// The value of a variable that a launcher sets, if it is a number from 0 to 2^31 - 1.
std::optional<int> launcher_number(const char* variable);

}  // namespace vb::runtime
