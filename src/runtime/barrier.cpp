// The dissemination algorithm, on the service channel.
#include "runtime/barrier.hpp"

#include "runtime/progress.hpp"
#include "runtime/runtime.hpp"

namespace vb::runtime {
namespace {

struct Round {
  std::uint64_t distance, unused;
};

constinit std::atomic<std::uint64_t> distances_heard{0};  // They are powers of two.

void on_round(Channel& /*channel*/, Peer /*from*/, Round round, Bytes /*payload*/) {
  distances_heard |= round.distance;
}
const OnMessage<on_round> round_handler(Message::job_barrier);

}  // namespace

void job_barrier() {
  Channel& service = service_channel();
  for (std::uint64_t distance = 1; distance < job_size(); distance *= 2) {
    {
      const Guard guard = service.guard();
      service.vc(static_cast<Peer>((self() + distance) % job_size()))
          .send(Message::job_barrier, Round{distance, 0});
    }
    wait_until(service, [&] { return (distances_heard & distance) != 0; });
  }
}

}  // namespace vb::runtime
