// A connection that breaks. Each end stops its queue pair, handles the messages that it had received, and
// sends the other a Receipt. From that, the sender knows which of its requests were executed, and gives the
// rest to the tunnel. Both queue pairs are stopped by then, so no late packet can land on a newer write.
//
// A connection on any rail but the first has only reads, and those are simply repeated.
#include "base/counter.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"
#include "netmod/verbs/connection.hpp"
#include "netmod/verbs/connector.hpp"

namespace vb::netmod::verbs {
namespace {

FlagSetting query_psn{Category::verbs, "verbs_query_psn", true,
                      "Ask the adapter how many packets a broken connection has received. Otherwise a "
                      "write or an atomic that was in flight on it ends the job."};
Counter recoveries{Category::verbs, "verbs_recoveries", "Connections that broke and were recovered."};
Counter replays{Category::verbs, "verbs_replays", "Requests of broken connections that were sent again."};
Counter lost_replies{Category::verbs, "verbs_lost_replies",
                     "Atomics that took effect, but whose earlier value a broken connection lost."};

constexpr std::uint32_t psn_mask = 0xffffff;

// Soft-RoCE may report a request that has run out of retries as flushed.
bool is_timeout(ibv_wc_status status) {
  return status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_WR_FLUSH_ERR;
}

// A replay would only fail again.
bool is_bad_access(ibv_wc_status status) {
  return status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_LEN_ERR;
}

const char* advice(ibv_wc_status status) {
  if (is_bad_access(status)) return bad_access_advice;
  return is_timeout(status) ? "that rank has ended, or the network between the two is down"
                            : "see the kernel's log on both hosts";
}

}  // namespace

std::string mtu_advice(std::size_t size) {
  return size <= 1024
             ? ""
             : "; if shorter messages arrive, a switch port's MTU is smaller than the adapters', so raise "
               "that or set VERBENA_VERBS_MTU=1024";
}

void Connection::fail(std::string_view cause) {
  endpoint_->fail(
      fmt::format("the connection to rank {} over {} is broken: {}", peer, context_.device.name, cause));
}

bool Connection::post_refused(int error) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  // Some providers refuse a request that others would flush. It then counts as posted.
  if (ibv_query_qp(qp_.get(), &attributes, IBV_QP_STATE, &unused) == 0 &&
      attributes.qp_state == IBV_QPS_ERR) {
    note_error({.wr_id = posted_, .status = IBV_WC_WR_FLUSH_ERR});
    context_.announce_deferred();
    return true;
  }
  if (std::byte* buffer = std::exchange(slot(posted_), {}).buffer) {
    context_.free_buffer(buffer);
    --buffers_;
    --unsignaled_buffers_;
    --context_.unsignaled_buffers_;
  }
  context_.atomic_.send_flags = IBV_SEND_SIGNALED;
  fail(fmt::format("ibv_post_send: {}; see the kernel's log on both hosts", errno_text(error)));
  return false;
}

void Connection::note_error(const ibv_wc& completion) {
  if (first_error_.status == IBV_WC_SUCCESS) first_error_ = completion;
  closing = context_.has_follow_up_ = true;
}

std::uint32_t Connection::size_of_failed_request() const {
  return is_timeout(first_error_.status) && first_error_.wr_id < posted_ ? log_[first_error_.wr_id].size : 0;
}

bool Connection::is_broken() const {
  if (first_error_.status != IBV_WC_SUCCESS) return true;
  // A loopback has no link to wait for, so its atomics get their replies first.
  return condemned && (peer != context_.self_ || completed_ >= reads_end_ || last_wqe_reached);
}

void Connection::take_receipt(const Receipt& receipt, bool peer_has_warned) {
  peer_warns_ = peer_has_warned || (receipt.had_error && context_.connector_.is_lower(endpoint()));
  receipt_ = receipt;
  condemned = closing = context_.has_follow_up_ = true;
}

void Connection::break_off() {
  // Both ends have had all they were sent, and only the last acknowledgement is lost.
  if (phase_ == Phase::close_sent && close_received_ && !receipt_) return release();
  if (Connector::recovers() && !is_bad_access(first_error_.status)) {
    VB_LOG(connect, "rank {} over {}, channel {}: broken with {} requests unfinished: {}", peer,
           context_.device.name, context_.channel, posted_ - completed_,
           first_error_.status != IBV_WC_SUCCESS ? ibv_wc_status_str(first_error_.status)
           : receipt_                            ? "that rank says so"
                                                 : "the port is down or the handshake has stalled");
    phase_ = Phase::broken;
    stop_posting();
    return stop_queue_pair();
  }
  if (context_.connector_.closing && is_timeout(first_error_.status) && completed_ >= reads_end_) {
    endpoint_->departed_ = true;
    leftover_status_ = Status::ok;
    return release();
  }
  if (first_error_.status == IBV_WC_SUCCESS)
    return fail(
        "that rank's end has failed; see its output, and give all ranks the same VERBENA_VERBS_RECOVERY");
  fail(fmt::format("{} (vendor code {:#x}); {}{}", ibv_wc_status_str(first_error_.status),
                   first_error_.vendor_err, advice(first_error_.status),
                   mtu_advice(size_of_failed_request())));
}

