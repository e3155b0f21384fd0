// The process's datagram queue pair. It carries handshakes, and may lose, repeat or reorder them.
#pragma once

#include <optional>

#include "netmod/verbs/device.hpp"
#include "netmod/verbs/wire.hpp"

namespace vb::netmod::verbs {

class Mailbox {
 public:
  explicit Mailbox(const Device& device);

  std::uint32_t qpn() const { return qp_->qp_num; }
  // An error number, or 0 if the datagram has left.
  int send(const Address& to, const Handshake& handshake);
  // To be called until it gives nothing; after that a new datagram makes `descriptor` readable.
  std::optional<Handshake> receive();
  int descriptor() const { return events_->fd; }

 private:
  static constexpr std::uint32_t sends = 32, receives = 224;
  struct Letter {
    ibv_grh route;  // Room for it comes first in every received datagram.
    Handshake handshake;
  };
  Letter& letter(std::size_t index) const { return reinterpret_cast<Letter*>(arena_.data())[index]; }
  void post_receive(std::uint64_t index);

  const Device& device_;
  Arena arena_;
  std::array<Owned<ibv_ah>, sends> paths_;  // Each lives until its send has completed.
  std::uint64_t posted_ = 0, completed_ = 0;
  Owned<ibv_comp_channel> events_;
  Owned<ibv_cq> sent_, received_;
  Owned<ibv_qp> qp_;
};

}  // namespace vb::netmod::verbs
