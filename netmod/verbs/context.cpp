#include "netmod/verbs/context.hpp"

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

VerbsContext::VerbsContext(const Device& device, Connector& connector, const Job& job, unsigned channel,
                           QueueSizes sizes, Receiver& receiver, VerbsContext* second)
    : Context(receiver),
      device(device),
      channel(channel),
      connector_(connector),
      second_rail_(second),
      self_(job.self),
      peers_(job.size),
      sizes_(sizes),
      cq_room_(cq_entries(device, sizes) - sizes.receives),
      unsignaled_allowance_(std::max(cq_room_ / 2, 1U)),
      sges_(device.capabilities.max_segments),
      batch_(std::min<std::size_t>(sizes.receives / 8, poll_batch)),
      arena_(device.pd.get(), sizes.bytes(), IBV_ACCESS_LOCAL_WRITE),
      events_(own(ibv_create_comp_channel(device.context.get()), "ibv_create_comp_channel")),
      cq_(own(ibv_create_cq(device.context.get(), static_cast<int>(cq_entries(device, sizes)), nullptr,
                            events_.get(), 0),
              "ibv_create_cq")),
      wake_fd_(own(eventfd(0, EFD_CLOEXEC), "eventfd")),
      epoll_fd_(second != nullptr ? any_of({events_->fd, wake_fd_.get(), second->descriptor()})
                                  : any_of({events_->fd, wake_fd_.get()})),
      table_(job.size) {
  if (second != nullptr) second->first_rail_ = this;
  ibv_srq_init_attr init_attr{.attr = {.max_wr = sizes.receives, .max_sge = 1}};
  srq_ = own(ibv_create_srq(device.pd.get(), &init_attr), "ibv_create_srq");

  sge_.lkey = staging_sge_.lkey = atomic_sge_.lkey = arena_.mr().lkey;
  staging_sge_.addr = address_of(staging_.data());
  ibv_recv_wr* next = nullptr;
  for (auto each = batch_.rbegin(); each != batch_.rend(); next = &each++->request) {
    *each = {{.next = next, .sg_list = &each->sge, .num_sge = 1}, {0, QueueSizes::buffer_bytes, sge_.lkey}};
  }
  for (std::uint32_t i = 0; i < sizes.receives; ++i) release_receive(i);
  for (std::uint32_t i = 0; i < sizes.sends; ++i) free_buffers_.push_back(buffer(sizes.receives + i));
  connector_.attach(*this);
}

VerbsContext::~VerbsContext() {
  connector_.detach(*this);
  // The service thread may be announcing an event of a queue pair until that is destroyed.
  connections_.clear();
}

std::uint32_t VerbsContext::credits_per_peer() const {
  return std::min(sizes_.receives / 2, Immediate::most_credits);
}

Endpoint& VerbsContext::endpoint(Peer peer) { return connection(peer); }

Connection& VerbsContext::connection(Peer peer) {
  Connection* known = find(peer);
  return known != nullptr && known->stage == Stage::ready ? *known : connector_.connect(*this, peer);
}

Connection& VerbsContext::add(Peer peer) {
  Connection& added = *connections_.emplace_back(std::make_unique<Connection>(*this, peer));
  table_.set(peer, &added);
  return added;
}

bool VerbsContext::progress() {
  const bool second =
      second_rail_ != nullptr &&
      (!second_rail_->opened_.empty() || second_rail_->has_deferred_.load(std::memory_order_relaxed)) &&
      second_rail_->poll_own();
  return poll_own() || second;
}

bool VerbsContext::poll_own() {
  std::array<ibv_wc, poll_batch> completions;
  const int count = ibv_poll_cq(cq_.get(), poll_batch, completions.data());
  if (count <= 0) {
    if (count < 0) report_device_failure("its completion queue cannot be read");
    return has_deferred_.load(std::memory_order_relaxed) && run_deferred();
  }
  for (const ibv_wc& completion : std::span(completions.data(), count)) {
    if (const auto peer = Connection::peer_of(completion.wr_id)) {
      find(*peer)->complete(completion);
    } else {
      receive(completion);
    }
  }
  if (!credit_return_waits_.empty()) [[unlikely]]
    std::erase_if(credit_return_waits_, [](Connection* connection) { return connection->return_credits(); });
  return true;
}

