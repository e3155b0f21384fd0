// A connection's queue pair: its creation, its state transitions, its failure and its release.
#include <algorithm>
#include <bit>

#include "base/counter.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"
#include "netmod/verbs/connection.hpp"
#include "netmod/verbs/connector.hpp"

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
constexpr std::uint8_t rnr_retry_for_ever = 7;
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
    : Endpoint(peer, context.device.capabilities),
      context_(context),
      mask_(std::bit_ceil(context.sizes_.depth) - 1),
      signal_interval_(std::min(context.sizes_.depth / 2, longest_unsignaled_run)),
      most_buffers_(context.sizes_.sends / 2),  // A peer that stalls must not hold up the others.
      credit_return_threshold_((context.credits_per_peer() + 1) / 2),
      slots_(mask_ + 1) {}

void Connection::create_qp() {
  const VerbsContext& context = context_;
  const Device& device = context.device;
  qp_.reset();
  // Devices do not report their inline limit, so the request is halved until it is accepted.
  for (std::uint32_t asked = device.inline_size; !qp_; asked /= 2) {
    ibv_qp_init_attr init_attr{
        .qp_context = this,
        .send_cq = context.cq_.get(),
        .recv_cq = context.cq_.get(),
        .srq = context.srq_.get(),
        .cap = {.max_send_wr = context.sizes_.depth,
                .max_send_sge = static_cast<std::uint32_t>(device.capabilities.max_segments),
                .max_inline_data = asked},
        .qp_type = IBV_QPT_RC};
    ibv_qp* made = ibv_create_qp(device.pd.get(), &init_attr);
    if (made != nullptr || asked == 0) qp_ = own(made, "ibv_create_qp");
    inline_size_ = std::min(device.inline_size, init_attr.cap.max_inline_data);
  }
  if (inline_size_ >= sizeof(Header))
    short_end_ = std::min<std::uint32_t>(inline_size_ - sizeof(Header), 32) + 1;
  ibv_qp_attr init{.qp_state = IBV_QPS_INIT,
                   .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                      (device.capabilities.atomics ? unsigned{IBV_ACCESS_REMOTE_ATOMIC} : 0),
                   .pkey_index = device.pkey_index,
                   .port_num = device.route.port};
  check(ibv_modify_qp(qp_.get(), &init, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT),
        "ibv_modify_qp");
  VB_LOG(connect, "rank {} over {}, channel {}: created, queue pair {:#x}, depth {}, inline {} bytes", peer,
         device.name, context.channel, qpn(), context.sizes_.depth, inline_size_);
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
                 .rnr_retry = rnr_retry_for_ever};
  if (const int error = ibv_modify_qp(qp_.get(), &to,
                                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                          IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)) {
    return error;
  }
  to.qp_state = IBV_QPS_RTS;
  if (const int error = ibv_modify_qp(qp_.get(), &to,
                                      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
                                          IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY)) {
    return error;
  }
  remote_qp_ = theirs;
  connections.add();
  stage = Stage::connected;
  VB_LOG(connect,
         "rank {} over {}, channel {}: connected to queue pair {:#x}, LID {}, {}, MTU {}, SL {}, {} reads in "
         "flight, {} credits",
         peer, context_.device.name, context_.channel, theirs.qpn, path.route.dlid,
         path.route.is_global != 0 ? fmt::format("GID index {}, traffic class {}", path.route.grh.sgid_index,
                                                 path.route.grh.traffic_class)
                                   : "no GRH",
         128 << path.mtu, path.route.sl, reads, theirs.credits);
  return 0;
}

void Connection::open() {
  // A message proves the peer ready even if its last handshake was lost.
  stage.exchange(Stage::ready);
  credits_ = remote_qp_.credits;
  depth_ = context_.sizes_.depth;
  update_limits();
  context_.opened_.push_back(this);
  VB_LOG(connect, "rank {} over {}, channel {}: ready", peer, context_.device.name, context_.channel);
}

bool Connection::try_open() {
  if (depth_ != 0 || stage != Stage::ready || released_) return false;
  open();
  return true;
}

void Connection::fail(std::string reason) {
  // If this is a second rail, the first may have no connection to the peer, because the peer may have
  // connected to this rail alone.
  VerbsContext& owner = context_.first_rail_ != nullptr ? *context_.first_rail_ : context_;
  if (Connection* first = owner.find(peer)) owner.report_failure(*first, std::move(reason));
  close();
}

// The request was not posted, so its slot is free again.
void Connection::post_refused(int error) {
  if (std::byte* buffer = std::exchange(slot(posted_), {}).buffer) {
    context_.free_buffers_.push_back(buffer);
    --buffers_;
    --unsignaled_buffers_;
    --context_.unsignaled_buffers_;
  }
  context_.add_.send_flags = context_.swap_.send_flags = IBV_SEND_SIGNALED;
  fail(fmt::format(
      "the connection to rank {} over {} is broken: ibv_post_send: {}; see the kernel's log on both hosts",
      peer, context_.device.name, errno_text(error)));
}

Status Connection::status_after_error(const ibv_wc& completion, const Slot& request) {
  if (first_error_.status == IBV_WC_SUCCESS) first_error_ = completion;
  if (!usable()) return Status::failed;
  // A peer may finish once it has what it needs, and is then not there to repeat a lost acknowledgement.
  const bool departed =
      context_.connector_.closing && first_error_.status == IBV_WC_RETRY_EXC_ERR && completed_ >= reads_end_;
  if (request.dispensable || departed) return Status::ok;
  fail(fmt::format("the connection to rank {} over {} is broken: {} (vendor code {:#x}); {}", peer,
                   context_.device.name, ibv_wc_status_str(first_error_.status), first_error_.vendor_err,
                   advice(first_error_.status)));
  return Status::failed;
}

// In the error state the adapter flushes every request with a completion. The queue pair may be destroyed
// only after IBV_EVENT_QP_LAST_WQE_REACHED, or the shared receive queue would lose the buffers that it has
// taken.
void Connection::release() {
  if (std::exchange(released_, true)) return;
  VB_LOG(connect, "rank {} over {}, channel {}: closing", peer, context_.device.name, context_.channel);
  held_until_ = UINT64_MAX;
  update_limits();
  context_.unsignaled_allowance_ += posted_ - signaled_end_;
  context_.unsignaled_buffers_ -= std::exchange(unsignaled_buffers_, 0);
  signaled_end_ = posted_;
  context_.connector_.abandon(*this);
  if (context_.second_rail_ != nullptr) {
    if (Connection* second = context_.second_rail_->find(peer)) second->close();
  }
  if (!qp_) return;
  ibv_qp_attr to{.qp_state = IBV_QPS_ERR};
  if (ibv_modify_qp(qp_.get(), &to, IBV_QP_STATE) != 0) last_wqe_reached = true;  // No event will come.
  context_.closing_.push_back(this);
  context_.announce_deferred();
}

}  // namespace vb::netmod::verbs
