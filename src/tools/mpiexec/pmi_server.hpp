// The launcher's side of the PMI-1 wire protocol.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/descriptor.hpp"
#include "tools/mpiexec/ending.hpp"

namespace vb::mpiexec {

class PmiServer {
 public:
  explicit PmiServer(int size);

  // Adds the next rank, and returns its end of the connection.
  Descriptor connect(int appnum);
  // Negative once the rank has closed its end.
  int socket(int rank) const { return clients_[rank].socket.get(); }
  // Answers whatever the rank has sent, without waiting.
  std::optional<Failure> serve(int rank);
  // Notes that the rank has exited with status 0, which is a failure if others depend on it.
  std::optional<Failure> depart(int rank);
  bool finalized(int rank) const { return clients_[rank].stage == Stage::finalized; }

 private:
  enum class Stage { started, initialized, finalized };
  struct Client {
    Descriptor socket;
    int appnum = 0;
    Stage stage = Stage::started;
    bool in_barrier = false;
    bool departed = false;
    std::string received;
  };

  std::optional<Failure> answer(int rank, std::string_view request);
  std::optional<Failure> enter_barrier(Client& client);
  std::optional<Failure> check_barrier_can_finish() const;

  int size_;
  int in_barrier_ = 0;
  std::vector<Client> clients_;
  std::unordered_map<std::string, std::string> values_;
};

}  // namespace vb::mpiexec
