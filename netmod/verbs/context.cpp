#include "netmod/verbs/context.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/random.hpp"
#include "netmod/verbs/connection.hpp"
#include "netmod/verbs/connector.hpp"

namespace vb::netmod::verbs {
namespace {

constexpr int poll_batch = 16;

std::uint32_t most_receives(QueueSizes sizes) {
  return sizes.receives + sizes.connections * QueueSizes::receives_per_connection;
}
std::uint32_t all_receives(QueueSizes sizes) {
  return most_receives(sizes) +
         std::max(sizes.of_datagrams(IBV_MTU_4096).receives, UdTransport::Sizes::most_second_receives);
}
std::uint32_t cq_entries(const Device& device, QueueSizes sizes) {
  return std::min<std::uint32_t>(all_receives(sizes) + std::max(8 * sizes.receives, 2 * sizes.depth),
                                 device.attributes.max_cqe);
}
// A quarter of the first buffers is set aside, so that the first few connections register nothing.
std::uint32_t first_indices(QueueSizes sizes) {
  return std::clamp(sizes.receives / 4 / QueueSizes::receives_per_connection, 1U, sizes.connections);
}
// The ranks of a node and their channels take the device's interrupt vectors in turn.
int interrupt_vector(const Device& device, const Job& job, unsigned channel) {
  const auto local_rank = std::ranges::lower_bound(job.neighbours, job.self) - job.neighbours.begin();
  return static_cast<int>((local_rank + channel * job.neighbours.size()) %
                          std::max(device.context->num_comp_vectors, 1));
}

}  // namespace

UdTransport::Sizes QueueSizes::of_datagrams(ibv_mtu mtu) const {
  // Queues this small are short of locked memory.
  const ibv_mtu longest = receives > 2 * fewest_receives ? IBV_MTU_4096 : IBV_MTU_1024;
  return {std::clamp(sends / 2, 2U, 64U), std::min(receives, 128U), std::min(mtu, longest)};
}

VerbsContext::VerbsContext(const Device& device, Connector& connector, const Job& job, unsigned channel,
                           QueueSizes sizes, Receiver& receiver, std::vector<VerbsContext*> other_rails)
    : Context(receiver),
      device(device),
      channel(channel),
      connector_(connector),
      other_rails_(std::move(other_rails)),
      self_(job.self),
      sizes_(sizes),
      epoch_(connector.pool().epoch),
      cq_room_(cq_entries(device, sizes) - all_receives(sizes)),
      all_cq_room_(cq_room_),
      unsignaled_allowance_(std::max(cq_room_ / 2, 1U)),
      unwritten_(random_number()),
      sges_(device.capabilities.max_segments),
      batch_(std::min<std::size_t>(sizes.receives / 8, poll_batch)),
      spare_credits_(sizes.receives - batch_.size() -
                     first_indices(sizes) * QueueSizes::receives_per_connection),
      all_spare_credits_(spare_credits_),
      provided_indices_(first_indices(sizes)),
      arena_(device.pd.get(), (sizes.receives + sizes.sends) * QueueSizes::buffer_bytes + cache_line,
             IBV_ACCESS_LOCAL_WRITE),
      events_(own(ibv_create_comp_channel(device.context.get()), "ibv_create_comp_channel")),
      cq_(device, cq_entries(device, sizes), events_.get(), interrupt_vector(device, job, channel)),
      wake_fd_(own(eventfd(0, EFD_CLOEXEC), "eventfd")),
      epoll_fd_(any_of({events_->fd, wake_fd_.get()})),
      placeholder_(std::make_unique<Connection>(*this)),
      table_(job.size + job.most_remote_job_peers),
      connections_(sizes.connections) {
  ibv_srq_init_attr init_attr{.attr = {.max_wr = most_receives(sizes), .max_sge = 1}};
  srq_ = own(ibv_create_srq(device.pd.get(), &init_attr), "ibv_create_srq");
  VerbsContext* const second = rail(1);
  if (device.rail == 0) {
    const auto mtu =
        std::min(device.location.mtu, (second != nullptr ? second->device : device).location.mtu);
    ud_.emplace(*this, sizes.of_datagrams(static_cast<ibv_mtu>(mtu)),
                CompletionQueue::datagram_receive << CompletionQueue::tag_shift);
    ud_address_ = ud_->address();
  }

  sge_.lkey = staging_sge_.lkey = atomic_sge_.lkey = arena_.mr().lkey;
  staging_sge_.addr = address_of(staging_.data());
  ibv_recv_wr* next = nullptr;
  for (auto each = batch_.rbegin(); each != batch_.rend(); next = &*each++)
    *each = {.next = next, .num_sge = 1};
  receives_.reserve(most_receives(sizes));
  add_receives(arena_, sizes.receives);
  for (std::uint32_t i = 0; i < sizes.sends; ++i)
    free_buffer(arena_.data() + (sizes.receives + i) * QueueSizes::buffer_bytes);
  check(ibv_req_notify_cq(cq_.get(), 1), "ibv_req_notify_cq");
  VB_LOG(device, "{}, channel {}: interrupt vector {} of {}, polled by {}", device.name, channel,
         interrupt_vector(device, job, channel), device.context->num_comp_vectors,
         cq_.is_extended() ? "ibv_cq_ex" : "ibv_poll_cq");
  for (VerbsContext* other : other_rails_) {
    add_to(epoll_fd_, other->descriptor());
    other->first_rail_ = this;
  }
  if (second != nullptr) second->ud_address_ = ud_->address(true);
  connector_.attach(*this);
}

VerbsContext::~VerbsContext() { connector_.detach(*this); }

VerbsContext* VerbsContext::rail(unsigned number) {
  if (number == 0) return this;
  return number <= other_rails_.size() ? other_rails_[number - 1] : nullptr;
}

bool VerbsContext::has_warned() const {
  return connector_.port().has_warned() || std::ranges::any_of(other_rails_, &VerbsContext::has_warned);
}

void VerbsContext::add_receives(const RegisteredArena& arena, std::uint32_t count) {
  for (std::uint32_t i = 0; i < count; ++i) {
    receives_.push_back(
        {address_of(arena.data() + i * QueueSizes::buffer_bytes), QueueSizes::buffer_bytes, arena.mr().lkey});
    ibv_recv_wr request{.wr_id = receives_.size() - 1, .sg_list = &receives_.back(), .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_srq_recv(srq_.get(), &request, &refused), "ibv_post_srq_recv");
  }
}

VerbsEndpoint& VerbsContext::endpoint(Peer peer) {
  VerbsEndpoint* known = find(peer);
  return known != nullptr ? *known : connector_.look_up(*this, peer);
}

VerbsEndpoint& VerbsContext::add(Peer peer, const RemoteRails& rails, const Address& address,
                                 UdAddress second_rail) {
  VerbsEndpoint& added = endpoints_.emplace_back(*this, peer, rails, address, second_rail);
  table_.set(peer, &added);
  return added;
}

std::unique_ptr<Connection> VerbsContext::make_connection(VerbsEndpoint& endpoint, std::uint32_t serial,
                                                          std::uint32_t psn) {
  std::uint32_t index = 0;
  while (connections_[index] != nullptr) ++index;
  if (index == provided_indices_) {
    constexpr std::uint32_t count = QueueSizes::receives_per_connection;
    add_receives(
        extra_.emplace_back(device.pd.get(), count * QueueSizes::buffer_bytes, IBV_ACCESS_LOCAL_WRITE),
        count);
    ++provided_indices_;
  }
  return std::make_unique<Connection>(*this, endpoint, index, serial, psn);
}

bool VerbsContext::may_execute() const {
  for (std::uint32_t index = 0; index < provided_indices_; ++index) {
    if (connections_[index] != nullptr && connections_[index]->may_execute()) return true;
  }
  return false;
}

void VerbsContext::pass(Connection& connection) {
  passed_.push_back(&connection);
  has_passed_ = true;
  announce_deferred();
}

std::vector<Connection*> VerbsContext::take_passed() {
  has_passed_ = false;
  return std::exchange(passed_, {});
}

void VerbsContext::open_ready_connections() {
  if (!has_passed_) return;
  for (Connection* connection : connector_.hand_over(*this))
    connection->discarded ? connection->release() : connection->open();
}

bool VerbsContext::progress() {
  const bool others = !other_rails_.empty() && poll_other_rails();
  return poll_own() || others;
}

// All that the peer has sent is in the completion queue by now, and so within that many entries.
void VerbsContext::peer_ended(Peer peer) {
  for (int left = cq_.get()->cqe; left >= 0 && progress();) left -= poll_batch;
  if (VerbsEndpoint* known = find(peer)) known->close();
}

// An idle rail is not polled. Whatever a peer sends there is solicited, and so asks for a poll.
bool VerbsContext::poll_other_rails() {
  bool progressed = false;
  for (VerbsContext* other : other_rails_) {
    if (other->cq_room_ != other->all_cq_room_ || other->has_datagrams_ ||
        other->has_deferred_.load(std::memory_order_relaxed))
      progressed |= other->poll_own();
  }
  return progressed;
}

// This comes before the poll, since the flag may stand for a completion that an earlier poll was too soon to
// find. Only a poll arms the queue again, because an adapter raises the event anew until that is taken.
bool VerbsContext::take_deferred() {
  has_deferred_ = false;
  if (disarmed_.exchange(false)) ibv_req_notify_cq(cq_.get(), 1);
  return true;
}

bool VerbsContext::poll_own() {
  const bool deferred = has_deferred_.load(std::memory_order_relaxed) && take_deferred();
  int count = 0;
  bool has_datagrams = false;
  for (ibv_wc completion; count < poll_batch; ++count) {
    if (const int found = cq_.poll(completion); found <= 0) {
      if (found < 0) report_device_failure("its completion queue cannot be read");
      break;
    }
    const std::uint64_t tag = completion.wr_id >> CompletionQueue::tag_shift;
    if (tag == CompletionQueue::shared_receive) [[likely]] {
      receive(completion);
    } else if (tag == CompletionQueue::datagram_receive) {
      has_datagrams = true;
      first_rail().ud_->receive(completion, !ud_);
    } else if (Connection* connection = connections_[tag - 1]) {
      connection->complete(completion);
    }
  }
  if (count == 0 && !deferred) return false;
  if (has_datagrams) first_rail().follow_datagrams();
  if (!control_waits_.empty()) [[unlikely]]
    std::erase_if(control_waits_, [](Connection* connection) { return connection->send_controls(); });
  if (deferred || has_follow_up_) [[unlikely]] {
    if (deferred && count == poll_batch) announce_deferred();
    run_deferred(count < poll_batch);
  }
  return true;
}

// What the tunnel sends carries the acknowledgements, so it goes first.
void VerbsContext::follow_datagrams() {
  tunnel_.advance();
  ud_->send_acks();
}

bool VerbsContext::admit(Connection* connection) {
  if (connection == nullptr) {
    report_device_failure("it has received a message on no known connection");
    return false;
  }
  connector_.confirm(connection->endpoint(), connection->serial, connection->remote_qp().serial);
  open_ready_connections();
  return connection->receives();
}

[[gnu::always_inline]] inline void VerbsContext::receive(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    // A queue pair that closes, or that gets a packet out of sequence, ends the receive that it was filling.
    // The sender, if alive, gets an error of its own.
    if (completion.status != IBV_WC_WR_FLUSH_ERR && completion.status != IBV_WC_REM_INV_REQ_ERR)
      report_device_failure(fmt::format("a receive has ended with {}", ibv_wc_status_str(completion.status)));
    return release_receive(completion.wr_id);
  }
  const Immediate immediate{completion.imm_data};
  Connection* connection = immediate.index() < sizes_.connections ? connections_[immediate.index()] : nullptr;
  if ((connection == nullptr || !connection->receives()) && !admit(connection)) [[unlikely]]
    return release_receive(completion.wr_id);
  // Soft-RoCE can deliver a message twice, if it repeats packets whose acknowledgements are only late.
  if (!immediate.has_number(connection->messages_received())) [[unlikely]] {
    connection->fail(
        "the adapter has repeated or lost a message; on Soft-RoCE, raise VERBENA_VERBS_ACK_TIMEOUT");
    return release_receive(completion.wr_id);
  }
  if (completion.byte_len < sizeof(Header)) [[unlikely]] {
    release_receive(completion.wr_id);
    return connection->handle_control(immediate);
  }
  connection->add_credits(immediate.credits());
  const auto* message = reinterpret_cast<const std::byte*>(receives_[completion.wr_id].addr);
  receiver.handlers[immediate.type()](receiver, connection->peer, load<Header>(message),
                                      {message + sizeof(Header), completion.byte_len - sizeof(Header)});
  release_receive(completion.wr_id);
  connection->count_handled(immediate);
}