Receipt Connection::make_receipt() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  const bool answered = query_psn.get() && ibv_query_qp(qp_.get(), &attributes, IBV_QP_RQ_PSN, &unused) == 0;
  const std::uint32_t packets = (attributes.rq_psn - receive_psn_) & psn_mask;
  return {.serial = serial,
          .peer_serial = remote_qp_.serial,
          .messages = messages_received(),
          .packets = packets,
          .rail = context_.device.rail,
          .exists = true,
          .counts_packets = answered && (packets != 0 || context_.device.reports_live_psn()),
          .had_error = first_error_.status != IBV_WC_SUCCESS};
}

// Nothing if the receipt counts fewer messages than have completed, or more than were posted.
std::optional<Connection::Executed> Connection::executed_range(const Receipt& receipt) const {
  if (!receipt.exists) return Executed{completed_, completed_};
  std::uint32_t messages = receipt.messages - log_.messages();
  std::uint32_t packets = receipt.packets - log_.packets();
  for (std::uint64_t number = completed_; number < posted_; ++number) {
    messages += log_[number].is_message() ? 1 : 0;
    packets += log_.packets(log_[number].size);
  }
  // Both now count from `completed_`. The messages alone show that the end lies between two of them.
  std::uint64_t low = completed_, high = completed_;
  for (; high < posted_ && (messages != 0 || !log_[high].is_message()); ++high) {
    if (log_[high].is_message()) --messages, low = high + 1;
  }
  std::uint64_t end = completed_;
  for (packets &= psn_mask; end < posted_ && packets >= log_.packets(log_[end].size); ++end)
    packets -= log_.packets(log_[end].size);
  if (messages != 0) return std::nullopt;
  const bool is_credible =
      receipt.counts_packets && low <= end && end <= high && (end < posted_ || packets == 0);
  return is_credible ? Executed{end, end, packets} : Executed{low, high};
}

// Takes from the request's slot whatever the tunnel will see to.
void Connection::replay(VerbsEndpoint& to, std::uint64_t number, const Executed& executed) {
  RequestLog::Entry& entry = log_[number];
  Slot& request = slot(number);
  void* const result = std::exchange(request.result, nullptr);
  Tunnel& tunnel = to.tunnel();
  if (number < executed.low && !entry.only_reads()) {
    if (entry.is_atomic() && result != nullptr) {
      request.completion->status = Status::reply_lost;
      lost_replies.add_on(context_.channel);
    }
  } else if (entry.relayed) {
    request.completion->status = Status::cancelled;
  } else if (entry.opcode == IBV_WR_RDMA_READ ? request.completion != nullptr : entry.size != 0) {
    // The target may have seen the start of a write, and stored something else there.
    const bool is_begun = number == executed.high && entry.opcode == IBV_WR_RDMA_WRITE;
    tunnel.replay(to, entry, is_begun ? log_.bytes(executed.packets) : 0, context_.device.rail,
                  request.buffer != nullptr, result, std::exchange(request.completion, nullptr));
    replays.add_on(context_.channel);
  }
  if (request.flush != nullptr) tunnel.replay_flush(to, *std::exchange(request.flush, nullptr));
}

void Connection::warn_of_break(VerbsEndpoint& first) {
  if (first_error_.status == IBV_WC_SUCCESS || peer_warns_ || context_.connector_.closing ||
      first.context().has_warned())
    return;
  PortWatch& port = context_.connector_.port();
  port.warn(fmt::format(
      "a connection from {} to rank {} broke ({}) and was recovered; check the links between them{}",
      port.port_and_host(), peer, ibv_wc_status_str(first_error_.status),
      mtu_advice(size_of_failed_request())));
}

bool Connection::recover() {
  const bool only_reads = context_.device.rail != 0;
  // The peer may have called this rail alone, and then this end has posted nothing.
  VerbsEndpoint* const first = only_reads ? context_.first_rail_->find(peer) : endpoint_;
  if (first != nullptr && !std::exchange(receipt_sent_, true))
    first->tunnel().send_receipt(*first, make_receipt());
  // A peer may finish once it has what it needs, and is then not there to repeat a lost acknowledgement.
  const bool departed = !only_reads && !receipt_ && first->departed_ && completed_ >= reads_end_;
  if (!only_reads && !receipt_ && !departed) return false;
  if (first != nullptr && !departed) {
    const std::optional<Executed> range = executed_range(only_reads ? Receipt{} : *receipt_);
    if (!range) {
      fail(
          "the adapter has reported a message as delivered that was not; see the kernel's log on both hosts");
      return false;
    }
    const Executed& executed = *range;
    for (std::uint64_t number = executed.low; number < executed.high; ++number) {
      if (log_[number].only_reads()) continue;
      fail(
          "a write or an atomic was in flight, and that rank's adapter does not tell whether it took effect; "
          "repair the link, or raise VERBENA_VERBS_ACK_TIMEOUT so that the retries outlast its failures");
      return false;
    }
    VB_LOG(connect, "rank {} over {}, channel {}: recovered, {} of {} unfinished requests had been executed",
           peer, context_.device.name, context_.channel, executed.low - completed_, posted_ - completed_);
    for (std::uint64_t number = completed_; number < posted_; ++number) replay(*first, number, executed);
    recoveries.add_on(context_.channel);
    warn_of_break(*first);
  }
  leftover_status_ = Status::ok;
  leave_endpoint();
  return true;
}

}  // namespace vb::netmod::verbs
