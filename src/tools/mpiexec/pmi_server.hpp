// The launcher's side of the PMI-1 wire protocol.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/descriptor.hpp"
#include "runtime/bootstrap/launcher.hpp"
#include "tools/mpiexec/ending.hpp"

namespace vb::mpiexec {

class PmiServer {
 public:
  // `size` is the whole job's. The other calls take a rank's index among the `local_size` of this node.
  PmiServer(int size, int local_size, const std::string& mapping);

  // Adds the next rank, and returns its end of the connection.
  Descriptor connect(int rank, int appnum);
  // Negative once the rank has closed its end.
  int socket(int index) const { return clients_[index].socket.get(); }
  // Answers whatever the rank has sent, without waiting.
  std::optional<Failure> serve(int index);
  // Notes that the rank has exited with status 0, which is a failure if others depend on it.
  std::optional<Failure> depart(int index);
  bool finalized(int index) const { return clients_[index].stage == Stage::finalized; }
  // The job says so in the last barrier of its start.
  bool tolerates_deaths() const {
    return values_.contains(std::string("verbena-has-") + runtime::tolerance_flag);
  }

  bool all_are_in_barrier() const { return in_barrier_ == local_size_; }
  // The keys and values, in turn, that were put since the last call.
  std::vector<std::string> take_new_values() { return std::exchange(new_values_, {}); }
  // Ends the barrier, with the keys and values of the whole job.
  void release(const std::vector<std::string>& values);
  // A rank that has exited outside a barrier, here or on another node.
  std::optional<int> absent() const { return absent_; }
  std::optional<Failure> note_absent(int rank);

 private:
  enum class Stage { started, initialized, finalized };
  struct Client {
    Descriptor socket;
    int rank = 0, appnum = 0;
    Stage stage = Stage::started;
    bool in_barrier = false;
    bool departed = false;
    std::string received;
  };

  std::optional<Failure> answer(int index, std::string_view request);
  std::optional<Failure> check_barrier_can_finish() const;

  int size_, local_size_;
  std::optional<int> absent_;
  std::vector<std::string> new_values_;
  int in_barrier_ = 0;
  std::vector<Client> clients_;
  std::unordered_map<std::string, std::string> values_;
};

}  // namespace vb::mpiexec
