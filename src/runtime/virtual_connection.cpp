#include "runtime/virtual_connection.hpp"

#include <vector>

#include "runtime/runtime.hpp"

namespace vb::runtime {

class VirtualConnection::CopiedMessage final : public Outgoing {
 public:
  CopiedMessage(Message type, netmod::Header header, Bytes payload)
      : type_(type), header_(header), payload_(payload.begin(), payload.end()) {}
  bool advance(VirtualConnection& vc) override { return vc.send_or_drop(type_, header_, payload_); }
  void sent() override { delete this; }
  void abandoned() override { delete this; }

 private:
  Message type_;
  netmod::Header header_;
  std::vector<std::byte> payload_;
};

void VirtualConnection::submit_copy(Message type, netmod::Header header, Bytes payload, Priority priority) {
  auto& copy = *new CopiedMessage(type, header, payload);
  copy.priority = priority;
  submit(copy);
}

Outgoing* VirtualConnection::next_queued() const {
  if (idle()) return nullptr;
  return std::ranges::find(backlog_->sends, false, &List<Outgoing>::empty)->front();
}

void VirtualConnection::submit(Outgoing& outgoing) {
  Channel& owner = channel();
  owner.assert_guarded();
  // This may throw, so it comes before any part of the message has left.
  if (owner.spare_backlogs_.empty()) [[unlikely]]
    owner.spare_backlogs_.push_back(owner.backlogs_.emplace_back());
  const bool first = idle() || outgoing.priority < next_queued()->priority;
  if (first && outgoing.advance(*this)) return outgoing.sent();
  if (idle()) {
    backlog_ = owner.spare_backlogs_.pop_front();
    backlog_->vc = this;
    owner.stalled_.push_back(*backlog_);
    if (owner.index == Channel::service_index) wake_service_thread();
  }
  backlog_->sends[outgoing.priority].push_back(outgoing);
  ++backlog_->queued;
  check_peer();
}

void VirtualConnection::check_peer() {
  if (!endpoint.usable()) [[unlikely]]
    channel().revisit_failure(peer);
}

void VirtualConnection::withdraw(Outgoing& outgoing) {
  VB_ASSERT(!idle() && backlog_->queued > 0);
  backlog_->sends[outgoing.priority].remove(outgoing);
  if (--backlog_->queued == 0) backlog_ = nullptr;
}

bool VirtualConnection::drain() {
  const std::uint32_t before = shared_.commits;
  bool finished = false;
  for (Outgoing* next = nullptr; (next = next_queued()) != nullptr && next->advance(*this); finished = true) {
    withdraw(*next);
    next->sent();
  }
  return finished || shared_.commits != before;
}

void VirtualConnection::prepare_retry() {
  if (Outgoing* next = next_queued()) next->prepare_retry(*this);
}

void VirtualConnection::abandon_backlog() {
  while (Outgoing* next = next_queued()) {
    withdraw(*next);
    next->abandoned();
  }
}

}  // namespace vb::runtime
