#include "netmod/verbs/ud_cm.hpp"

namespace vb::netmod::verbs {
namespace {

constexpr std::uint32_t qkey = 0x56455242;  // Keys with the top bit set are for privileged users.
constexpr std::uint32_t largest_mtu = 4096;

}  // namespace

UdCm::UdCm(const Device& device)
    : device_(device),
      arena_(device.pd.get(), (sends + receives) * sizeof(CmPacket) + largest_mtu, IBV_ACCESS_LOCAL_WRITE),
      events_(own(ibv_create_comp_channel(device.context.get()), "ibv_create_comp_channel")),
      sent_(own(ibv_create_cq(device.context.get(), sends, nullptr, nullptr, 0), "ibv_create_cq")),
      received_(
          own(ibv_create_cq(device.context.get(), receives, nullptr, events_.get(), 0), "ibv_create_cq")) {
  ibv_qp_init_attr init_attr{
      .send_cq = sent_.get(),
      .recv_cq = received_.get(),
      .cap = {.max_send_wr = sends, .max_recv_wr = receives, .max_send_sge = 1, .max_recv_sge = 2},
      .qp_type = IBV_QPT_UD,
      .sq_sig_all = 1};
  qp_ = own(ibv_create_qp(device.pd.get(), &init_attr), "ibv_create_qp");
  ibv_qp_attr to{.qkey = qkey, .pkey_index = device.pkey_index, .port_num = device.route.port};
  const auto move = [&](ibv_qp_state state, int fields) {
    to.qp_state = state;
    check(ibv_modify_qp(qp_.get(), &to, IBV_QP_STATE | fields), "ibv_modify_qp");
  };
  move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  for (std::uint32_t i = 0; i < receives; ++i) post_receive(sends + i);
  move(IBV_QPS_RTR, 0);
  move(IBV_QPS_RTS, IBV_QP_SQ_PSN);
  check(ibv_req_notify_cq(received_.get(), 0), "ibv_req_notify_cq");
}

void UdCm::post_receive(std::uint64_t index) {
  // A stray datagram that did not fit would put the queue pair in the error state, so all receives share a
  // second scatter entry for the excess.
  std::array<ibv_sge, 2> sges{{{address_of(&packet(index)), sizeof(CmPacket), arena_.mr().lkey},
                               {address_of(&packet(sends + receives)), largest_mtu, arena_.mr().lkey}}};
  ibv_recv_wr request{.wr_id = index, .sg_list = sges.data(), .num_sge = sges.size()};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(qp_.get(), &request, &refused), "ibv_post_recv");
}

int UdCm::send(Peer /*peer*/, const Address& to, const Handshake& handshake) {
  for (ibv_wc done; ibv_poll_cq(sent_.get(), 1, &done) == 1;) paths_[completed_++ % sends].reset();
  if (posted_ - completed_ == sends) return ENOBUFS;
  const std::size_t index = posted_ % sends;
  ibv_ah_attr path = device_.path_to(to.location);
  paths_[index].reset(ibv_create_ah(device_.pd.get(), &path));
  if (!paths_[index]) return errno;
  packet(index).handshake = handshake;
  ibv_sge sge{address_of(&packet(index).handshake), sizeof handshake, arena_.mr().lkey};
  ibv_send_wr request{.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
  request.wr.ud = {paths_[index].get(), to.qpn, qkey};
  ibv_send_wr* refused = nullptr;
  const int error = ibv_post_send(qp_.get(), &request, &refused);
  if (error == 0) ++posted_;
  return error;
}

std::optional<ConnectionManager::Delivery> UdCm::receive() {
  for (bool armed = false;;) {
    ibv_wc done;
    if (ibv_poll_cq(received_.get(), 1, &done) != 1) {
      if (std::exchange(armed, true)) return std::nullopt;
      consume_events(*events_);
      check(ibv_req_notify_cq(received_.get(), 0), "ibv_req_notify_cq");
      continue;
    }
    if (done.status != IBV_WC_SUCCESS)
      throw_setup_error("a handshake was not received: {}", ibv_wc_status_str(done.status));
    const Handshake handshake = packet(done.wr_id).handshake;
    post_receive(done.wr_id);
    if (done.byte_len == sizeof(CmPacket)) return Delivery{handshake};
  }
}

}  // namespace vb::netmod::verbs
