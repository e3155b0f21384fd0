// Hoefler, Siebert and Lumsdaine's nonblocking consensus (NBX). A rank enters a barrier once all of its own
// messages have been matched, and receives until the barrier ends: by then every message has been matched
// everywhere.
#include "coll/sparse.hpp"

#include "coll/calls.hpp"
#include "mpi_types.h"

namespace vb::coll {
namespace {

Task send_and_agree(Team peers, const SparseExchange& args, bool& agreed, std::exception_ptr& error) {
  Call& call = *peers.call;
  pt2pt::Batch sends(*call.channel);
  for (const auto& [destination, data] : args.messages)
    sends.send_synchronous(peers.vc(destination), peers.envelope(call.rank), data);
  co_await sends;
  if (sends.status != netmod::Status::ok) call.status = sends.status;
  const Barrier barrier;
  try {
    co_await run(call, barrier);
  } catch (...) {
    error = std::current_exception();
  }
  agreed = true;
}

}  // namespace

Task run(Call& call, const SparseExchange& args) {
  Team peers = Team::peers_of(call);
  peers.tag_offset = sparse_data;
  bool agreed = false;
  std::optional<pt2pt::Probed> arrived;
  const auto news = [&] {
    arrived = call.channel->is_cancelled(call.context)
                  ? std::nullopt
                  : pt2pt::peek(*call.channel, peers.envelope(MPI_ANY_SOURCE));
    return agreed || arrived;
  };
  pt2pt::Batch receives(*call.channel);
  std::exception_ptr error;
  send_and_agree(peers, args, agreed, error).start();
  while (!agreed) {
    co_await runtime::Until(*call.channel, news);
    if (!arrived) continue;
    Buffer place;
    try {
      place = args.place(arrived->envelope.source, arrived->size);
    } catch (...) {
      if (!error) error = std::current_exception();
    }
    receives.receive(arrived->envelope, place);
  }
  co_await receives;
  if (receives.status != netmod::Status::ok) call.status = receives.status;
  if (error) std::rethrow_exception(error);
}

}  // namespace vb::coll
