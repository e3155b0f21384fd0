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
  for (const List<Outgoing>& backlog : backlog_) {
    if (!backlog.empty()) return backlog.front();
  }
  return nullptr;
}

void VirtualConnection::submit(Outgoing& outgoing) {
  channel.assert_guarded();
  const bool first = idle() || outgoing.priority < next_queued()->priority;
  if (first && outgoing.advance(*this)) return outgoing.sent();
  if (!std::exchange(listed_, true)) {
    channel.stalled_.push_back(*this);
    if (channel.index == Channel::service_index) wake_service_thread();
  }
  backlog_[outgoing.priority].push_back(outgoing);
  ++queued_;
  check_peer();
}

void VirtualConnection::check_peer() {
  if (!endpoint.usable()) [[unlikely]]
    channel.revisit_failure(peer);
}

void VirtualConnection::withdraw(Outgoing& outgoing) {
  backlog_[outgoing.priority].remove(outgoing);
  VB_ASSERT(queued_ > 0 && listed_);
  --queued_;
}

bool VirtualConnection::drain() {
  const std::uint32_t before = commits_;
  bool finished = false;
  for (Outgoing* next = nullptr; (next = next_queued()) != nullptr && next->advance(*this); finished = true) {
    withdraw(*next);
    next->sent();
  }
  return finished || commits_ != before;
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
