#include "ranks.h"

#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <exception>
#include <map>
#include <optional>
#include <string_view>
#include <variant>

#include "coll/calls.hpp"
#include "mpi_types.h"
#include "runtime/runtime.hpp"

namespace {

using namespace vb;
using namespace vb::coll;

// A thousand ranks cannot have buffers of their own. No algorithm that is simulated looks at its data, so all
// buffers and all long scratch space lie over each other here.
constexpr std::size_t common_size = std::size_t{1} << 36, least_common = 4096;
std::byte* const common = static_cast<std::byte*>(
    mmap(nullptr, common_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
bool is_simulating = false;

using Arguments =
    std::variant<Barrier, Bcast, Reduce, Allreduce, Gather, Scatter, Allgather, Alltoall, ReduceScatter>;

std::optional<Arguments> arguments_of(std::string_view name, std::size_t bytes, int rank, int ranks) {
  const Reducer sum(Op::of(Operation::sum), dtype::predefined(MPI_DOUBLE));
  const auto at = [](int quarter, std::size_t size) {
    return Buffer::raw(common + common_size / 4 * quarter, size);
  };
  const Buffer in = at(1, bytes), out = at(2, bytes);
  const Blocks all_in{at(1, bytes * ranks), bytes}, all_out{at(2, bytes * ranks), bytes};
  if (name == "barrier") return Barrier{};
  if (name == "bcast") return Bcast{out, 0};
  if (name == "reduce") return Reduce{sum, in, rank == 0 ? out : Buffer{}, 0};
  if (name == "allreduce") return Allreduce{sum, in, out};
  if (name == "gather") return Gather{in, rank == 0 ? all_out : Blocks{}, 0, false};
  if (name == "scatter") return Scatter{rank == 0 ? all_in : Blocks{}, out, 0, false};
  if (name == "allgather") return Allgather{in, all_out};
  if (name == "alltoall") return Alltoall{all_in, all_out, false};
  if (name == "reducescatter") return ReduceScatter{sum, all_in.all, out};
  return std::nullopt;
}

runtime::Channel& channel() {
  static runtime::Channel& first = []() -> runtime::Channel& {
    try {
      runtime::acquire(false, true);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "simulate: %s\n", error.what());
      std::_Exit(1);
    }
    return runtime::channel(1);
  }();
  return first;
}

}  // namespace

// ScratchPool takes its blocks from these two.
void* operator new[](std::size_t size) {
  return is_simulating && size >= least_common ? common : operator new(size);
}
void operator delete[](void* block) noexcept {
  if (block != common) operator delete(block);
}
void operator delete[](void* block, std::size_t /*size*/) noexcept { operator delete[](block); }

struct SimulatedRank final : Carrier, Task::Observer {
  SimulatedRank(Arguments given, int rank, int ranks, const int* node_of)
      : group(0, 1, ranks),
        nodes(
            ranks, [node_of](int member) { return node_of[member]; }, rank),
        call{.channel = &channel(), .group = &group, .peers = &group, .context = 0, .tag = 0, .rank = rank},
        arguments(std::move(given)) {
    call.nodes = nodes.count() > 1 ? &nodes : nullptr;
    call.scratch = &scratch;
    call.carrier = this;
  }
  void send(Exchange& exchange, int rank, const Buffer& data) override { post(exchange, 1, rank, data); }
  void receive(Exchange& exchange, int rank, const Buffer& data) override { post(exchange, 0, rank, data); }
  void post(Exchange& exchange, int is_send, int rank, const Buffer& data) {
    ++exchange.pending;
    // SimGrid 3.32 can mismatch a short and a long message of one tag. So each gets a tag of its own, by the
    // order in which MPI would match them.
    const int tag = exchange.team().envelope(rank).tag;
    posted.push_back(
        {is_send, rank, tags_per_call * counts[{is_send, rank, tag}]++ + tag, data.size, &exchange});
  }
  void task_ended(std::exception_ptr error) override { has_ended = !error && !call.mismatched; }

  comm::Group group;
  Nodes nodes;
  ScratchPool scratch;
  Call call;
  Arguments arguments;
  std::deque<SimulatedMessage> posted;
  std::map<std::array<int, 3>, int> counts;
  bool has_ended = false;
};

SimulatedRank* simulated_start(const char* name, std::size_t bytes, int rank, int ranks, const int* node_of) {
  const Guard guard = channel().guard();
  is_simulating = true;
  std::optional<Arguments> arguments = arguments_of(name, bytes, rank, ranks);
  if (!arguments) return nullptr;
  auto* const made = new SimulatedRank(std::move(*arguments), rank, ranks, node_of);
  std::visit([&](const auto& args) { run(made->call, args).start(made); }, made->arguments);
  return made;
}

int simulated_take(SimulatedRank* rank, SimulatedMessage* message) {
  if (rank->posted.empty()) return 0;
  *message = rank->posted.front();
  rank->posted.pop_front();
  return 1;
}

void simulated_finish(const SimulatedMessage* message) {
  const Guard guard = channel().guard();
  static_cast<Exchange*>(message->batch)->finish();
  while (channel().has_work()) channel().poll();
}

void simulated_end(SimulatedRank* rank) {
  if (!rank->has_ended) {
    std::fprintf(stderr, "simulate: the collective has failed on rank %d\n", rank->call.rank);
    std::_Exit(1);
  }
  delete rank;
}
