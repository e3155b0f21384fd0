#include "netmod/verbs/ud_queue_pair.hpp"

namespace vb::netmod::verbs {
namespace {

constexpr std::uint32_t job_qkey = 0x56455242;  // Keys with the top bit set are for privileged users.
constexpr std::size_t largest_mtu = 4096;

// Room for a global route header comes first in every received datagram.
std::size_t stride(UdQueuePair::Sizes sizes) { return round_up(sizeof(ibv_grh) + sizes.datagram, 64); }

}  // namespace

// The arena has the headers of sends, then the receive buffers, and then room for the excess of a datagram.
std::size_t UdQueuePair::Sizes::bytes() const {
  return sends * most_header + receives * stride(*this) + largest_mtu - datagram;
}

std::byte* UdQueuePair::buffer(std::uint32_t index) const {
  return arena_.data() + sizes_.sends * most_header + index * stride(sizes_);
}

UdQueuePair::UdQueuePair(const Device& device, ibv_cq* cq, Sizes sizes, std::uint64_t tag)
    : sizes_(sizes),
      tag_(tag),
      arena_(device.pd.get(), sizes.bytes(), IBV_ACCESS_LOCAL_WRITE),
      sent_(own(ibv_create_cq(device.context.get(), static_cast<int>(sizes.sends), nullptr, nullptr, 0),
                "ibv_create_cq")) {
  ibv_qp_init_attr init_attr{.send_cq = sent_.get(),
                             .recv_cq = cq,
                             .cap = {.max_send_wr = sizes.sends,
                                     .max_recv_wr = sizes.receives,
                                     .max_send_sge = 2,
                                     .max_recv_sge = 2},
                             .qp_type = IBV_QPT_UD,
                             .sq_sig_all = 1};
  qp_ = own(ibv_create_qp(device.pd.get(), &init_attr), "ibv_create_qp");
  ibv_qp_attr to{.qkey = job_qkey, .pkey_index = device.pkey_index, .port_num = device.route.port};
  const auto move = [&](ibv_qp_state state, int fields) {
    to.qp_state = state;
    check(ibv_modify_qp(qp_.get(), &to, IBV_QP_STATE | fields), "ibv_modify_qp");
  };
  move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  for (std::uint32_t i = 0; i < sizes.receives; ++i) post_receive(i);
  move(IBV_QPS_RTR, 0);
  move(IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

void UdQueuePair::post_receive(std::uint32_t index) {
  // A stray datagram that did not fit would put the queue pair in the error state, so all receives share a
  // second scatter entry for the excess.
  const auto length = static_cast<std::uint32_t>(sizeof(ibv_grh) + sizes_.datagram);
  const auto excess = static_cast<std::uint32_t>(largest_mtu - sizes_.datagram);
  std::array<ibv_sge, 2> sges{{{address_of(buffer(index)), length, arena_.mr().lkey},
                               {address_of(buffer(sizes_.receives)), excess, arena_.mr().lkey}}};
  ibv_recv_wr request{.wr_id = tag_ | index, .sg_list = sges.data(), .num_sge = excess != 0 ? 2 : 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(qp_.get(), &request, &refused), "ibv_post_recv");
}

Bytes UdQueuePair::received(const ibv_wc& completion) const {
  const std::size_t size = completion.byte_len - sizeof(ibv_grh);
  if (size > sizes_.datagram) return {};
  return {buffer(static_cast<std::uint32_t>(completion.wr_id)) + sizeof(ibv_grh), size};
}

void UdQueuePair::reap() {
  std::array<ibv_wc, 16> done;
  for (int count = 0; (count = ibv_poll_cq(sent_.get(), done.size(), done.data())) > 0;) completed_ += count;
}

int UdQueuePair::send(ibv_ah* path, std::uint32_t qpn, Bytes header, ibv_sge body, unsigned flags) {
  VB_ASSERT(header.size() <= most_header);
  if (posted_ >= sizes_.sends && !has_left(posted_ + 1 - sizes_.sends)) return ENOBUFS;
  std::byte* copy = arena_.data() + posted_ % sizes_.sends * most_header;
  std::memcpy(copy, header.data(), header.size());
  std::array<ibv_sge, 2> sges{
      {{address_of(copy), static_cast<std::uint32_t>(header.size()), arena_.mr().lkey}, body}};
  ibv_send_wr request{.sg_list = sges.data(),
                      .num_sge = body.length != 0 ? 2 : 1,
                      .opcode = IBV_WR_SEND,
                      .send_flags = flags};
  request.wr.ud = {path, qpn, job_qkey};
  ibv_send_wr* refused = nullptr;
  const int error = ibv_post_send(qp_.get(), &request, &refused);
  if (error == 0) ++posted_;
  return error;
}

}  // namespace vb::netmod::verbs
