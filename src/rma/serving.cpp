// Requests are applied in the order of their arrival, by whichever thread polls the service channel.
#include "rma/serving.hpp"

#include <map>
#include <set>

#include "base/error.hpp"
#include "rma/device.hpp"
#include "rma/layouts.hpp"
#include "rma/mapped.hpp"
#include "rma/request.hpp"
#include "runtime/runtime.hpp"

namespace vb::rma {
namespace {

using runtime::Message;

// What this process keeps as a target, by the address of the window's Control. The service channel's lock
// guards it.
struct Served {
  // In a window with NIC atomics, waits in MPI begin to poll the service channel only once packed data comes.
  runtime::ServiceUser user;
  KeptLayouts layouts;
};
auto& served_windows = *new std::map<std::uint64_t, Served>;

// The origins and Controls for which a GPU has failed in a request that wanted no reply. The next reply says
// so. The service channel's lock guards it.
auto& unreported_failures = *new std::set<std::pair<netmod::Peer, std::uint64_t>>;

// A request as it has arrived.
struct Arrived {
  explicit Arrived(Bytes payload)
      : request(load<Request>(payload.data())),
        place(payload.data() + sizeof(Request)),
        runs(reinterpret_cast<const iovec*>(place),
             request.has_layout ? 0 : request.place_size / sizeof(iovec)),
        operands(place + request.place_size) {
    if (request.has_layout) size = load<std::size_t>(place + offsetof(Placement, size));
    for (const iovec& run : runs) size += run.iov_len;
  }
  AccOp acc_op() const {
    return {&dtype::from_portable_code(request.type), request.operation,
            request.compares ? operands + size : nullptr};
  }
  Control& control() const { return *reinterpret_cast<Control*>(request.control); }

  // `old` is null if nothing is fetched. It returns false if a GPU's driver has failed.
  bool perform(std::byte* old) const {
    if (request.action >= Request::Action::reserve_layout) [[unlikely]]
      return serve_layout(old), true;
    if (request.has_layout || (!memory::has_only_host_memory() && !runs.empty())) [[unlikely]] {
      try {
        if (request.has_layout) return perform_on_layout(old), true;
        if (const memory::MemoryKind* kind = memory::kind_of(runs[0].iov_base))
          return perform_on(DeviceRuns(*kind, runs).data, old), true;
      } catch (const memory::DeviceError& error) {
        if (unreported_failures.empty())
          warn("another rank's one-sided call has failed here: {}", error.what());
        return false;
      }
    }
    if (request.action == Request::Action::put) {
      scatter(operands, runs);
    } else if (request.action == Request::Action::get) {
      gather(runs, old);
    } else {
      const AccOp op = acc_op();
      update_memory(control(), request.by_lock, op, runs, op.reads_only() ? nullptr : operands, old);
    }
    return true;
  }
  void serve_layout(std::byte* result) const {
    KeptLayouts& layouts = served_windows[request.control].layouts;
    if (request.action == Request::Action::release_layout)
      return layouts.release(load<const dtype::Datatype*>(operands));
    const std::uint64_t address = request.action == Request::Action::reserve_layout
                                      ? address_of(layouts.reserve(load<std::size_t>(operands)))
                                      : address_of(layouts.keep(load<const Count*>(operands)));
    VB_ASSERT(result != nullptr);
    copy_bytes(result, &address, sizeof address);
  }
  void perform_on_layout(std::byte* old) const {
    Placement at;
    std::memcpy(&at, place, request.place_size);
    const Description description(at.description.data(),
                                  (request.place_size - placement_head) / sizeof(Count));
    const Ref<dtype::Datatype> rebuilt = at.kept == nullptr ? rebuild(description) : nullptr;
    perform_on(Buffer{at.base, size, rebuilt ? rebuilt.get() : at.kept, at.first}.with_kind(), old);
  }
  void perform_on(const Buffer& data, std::byte* old) const {
    if (request.action == Request::Action::put) return data.unpack(0, size, operands);
    if (request.action == Request::Action::get) return data.pack(0, size, old);
    const AccOp op = acc_op();
    update_buffer(
        control(), request.by_lock,
        {op, Buffer::raw(operands, op.reads_only() ? 0 : size), Buffer::raw(old, old != nullptr ? size : 0)},
        data);
  }

  const Request request;
  const std::byte* const place;
  const Runs runs;
  const std::byte* const operands;
  std::size_t size = 0;
};

void on_request(runtime::Channel& channel, netmod::Peer from, ReplyAddress reply, Bytes payload) {
  const Arrived arrived(payload);
  const std::pair origin(from, arrived.request.control);
  if (arrived.request.from_twin) served_windows.try_emplace(arrived.request.control);
  if (reply.completion == nullptr) {
    if (!arrived.perform(nullptr)) unreported_failures.insert(origin);
    return;
  }
  const auto answer = [&](std::byte* room) {
    const bool is_done = arrived.perform(reply.data != nullptr ? room : nullptr);
    const bool has_failed_before = !unreported_failures.empty() && unreported_failures.erase(origin) != 0;
    return is_done && !has_failed_before ? Message::rma_reply : Message::rma_failure;
  };
  runtime::VirtualConnection& vc = channel.vc(from);
  const std::size_t reply_size = reply.data != nullptr ? arrived.size : 0;
  if (std::byte* room = vc.idle() ? vc.endpoint.reserve(reply_size) : nullptr) {
    vc.commit(answer(room), reply, reply_size);
  } else {
    std::vector<std::byte> old(reply_size);
    const Message type = answer(old.data());
    vc.send(type, reply, old);
  }
}

const runtime::OnMessage<on_request> request_handler{Message::rma_request};

}  // namespace

void stop_serving(std::uint64_t control) {
  const Guard guard = runtime::service_channel().guard();
  served_windows.erase(control);
}

}  // namespace vb::rma