void VerbsContext::release_receive(std::uint64_t index) {
  ibv_recv_wr& next = batch_[batched_];
  next.wr_id = index;
  next.sg_list = &receives_[index];
  if (++batched_ < batch_.size()) return;
  batched_ = 0;
  ibv_recv_wr* refused = nullptr;
  if (const int error = ibv_post_srq_recv(srq_.get(), batch_.data(), &refused)) {
    report_device_failure("it has refused a receive buffer: " + errno_text(error));
  }
}

void VerbsContext::defer_failure(Failure failure) {
  {
    const std::lock_guard guard(deferred_mutex_);
    failures_.push_back(std::move(failure));
  }
  announce_deferred();
}

void VerbsContext::defer_doubt(VerbsEndpoint& endpoint) {
  {
    const std::lock_guard guard(deferred_mutex_);
    if (std::ranges::count(doubts_, &endpoint) == 0) doubts_.push_back(&endpoint);
  }
  announce_deferred();
}

void VerbsContext::announce_deferred() {
  if (has_deferred_.exchange(true)) return;
  eventfd_write(wake_fd_.get(), 1);
  connector_.wake_service_thread();
}

bool VerbsContext::wants_poll() const {
  return has_deferred_ || std::ranges::any_of(other_rails_, &VerbsContext::wants_poll);
}

