#include "runtime/traffic.hpp"

#include "netmod/table.hpp"
#include "runtime/channel.hpp"

namespace vb::runtime {
namespace {

// The last row is for a netmod that a test has made.
constinit std::array<std::array<Traffic, max_channels>, netmod::table.size() + 1> traffic_table;
constexpr std::size_t shm = netmod::row_number("shm"), verbs = netmod::row_number("verbs"),
                      ucx = netmod::row_number("ucx"), tcp = netmod::row_number("tcp"), all = SIZE_MAX;

constexpr auto eager = &Traffic::eager, rendezvous = &Traffic::rendezvous;
constexpr auto messages = &Traffic::Flow::messages, bytes = &Traffic::Flow::bytes;

template <auto protocol, auto unit, std::size_t row>
std::uint64_t sum() {
  std::uint64_t total = 0;
  for (const auto& channels :
       row == all ? std::span(traffic_table).subspan(0) : std::span(traffic_table).subspan(row, 1)) {
    for (const Traffic& traffic : channels) total += (traffic.*protocol.*unit).get();
  }
  return total;
}

Counter counters[]{
    {Category::traffic, "eager_messages", "Messages sent without waiting for their receive.",
     sum<eager, messages, all>},
    {Category::traffic, "rendezvous_messages", "Messages that waited for their receive.",
     sum<rendezvous, messages, all>},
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
    {Category::traffic, "tcp_eager_bytes", "Bytes of eager messages sent to other jobs over TCP.",
     sum<eager, bytes, tcp>},
    {Category::traffic, "tcp_rendezvous_bytes", "Bytes of rendezvous messages sent to other jobs over TCP.",
     sum<rendezvous, bytes, tcp>},
};

}  // namespace

Traffic& Traffic::of(const Channel& channel, std::string_view netmod) {
  return traffic_table[netmod::row_number(netmod)][channel.index];
}

}  // namespace vb::runtime