[[gnu::always_inline]] inline void VerbsContext::receive(const ibv_wc& completion) {
  const Immediate immediate{completion.imm_data};
  const Peer from = immediate.sender();
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    // A queue pair that closes flushes the receive that it was filling. The sender, if alive, gets an error
    // of its own.
    if (completion.status != IBV_WC_WR_FLUSH_ERR)
      report_device_failure(fmt::format("a receive has ended with {}", ibv_wc_status_str(completion.status)));
    return release_receive(completion.wr_id);
  }
  Connection* connection = from < peers_ ? find(from) : nullptr;
  if (connection == nullptr || !connection->usable()) [[unlikely]] {
    if (connection == nullptr) report_device_failure("it has received a message from no known rank");
    return release_receive(completion.wr_id);
  }
  connection->add_credits(immediate.credits());
  if (completion.byte_len < sizeof(Header)) return release_receive(completion.wr_id);

  const std::byte* message = buffer(completion.wr_id);
  receiver.handlers[immediate.type()](receiver, from, load<Header>(message),
                                      {message + sizeof(Header), completion.byte_len - sizeof(Header)});
  release_receive(completion.wr_id);
  connection->count_credit();
}

void VerbsContext::release_receive(std::uint64_t index) {
  Receive& next = batch_[batched_];
  next.request.wr_id = index;
  next.sge.addr = address_of(buffer(index));
  if (++batched_ < batch_.size()) return;
  batched_ = 0;
  ibv_recv_wr* refused = nullptr;
  if (const int error = ibv_post_srq_recv(srq_.get(), &batch_.front().request, &refused)) {
    report_device_failure("it has refused a receive buffer: " + errno_text(error));
  }
}

void VerbsContext::defer_failure(Failure failure) {
  {
    const std::lock_guard guard(failures_mutex_);
    failures_.push_back(std::move(failure));
  }
  announce_deferred();
}

void VerbsContext::announce_deferred() {
  has_deferred_ = true;
  wake();
}

// Called only right after a poll has found the completion queue empty.
bool VerbsContext::run_deferred() {
  has_deferred_ = false;
  for (Connection* connection : std::exchange(flushed_, {})) connection->destroy_qp();
  std::erase_if(closing_, [this](Connection* connection) {
    const bool reached = connection->last_wqe_reached;
    if (reached) flushed_.push_back(connection);
    return reached;
  });
  if (!flushed_.empty()) announce_deferred();
  std::unique_lock guard(failures_mutex_);
  std::vector<Failure> failures = std::exchange(failures_, {});
  guard.unlock();
  for (Failure& failure : failures) {
    failure.peer == Failure::all_peers ? report_failure_of_all(std::move(failure.reason))
                                       : find(failure.peer)->fail(std::move(failure.reason));
  }
  return true;
}

void VerbsContext::report_device_failure(std::string reason) {
  report_failure_of_all(fmt::format("{} has failed: {}; see the kernel's log", device.name, reason));
}

void VerbsContext::arm() {
  if (second_rail_ != nullptr) second_rail_->arm();
  if (const int error = ibv_req_notify_cq(cq_.get(), 0)) {
    report_device_failure("it cannot announce completions: " + errno_text(error));
  }
}

void VerbsContext::disarm() {
  if (second_rail_ != nullptr) second_rail_->disarm();
  consume_events(*events_);
  eventfd_t unused = 0;
  eventfd_read(wake_fd_.get(), &unused);
}

void VerbsContext::wake() const { eventfd_write(wake_fd_.get(), 1); }

bool VerbsContext::drained() {
  bool all = true;
  for (Connection* connection : opened_) all &= connection->drained();
  return all;
}

}  // namespace vb::netmod::verbs