void VerbsContext::run_deferred(bool queue_was_empty) {
  has_follow_up_ = false;
  const Clock::time_point now = Clock::now();
  alarm_.expire(now);
  open_ready_connections();
  // A connection that ends moves the last one to its place, and a callback may add others.
  for (std::size_t place = active_.size(); place-- > 0;) {
    Connection& connection = *active_[place];
    if (!connection.advance_close(now, queue_was_empty ? UINT32_MAX : poll_batch)) continue;
    active_[place] = active_.back();
    active_.pop_back();
    std::erase(control_waits_, &connection);
    connector_.retire(connection);
  }
  first_rail().ud_->run_timers(now);
  first_rail().follow_datagrams();
  std::unique_lock guard(deferred_mutex_);
  std::vector<Failure> failures = std::exchange(failures_, {});
  const std::vector<VerbsEndpoint*> doubts = std::exchange(doubts_, {});
  guard.unlock();
  for (VerbsEndpoint* endpoint : doubts) endpoint->doubt();
  for (Failure& failure : failures) {
    failure.peer == Failure::all_peers ? report_failure_of_all(std::move(failure.reason))
                                       : find(failure.peer)->fail(std::move(failure.reason));
  }
}

void VerbsContext::report_device_failure(std::string reason) {
  report_failure_of_all(fmt::format("{} has failed: {}; see the kernel's log", device.name, reason));
}

