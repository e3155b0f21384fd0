#include "runtime/traffic.hpp"

#include "runtime/channel.hpp"

namespace vb::runtime {
namespace {

enum Netmod : std::uint8_t { shm, verbs, ucx, tcp, netmod_count };
constinit std::array<std::array<Traffic, max_channels>, netmod_count> table;

constexpr auto eager = &Traffic::eager, rendezvous = &Traffic::rendezvous;
constexpr auto messages = &Traffic::Flow::messages, bytes = &Traffic::Flow::bytes;

template <auto protocol, auto unit, Netmod... netmods>
std::uint64_t sum() {
  std::uint64_t total = 0;
  for (const Netmod netmod : {netmods...}) {
    for (const Traffic& traffic : table[netmod]) total += (traffic.*protocol.*unit).get();
  }
  return total;
}

Counter counters[]{
    {Category::traffic, "eager_messages", "Messages sent without waiting for their receive.",
     sum<eager, messages, shm, verbs, ucx, tcp>},
    {Category::traffic, "rendezvous_messages", "Messages that waited for their receive.",
     sum<rendezvous, messages, shm, verbs, ucx, tcp>},
    {Category::traffic, "shm_eager_messages", "Eager messages sent on this node.", sum<eager, messages, shm>},
    {Category::traffic, "shm_eager_bytes", "Bytes of eager messages sent on this node.",
     sum<eager, bytes, shm>},
    {Category::traffic, "shm_rendezvous_messages", "Rendezvous messages sent on this node.",
     sum<rendezvous, messages, shm>},
    {Category::traffic, "shm_rendezvous_bytes", "Bytes of rendezvous messages sent on this node.",
     sum<rendezvous, bytes, shm>},
    {Category::traffic, "verbs_eager_messages", "Eager messages sent over verbs.",
     sum<eager, messages, verbs>},
    {Category::traffic, "verbs_eager_bytes", "Bytes of eager messages sent over verbs.",
     sum<eager, bytes, verbs>},
    {Category::traffic, "verbs_rendezvous_messages", "Rendezvous messages sent over verbs.",
     sum<rendezvous, messages, verbs>},
    {Category::traffic, "verbs_rendezvous_bytes", "Bytes of rendezvous messages sent over verbs.",
     sum<rendezvous, bytes, verbs>},
    {Category::traffic, "ucx_eager_messages", "Eager messages sent over UCX.", sum<eager, messages, ucx>},
    {Category::traffic, "ucx_eager_bytes", "Bytes of eager messages sent over UCX.", sum<eager, bytes, ucx>},
    {Category::traffic, "ucx_rendezvous_messages", "Rendezvous messages sent over UCX.",
     sum<rendezvous, messages, ucx>},
    {Category::traffic, "ucx_rendezvous_bytes", "Bytes of rendezvous messages sent over UCX.",
     sum<rendezvous, bytes, ucx>},
    {Category::traffic, "tcp_eager_bytes", "Bytes of eager messages sent to other jobs.",
     sum<eager, bytes, tcp>},
    {Category::traffic, "tcp_rendezvous_bytes", "Bytes of rendezvous messages sent to other jobs.",
     sum<rendezvous, bytes, tcp>},
};

}  // namespace

Traffic& Traffic::of(const Channel& channel, std::string_view netmod) {
  return table[netmod == "verbs" ? verbs
               : netmod == "ucx" ? ucx
               : netmod == "tcp" ? tcp
                                 : shm][channel.index];
}

}  // namespace vb::runtime
