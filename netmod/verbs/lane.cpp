#include "netmod/verbs/lane.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "netmod/verbs/connection.hpp"
#include "netmod/verbs/connector.hpp"

namespace vb::netmod::verbs {
namespace {

constexpr int poll_batch = 16;

// Drivers add one entry and round up to a power of two.
std::uint32_t cq_entries(const Device& device, QueueSizes sizes) {
  return std::min<std::uint32_t>(std::max(16 * sizes.receives, 2 * sizes.depth) - 1,
                                 device.attributes.max_cqe);
}

}  // namespace

Lane::Lane(const Device& device, Connector& connector, const Job& job, unsigned channel, QueueSizes sizes,
           Receiver& receiver, Lane* second)
    : device(device),
      channel(channel),
      connector_(connector),
      receiver_(receiver),
      second_(second),
      self_(job.self),
      peers_(job.size),
      sizes_(sizes),
      room_(cq_entries(device, sizes) - sizes.receives),
      to_signal_(std::max(room_ / 2, 1U)),
      pieces_(device.limits.max_segments),
      batch_(std::min<std::size_t>(sizes.receives / 8, poll_batch)),
      arena_(device.pd.get(), sizes.bytes(), IBV_ACCESS_LOCAL_WRITE),
      events_(own(ibv_create_comp_channel(device.context.get()), "ibv_create_comp_channel")),
      cq_(own(ibv_create_cq(device.context.get(), static_cast<int>(cq_entries(device, sizes)), nullptr,
                            events_.get(), 0),
              "ibv_create_cq")),
      news_(own(eventfd(0, EFD_CLOEXEC), "eventfd")),
      sleep_(second != nullptr ? any_of({events_->fd, news_.get(), second->descriptor()})
                               : any_of({events_->fd, news_.get()})),
      table_(static_cast<Connection**>(std::calloc(job.size, sizeof(void*)))) {
  if (!table_) throw std::bad_alloc();
  ibv_srq_init_attr shape{.attr = {.max_wr = sizes.receives, .max_sge = 1}};
  srq_ = own(ibv_create_srq(device.pd.get(), &shape), "ibv_create_srq");

  piece_.lkey = staged_.lkey = word_.lkey = arena_.mr().lkey;
  staged_.addr = address_of(staging_.data());
  ibv_recv_wr* next = nullptr;
  for (auto each = batch_.rbegin(); each != batch_.rend(); next = &each++->request) {
    *each = {{.next = next, .sg_list = &each->piece, .num_sge = 1},
             {0, QueueSizes::buffer_bytes, piece_.lkey}};
  }
  for (std::uint32_t i = 0; i < sizes.receives; ++i) release_receive(i);
  for (std::uint32_t i = 0; i < sizes.sends; ++i) free_buffers_.push_back(buffer(sizes.receives + i));
  connector_.attach(*this);
}

Lane::~Lane() { connector_.detach(*this); }

std::uint32_t Lane::credits_per_peer() const {
  return std::min(sizes_.receives / 2, Immediate::most_credits);
}

Endpoint& Lane::endpoint(Peer peer) {
  Connection* known = find(peer);
  return known != nullptr && known->stage == Stage::ready ? *known : connector_.connect(*this, peer);
}

Connection& Lane::add(Peer peer) {
  Connection& added = *connections_.emplace_back(std::make_unique<Connection>(*this, peer));
  std::atomic_ref(table_[peer]).store(&added, std::memory_order_release);
  return added;
}

bool Lane::poll() {
  const bool second = second_ != nullptr && !second_->opened_.empty() && second_->poll_own();
  return poll_own() || second;
}

bool Lane::poll_own() {
  std::array<ibv_wc, poll_batch> completions;
  const int count = ibv_poll_cq(cq_.get(), poll_batch, completions.data());
  if (count == 0) return false;
  if (count < 0) abort_job("{} has failed: its completion queue cannot be read", device.name);
  for (const ibv_wc& completion : std::span(completions.data(), count)) {
    if (const auto peer = Connection::peer_of(completion.wr_id)) {
      find(*peer)->complete(completion);
    } else {
      receive(completion);
    }
  }
  if (!owing_.empty()) [[unlikely]]
    std::erase_if(owing_, [](Connection* connection) { return connection->repay(); });
  return true;
}

[[gnu::always_inline]] inline void Lane::receive(const ibv_wc& completion) {
  const Immediate immediate{completion.imm_data};
  const Peer from = immediate.sender();
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    // A connection that closes gives back the buffer it was filling. Its sender learns of that, if it lives.
    if (completion.status == IBV_WC_WR_FLUSH_ERR) return release_receive(completion.wr_id);
    abort_job("a receive on {} has failed: {}", device.name, ibv_wc_status_str(completion.status));
  }
  Connection* connection = from < peers_ ? find(from) : nullptr;
  if (connection == nullptr) [[unlikely]]
    abort_job("{} has received a message from no known rank", device.name);
  connection->heard(immediate.credits());
  if (completion.byte_len < sizeof(Header)) return release_receive(completion.wr_id);

  const std::byte* message = buffer(completion.wr_id);
  receiver_.handlers[immediate.type()](receiver_, from, load<Header>(message),
                                       {message + sizeof(Header), completion.byte_len - sizeof(Header)});
  release_receive(completion.wr_id);
  connection->owe_credit();
}

void Lane::release_receive(std::uint64_t index) {
  Receive& next = batch_[batched_];
  next.request.wr_id = index;
  next.piece.addr = address_of(buffer(index));
  if (++batched_ < batch_.size()) return;
  batched_ = 0;
  ibv_recv_wr* refused = nullptr;
  if (const int error = ibv_post_srq_recv(srq_.get(), &batch_.front().request, &refused)) {
    abort_job("{} has refused a receive buffer: {}", device.name, errno_text(error));
  }
}

void Lane::arm() {
  if (second_ != nullptr) second_->arm();
  if (const int error = ibv_req_notify_cq(cq_.get(), 0)) {
    abort_job("{} cannot announce completions: {}", device.name, errno_text(error));
  }
}

void Lane::disarm() {
  if (second_ != nullptr) second_->disarm();
  consume_events(*events_);
  eventfd_t unused = 0;
  eventfd_read(news_.get(), &unused);
}

void Lane::wake() const { eventfd_write(news_.get(), 1); }

bool Lane::drained() {
  bool all = true;
  for (Connection* connection : opened_) all &= connection->drained();
  return all;
}

}  // namespace vb::netmod::verbs