// The completion queue of an application's channel or of any rail but the first is always armed for solicited
// messages and errors, which ask for a poll. The service thread sleeps on its own first rail anyway.
std::vector<int> VerbsContext::service_descriptors() const {
  return is_always_armed() ? std::vector{alarm_.descriptor(), events_->fd} : std::vector{alarm_.descriptor()};
}

void VerbsContext::serve(int descriptor) {
  if (descriptor == events_->fd) return take_events();
  if (descriptor != alarm_.descriptor()) return;
  alarm_.silence();
  announce_deferred();
}

void VerbsContext::take_events() {
  if (!consume_events(*events_) || !is_always_armed()) return;
  disarmed_ = true;
  announce_deferred();
}

void VerbsContext::arm() {
  for (VerbsContext* other : other_rails_) other->arm();
  if (const int error = ibv_req_notify_cq(cq_.get(), 0)) {
    report_device_failure("it cannot announce completions: " + errno_text(error));
  }
}

void VerbsContext::disarm() {
  for (VerbsContext* other : other_rails_) other->disarm();
  take_events();
  eventfd_t unused = 0;
  eventfd_read(wake_fd_.get(), &unused);
}

bool VerbsContext::drained() {
  bool all = ud_->drained() && tunnel_.drained();
  for (std::size_t place = 0; place < active_.size(); ++place) all &= active_[place]->drained();
  return all;
}

}  // namespace vb::netmod::verbs
