// A context's completion queue. It is polled through ibv_cq_ex where the provider has that, which reads only
// the fields that are asked for.
#pragma once

#include "netmod/verbs/device.hpp"

namespace vb::netmod::verbs {

class CompletionQueue {
 public:
  // The top 16 bits of a wr_id are its tag. Any tag but these two is a connection's index plus 1.
  static constexpr unsigned tag_shift = 48;
  static constexpr std::uint64_t shared_receive = 0, datagram_receive = 0xffff;

  CompletionQueue(const Device& device, std::uint32_t entries, ibv_comp_channel* events, int vector) {
    ibv_cq_init_attr_ex init_attr{.cqe = entries,
                                  .channel = events,
                                  .comp_vector = static_cast<std::uint32_t>(vector),
                                  .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM};
    if (device.tries_extended) extended_ = ibv_create_cq_ex(device.context.get(), &init_attr);
    cq_ = own(extended_ != nullptr
                  ? ibv_cq_ex_to_cq(extended_)
                  : ibv_create_cq(device.context.get(), static_cast<int>(entries), nullptr, events, vector),
              "ibv_create_cq");
  }
  ibv_cq* get() const { return cq_.get(); }
  bool is_extended() const { return extended_ != nullptr; }

  // Takes one completion, and answers as ibv_poll_cq does. It fills in `wr_id` and `status`, then
  // `vendor_err` for an error, and `byte_len` and `imm_data` for a receive that has them.
  //
  // It never calls ibv_next_poll. The caller can then handle a message before the next entry is read, and
  // without the provider's lock. Also, Soft-RoCE's provider before 2025 corrupts the queue in that call.
  [[gnu::always_inline]] int poll(ibv_wc& completion) {
    ibv_cq_ex* const queue = extended_;
    if (queue == nullptr) return ibv_poll_cq(cq_.get(), 1, &completion);
    if (const int error = ibv_start_poll(queue, &poll_attr_)) return error == ENOENT ? 0 : -1;
    completion.wr_id = queue->wr_id;
    completion.status = queue->status;
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
      completion.vendor_err = ibv_wc_read_vendor_err(queue);
    } else if (completion.wr_id >> tag_shift == shared_receive) {
      completion.byte_len = ibv_wc_read_byte_len(queue);
      completion.imm_data = ibv_wc_read_imm_data(queue);
    } else if (completion.wr_id >> tag_shift == datagram_receive) {
      completion.byte_len = ibv_wc_read_byte_len(queue);
    }
    ibv_end_poll(queue);
    return 1;
  }

 private:
  Owned<ibv_cq> cq_;
  ibv_cq_ex* extended_ = nullptr;  // The same queue.
  ibv_poll_cq_attr poll_attr_{};
};

}  // namespace vb::netmod::verbs
