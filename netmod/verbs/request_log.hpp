// What a connection has posted, kept so that it can be replayed if the connection breaks. A request's entry
// lasts until its slot in the send queue is used again.
#pragma once

#include <memory>

#include "netmod/verbs/device.hpp"
#include "netmod/verbs/wire.hpp"

namespace vb::netmod::verbs {

constexpr bool is_atomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

class RequestLog {
 public:
  // The inline data, the scatter entries or an atomic's two operands follow it.
  struct Entry {
    std::uint64_t address;
    std::uint32_t key;  // For a message, its immediate data.
    std::uint32_t size;
    ibv_wr_opcode opcode : 8;
    std::uint8_t segments;  // 0 unless scatter entries follow.
    bool relayed;           // An atomic that the tunnel has posted for a peer.

    std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
    std::span<const ibv_sge> sges() { return {reinterpret_cast<const ibv_sge*>(data()), segments}; }
    bool is_message() const { return opcode == IBV_WR_SEND_WITH_IMM; }
    bool is_atomic() const { return verbs::is_atomic(opcode); }
    // Whether it changes nothing at the target, and so may be executed twice.
    bool only_reads() {
      return opcode == IBV_WR_RDMA_READ ||
             (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD && load<std::uint64_t>(data()) == 0);
    }
  };
  static constexpr std::size_t longest_short_message = sizeof(Header) + 32;
  static std::size_t entry_bytes(const Device& device) {
    return sizeof(Entry) +
           round_up(std::max<std::size_t>({device.inline_size, longest_short_message,
                                           device.capabilities.max_segments * sizeof(ibv_sge)}),
                    alignof(Entry));
  }

  RequestLog() = default;
  // `entries` is a power of two.
  RequestLog(const Device& device, std::size_t entries)
      : stride_(entry_bytes(device)),
        mask_(entries - 1),
        entries_(std::make_unique_for_overwrite<std::byte[]>(entries * stride_)) {}
  void set_mtu(ibv_mtu mtu) { mtu_shift_ = 7 + mtu; }

  Entry& operator[](std::uint64_t number) const {
    return *reinterpret_cast<Entry*>(&entries_[(number & mask_) * stride_]);
  }
  // How many packet sequence numbers a request of that size takes.
  std::uint32_t packets(std::uint32_t size) const { return size == 0 ? 1 : ((size - 1) >> mtu_shift_) + 1; }
  std::size_t bytes(std::uint32_t packets) const { return std::size_t{packets} << mtu_shift_; }
  // Of all that has been recorded. They may wrap.
  std::uint32_t messages() const { return messages_; }
  std::uint32_t packets() const { return packets_; }

  // It copies all of `longest_short_message` bytes from `staging`, which takes no branch.
  void record_short_message(std::uint64_t number, const ibv_send_wr& request, const std::byte* staging) {
    const Entry entry{0, request.imm_data, request.sg_list->length, IBV_WR_SEND_WITH_IMM};
    std::memcpy(start(number, entry), staging, longest_short_message);
    ++messages_;
    ++packets_;
  }
  void record_short_write(std::uint64_t number, const ibv_send_wr& request) {
    const ibv_sge sge = *request.sg_list;
    const Entry entry{request.wr.rdma.remote_addr, request.wr.rdma.rkey, sge.length, IBV_WR_RDMA_WRITE};
    ++packets_;
    copy_bytes(start(number, entry), memory_at(sge.addr), sge.length);
  }
  void record_atomic(std::uint64_t number, ibv_wr_opcode opcode, const ibv_send_wr& request) {
    const auto& [address, compare_add, swap, key] = request.wr.atomic;
    const std::array operands{compare_add, swap};
    std::memcpy(start(number, {address, key, sizeof swap, opcode}), &operands, sizeof operands);
    ++packets_;
  }
  // Any message, write or read.
  void record(std::uint64_t number, const ibv_send_wr& request) {
    const bool is_message = request.opcode == IBV_WR_SEND_WITH_IMM;
    const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
    std::byte* data =
        start(number, {request.wr.rdma.remote_addr, is_message ? request.imm_data : request.wr.rdma.rkey, 0,
                       request.opcode, static_cast<std::uint8_t>(is_inline ? 0 : request.num_sge)});
    std::uint32_t size = 0;
    for (const ibv_sge& sge : std::span(request.sg_list, request.num_sge)) {
      const Bytes kept = is_inline ? Bytes(memory_at(sge.addr), sge.length) : bytes_of(sge);
      copy_bytes(data, kept.data(), kept.size());
      data += kept.size();
      size += sge.length;
    }
    (*this)[number].size = size;
    messages_ += is_message ? 1 : 0;
    packets_ += packets(size);
  }

 private:
  std::byte* start(std::uint64_t number, const Entry& entry) const {
    return ((*this)[number] = entry).data();
  }

  std::uint32_t stride_ = 0, mask_ = 0, mtu_shift_ = 0;
  std::uint32_t messages_ = 0, packets_ = 0;
  std::unique_ptr<std::byte[]> entries_;
};

}  // namespace vb::netmod::verbs
