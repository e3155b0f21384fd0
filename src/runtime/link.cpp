#include "runtime/link.hpp"

#include <vector>

#include "runtime/runtime.hpp"

namespace vb::runtime {
namespace {

class CopiedMessage final : public Outgoing {
 public:
  CopiedMessage(Message type, netmod::Header header, Bytes payload)
      : type_(type), header_(header), payload_(payload.begin(), payload.end()) {}
  bool advance(Link& link) override {
    return link.try_send(type_, header_, payload_.data(), payload_.size());
  }
  void sent() override { delete this; }

 private:
  Message type_;
  netmod::Header header_;
  std::vector<std::byte> payload_;
};

}  // namespace

void Link::queue_copy(Message type, netmod::Header header, Bytes payload) {
  queue(*new CopiedMessage(type, header, payload));
}

void Link::queue(Outgoing& outgoing) {
  backlog_.push_back(outgoing);
  if (std::exchange(listed_, true)) return;
  channel.stalled_.push_back(this);
  if (channel.index == Channel::service_index) wake_service_thread();
}

void Link::submit(Outgoing& outgoing) {
  if (idle() && outgoing.advance(*this)) return outgoing.sent();
  queue(outgoing);
}

void Link::withdraw(Outgoing& outgoing) { backlog_.remove(outgoing); }

bool Link::drain() {
  const std::uint32_t before = commits_;
  bool finished = false;
  while (!idle() && backlog_.front()->advance(*this)) {
    backlog_.pop_front()->sent();
    finished = true;
  }
  return finished || commits_ != before;
}

}  // namespace vb::runtime
