#include "netmod/verbs/ud_queue_pair.hpp"

#include "base/log.hpp"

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
    : device_(device),
      sizes_(sizes),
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
  start();
}

void UdQueuePair::move(ibv_qp_state state, int fields) {
  ibv_qp_attr to{
      .qp_state = state, .qkey = job_qkey, .pkey_index = device_.pkey_index, .port_num = device_.route.port};
  check(ibv_modify_qp(qp_.get(), &to, IBV_QP_STATE | fields), "ibv_modify_qp");
}

void UdQueuePair::start() {
  move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  for (std::uint32_t i = 0; i < sizes_.receives; ++i) post_receive(i);
  move(IBV_QPS_RTR);
  move(IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

void UdQueuePair::stop() {
  if (flushing_ != 0) return;
  VB_LOG(connect, "{}: the UD queue pair {:#x} has had an error, and will start again", device_.name, qpn());
  flushing_ = sizes_.receives;
  move(IBV_QPS_ERR);
}

void UdQueuePair::repost(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) stop();
  if (flushing_ == 0) return post_receive(static_cast<std::uint32_t>(completion.wr_id));
  if (flushing_ != 1) return void(--flushing_);
  move(IBV_QPS_RESET);
  reap();
  completed_ = posted_;
  flushing_ = 0;
  start();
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
  if (completion.status != IBV_WC_SUCCESS) return {};
  const std::size_t size = completion.byte_len - sizeof(ibv_grh);
  if (size > sizes_.datagram) return {};
  return {buffer(static_cast<std::uint32_t>(completion.wr_id)) + sizeof(ibv_grh), size};
}

void UdQueuePair::reap() {
  std::array<ibv_wc, 16> done;
  for (int count = 0; (count = ibv_poll_cq(sent_.get(), done.size(), done.data())) > 0;) {
    completed_ += count;
    if (done[count - 1].status != IBV_WC_SUCCESS) stop();
  }
}

int UdQueuePair::send(ibv_ah* path, std::uint32_t qpn, Bytes header, ibv_sge body, unsigned flags) {
  VB_ASSERT(header.size() <= most_header);
  if (flushing_ != 0) return 0;  // The datagram is lost.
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
