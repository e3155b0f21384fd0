#include "pt2pt/buffered.hpp"

#include <set>

#include "base/error.hpp"
#include "pt2pt/transfer.hpp"
#include "runtime/runtime.hpp"

namespace vb::pt2pt {
namespace {

// Guards every slot and ledger: one buffer serves several channels.
constinit SpinLock buffers_lock;

// Outlives its slot while messages are in flight.
struct Ledger {
  AttachedBuffer buffer;
  std::size_t used = 0;
  std::uint64_t issued = 0;
  std::set<std::uint64_t> in_flight;
};

struct Attached final : Attachment {
  std::shared_ptr<Ledger> ledger = std::make_shared<Ledger>();
};

std::shared_ptr<Ledger> ledger_in(const BufferSlot& slot) {
  const Guard guard(buffers_lock);
  return slot ? static_cast<Attached&>(*slot).ledger : nullptr;
}

Channel& waiting_channel() {
  if (!runtime::running())
    throw_mpi_error(MPI_ERR_OTHER, "MPI is not initialized; call MPI_Init or MPI_Session_init first");
  return runtime::channel(1);
}

runtime::Task deliver(Ref<comm::Comm> comm, VirtualConnection& vc, Envelope envelope,
                      std::vector<std::byte> copy, std::shared_ptr<Ledger> ledger, std::uint64_t ticket) {
  Batch batch(*comm);
  // A long message stays in the buffer that the user gave for it, and does not burden the receiver.
  const auto data = dtype::Buffer::raw(copy.data(), copy.size());
  data.size > vc.max_payload ? batch.send_synchronous(vc, envelope, data) : batch.send(vc, envelope, data);
  co_await batch;
  const Guard guard(buffers_lock);
  ledger->used -= copy.size();
  ledger->in_flight.erase(ticket);
}

runtime::Task await_sent(Channel& channel, std::shared_ptr<Ledger> ledger) {
  std::optional<std::uint64_t> last;
  co_await runtime::Until(channel, [&] {
    const Guard guard(buffers_lock);
    last = last.value_or(ledger->issued);
    return ledger->in_flight.empty() || *ledger->in_flight.begin() > *last;
  });
}

}  // namespace

BufferSlot& process_buffer() {
  static BufferSlot& slot = *new BufferSlot;
  return slot;
}

void attach_buffer(BufferSlot& slot, AttachedBuffer buffer) {
  if (buffer.address == MPI_BUFFER_AUTOMATIC) buffer.size = 0;
  if (buffer.size < 0) throw_mpi_error(MPI_ERR_ARG, "size is {}; it must be 0 or more", buffer.size);
  if (buffer.address == nullptr && buffer.size > 0) {
    throw_mpi_error(MPI_ERR_BUFFER, "buffer is a null pointer; pass memory or MPI_BUFFER_AUTOMATIC");
  }
  const Guard guard(buffers_lock);
  if (slot) throw_mpi_error(MPI_ERR_BUFFER, "a buffer is already attached; detach it first");
  auto attached = std::make_unique<Attached>();
  attached->ledger->buffer = buffer;
  slot = std::move(attached);
}

AttachedBuffer detach_buffer(BufferSlot& slot) {
  const auto ledger = ledger_in(slot);
  if (!ledger) return {nullptr, 0};
  run_task(waiting_channel(), await_sent(waiting_channel(), ledger));
  const Guard guard(buffers_lock);
  slot.reset();
  return ledger->buffer;
}

Request& flush_buffer(BufferSlot& slot) {
  const auto ledger = ledger_in(slot);
  return ledger ? start_task(waiting_channel(), nullptr, await_sent(waiting_channel(), ledger))
                : finished_request();
}

void send_buffered(comm::Comm& comm, const dtype::Buffer& data, int dest, int tag) {
  auto ledger = ledger_in(comm.send_buffer);
  if (!ledger && comm.session) ledger = ledger_in(comm.session->send_buffer);
  if (!ledger) ledger = ledger_in(process_buffer());
  if (!ledger)
    throw_mpi_error(MPI_ERR_BUFFER, "no buffer is attached for buffered sends; call MPI_Buffer_attach first");

  const auto fits = [&] {
    return ledger->buffer.address == MPI_BUFFER_AUTOMATIC ||
           ledger->used + data.size <= static_cast<std::size_t>(ledger->buffer.size);
  };
  std::uint64_t ticket = 0;
  // Earlier messages may be finished but for a poll.
  for (bool polled_out = false; ticket == 0; polled_out = ticket == 0 && !comm.channel->poll()) {
    const Guard guard(buffers_lock);
    if (fits()) {
      ledger->used += data.size;
      ticket = *ledger->in_flight.insert(++ledger->issued).first;
    } else if (polled_out) {
      throw_mpi_error(
          MPI_ERR_BUFFER,
          "a message of {} bytes does not fit the attached buffer of {}, of which {} are in use; attach a "
          "larger "
          "one, or MPI_BUFFER_AUTOMATIC",
          data.size, ledger->buffer.size, ledger->used);
    }
  }
  std::vector<std::byte> copy(data.size);
  data.pack(0, data.size, copy.data());
  deliver(&comm, vc_for_send(comm, dest), {comm.context, comm.rank, tag}, std::move(copy), std::move(ledger),
          ticket)
      .start();
}

}  // namespace vb::pt2pt
