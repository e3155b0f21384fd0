// The life of a connection's queue pair: creation, the way to ready, and failure.
#include <algorithm>
#include <bit>

#include "base/counter.hpp"
#include "base/setting.hpp"
#include "netmod/verbs/connection.hpp"

namespace vb::netmod::verbs {
namespace {

IntegerSetting ack_timeout{
    Category::verbs,
    "verbs_ack_timeout",
    18,
    {8, 31},
    "A packet is sent again after 4.096 microseconds times 2 to this power, six times."};
Counter connections{Category::verbs, "verbs_connections", "Queue pairs that have been connected to a peer."};

constexpr std::uint32_t longest_unsignaled_run = 32;
constexpr std::uint8_t retries = 6;  // Soft-RoCE takes 7 to mean for ever.
constexpr std::uint8_t endless = 7;
constexpr std::uint8_t rnr_pause = 12;  // 0.64 ms.

const char* advice(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
      return "that rank has ended, or the network between the two is down";
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_LOC_PROT_ERR:
      return "a buffer or window was freed while in use, or an access lay outside it";
    default:
      return "see the kernel's log on both hosts";
  }
}

}  // namespace

Connection::Connection(VerbsContext& context, Peer peer)
    : peer(peer),
      context_(context),
      mask_(std::bit_ceil(context.sizes_.depth) - 1),
      signal_interval_(std::min(context.sizes_.depth / 2, longest_unsignaled_run)),
      most_buffers_(context.sizes_.sends / 2),  // A peer that stalls must not hold up the others.
      credit_return_threshold_((context.credits_per_peer() + 1) / 2),
      slots_(mask_ + 1) {
  const Device& device = context.device;
  // Devices do not state their inline limit.
  for (std::uint32_t asked = device.inline_size; !qp_; asked /= 2) {
    ibv_qp_init_attr shape{.send_cq = context.cq_.get(),
                           .recv_cq = context.cq_.get(),
                           .srq = context.srq_.get(),
                           .cap = {.max_send_wr = context.sizes_.depth,
                                   .max_send_sge = static_cast<std::uint32_t>(device.limits.max_segments),
                                   .max_inline_data = asked},
                           .qp_type = IBV_QPT_RC};
    ibv_qp* made = ibv_create_qp(device.pd.get(), &shape);
    if (made != nullptr || asked == 0) qp_ = own(made, "ibv_create_qp");
    inline_size_ = std::min(device.inline_size, shape.cap.max_inline_data);
  }
  if (inline_size_ >= sizeof(Header))
    short_end_ = std::min<std::uint32_t>(inline_size_ - sizeof(Header), 32) + 1;
  ibv_qp_attr init{.qp_state = IBV_QPS_INIT,
                   .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                      (device.limits.atomics ? unsigned{IBV_ACCESS_REMOTE_ATOMIC} : 0),
                   .pkey_index = device.pkey_index,
                   .port_num = device.route.port};
  check(ibv_modify_qp(qp_.get(), &init, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT),
        "ibv_modify_qp");
}

int Connection::connect(const Path& path, const QpInfo& theirs) {
  const std::uint8_t reads = std::min(context_.device.location.reads, theirs.address.location.reads);
  ibv_qp_attr to{.qp_state = IBV_QPS_RTR,
                 .path_mtu = path.mtu,
                 .rq_psn = path.receive_psn,
                 .sq_psn = path.send_psn,
                 .dest_qp_num = theirs.qpn,
                 .ah_attr = path.route,
                 .max_rd_atomic = reads,
                 .max_dest_rd_atomic = reads,
                 .min_rnr_timer = rnr_pause,
                 .timeout = static_cast<std::uint8_t>(ack_timeout.get()),
                 .retry_cnt = retries,
                 .rnr_retry = endless};
  if (const int error = ibv_modify_qp(qp_.get(), &to,
                                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                          IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)) {
    return error;
  }
  to.qp_state = IBV_QPS_RTS;
  if (const int error = ibv_modify_qp(qp_.get(), &to,
                                      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
                                          IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY)) {
    abort_job("cannot connect to rank {} over {}: ibv_modify_qp: {}", peer, context_.device.name,
              errno_text(error));
  }
  remote_qp_ = theirs;
  connections.add();
  stage = Stage::connected;
  return 0;
}

void Connection::open() {
  // A message proves the peer ready even if its last handshake was lost.
  stage.exchange(Stage::ready);
  credits_ = remote_qp_.credits;
  depth_ = context_.sizes_.depth;
  update_limits();
  context_.opened_.push_back(this);
}

bool Connection::try_open() {
  if (depth_ != 0 || stage != Stage::ready) return false;
  open();
  return true;
}

void Connection::fail(int error) const {
  const std::string cause =
      failure_.status == IBV_WC_SUCCESS
          ? "ibv_post_send: " + errno_text(error)
          : fmt::format("{} (vendor code {:#x})", ibv_wc_status_str(failure_.status), failure_.vendor_err);
  abort_job("the connection to rank {} over {} is broken: {}; {}", peer, context_.device.name, cause,
            advice(failure_.status));
}

}  // namespace vb::netmod::verbs
