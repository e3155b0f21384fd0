// The path to a window in a GPU's memory, in this process or another of its node. An origin whose own data
// is on a GPU maps the window and does the work. Any other has no context to do it in, and takes handlers.
#include "rma/device.hpp"

#include "base/counter.hpp"
#include "coll/device_reduce.hpp"

namespace vb::rma {
namespace {

Counter mapped_on_device{Category::gpu, "gpu_rma_ipc_bytes",
                         "Bytes of one-sided calls that this rank's GPU moved in another rank's window."};

// A shorter accumulate takes less time on the host than the extra steps on the GPU.
constexpr std::size_t least_on_device = 16 << 10;

void update_through_host(const Update& update, const Buffer& place) {
  const AccOp& acc_op = update.acc_op;
  const std::size_t most = (std::size_t{1} << 20) / acc_op.width() * acc_op.width();
  std::vector<std::byte> values, operands;
  for (std::size_t at = 0; at < place.size; at += most) {
    const std::size_t size = std::min(most, place.size - at);
    packed(place, at, size, values);
    // The result may overwrite what the call compares with, or its operands.
    const bool writes = !acc_op.reads_only() && acc_op.accepts(values.data());
    operands.resize(writes ? size : 0);
    update.operands.pack(writes ? at : 0, operands.size(), operands.data());
    if (update.old.size != 0) update.old.unpack(at, size, values.data());
    if (!writes) continue;
    acc_op.combine(operands.data(), values.data(), size);
    place.unpack(at, size, values.data());
  }
}

// The target's data as this process addresses it, with what keeps it mapped.
struct Reached {
  Buffer data;
  memory::Block mapping;
  explicit operator bool() const { return data.size != 0; }
};

bool is_self(const Target& target) { return target.rank == target.all.comm->rank; }

Reached reach(const Target& target, const Buffer& place, const memory::MemoryKind* origin) {
  if (is_self(target)) return {place.with_kind()};
  const memory::SharedAllocation& shared = target.route.mapped_control().device;
  memory::Block mapping = origin != nullptr && shared ? origin->map(shared) : nullptr;
  if (!mapping) return {};
  target.all.mapped_by = origin;
  Buffer data = place;
  data.base =
      Buffer::offset(data.base, static_cast<Count>(address_of(mapping.get()) - shared.allocation.start));
  mapped_on_device.add(place.size);
  return {data.in(origin), std::move(mapping)};
}

class OnDevice final : public Path {
  void put(Target& target, const Buffer& from, const TargetBuffer& to,
           Completion& completion) const override {
    if (const Reached place = reach(target, to.data, from.kind)) return dtype::copy(from, place.data);
    handler_path.put(target, from, to, completion);
  }

  void get(Target& target, const Buffer& to, const TargetBuffer& from,
           Completion& completion) const override {
    if (const Reached place = reach(target, from.data, to.kind)) return dtype::copy(place.data, to);
    handler_path.get(target, to, from, completion);
  }

  void accumulate(Target& target, const Update& update, const TargetBuffer& to,
                  Completion& completion) const override {
    const Reached place =
        reach(target, to.data, update.operands.kind != nullptr ? update.operands.kind : update.old.kind);
    if (!place) {
      target.has_sent_accumulates = true;
      return handler_path.accumulate(target, update, to, completion);
    }
    // Those that went to the handlers must take effect first. They have once a later request is answered.
    if (target.has_sent_accumulates.exchange(false))
      target.await(
          [&](Completion& answer) { handler_path.fetch_add(target, Word::lock, 0, nullptr, answer); });
    update_device_memory(target.route.mapped_control(), update, place.data);
  }

  // These must follow what has gone to the handlers.
  void fetch_add(Target& target, Word word, std::uint64_t add, std::uint64_t* old,
                 Completion& completion) const override {
    (is_self(target) ? mapped_path : handler_path).fetch_add(target, word, add, old, completion);
  }
  void compare_swap(Target& target, Word word, std::uint64_t expected, std::uint64_t desired,
                    std::uint64_t* old, Completion& completion) const override {
    (is_self(target) ? mapped_path : handler_path)
        .compare_swap(target, word, expected, desired, old, completion);
  }

  void flush(Target& target) const override {
    if (!is_self(target)) handler_path.flush(target);
  }
};

constexpr OnDevice on_device;

}  // namespace

constinit const Path& device_path = on_device;

void update_device_memory(Control& control, const Update& update, const Buffer& place) {
  const AccOp& acc_op = update.acc_op;
  const std::lock_guard guard(control.accumulate_lock);
  const bool only_replaces = acc_op.operation == Operation::replace && update.old.size == 0;
  if (acc_op.expected != nullptr || (place.size < least_on_device && !only_replaces))
    return update_through_host(update, place);
  if (update.old.size != 0) dtype::copy(place, update.old);
  if (acc_op.operation == Operation::replace) return dtype::copy(update.operands, place);
  if (!acc_op.reads_only() &&
      !coll::combine_on_device(acc_op.operation, *acc_op.type, update.operands, place, place))
    update_through_host({acc_op, update.operands, {}}, place);
}

DeviceRuns::DeviceRuns(const memory::MemoryKind& kind, Runs runs)
    : data(Buffer::in(&kind, runs[0].iov_base, runs[0].iov_len)) {
  if (runs.size() == 1) return;
  dtype::Concatenation list;
  for (const iovec& run : runs) {
    list.add(dtype::consecutive(*data.type, static_cast<Count>(run.iov_len)),
             static_cast<Count>(address_of(run.iov_base)));
  }
  type_ = make<dtype::Datatype>(list.finish());
  data = Buffer::of(nullptr, 1, *type_).in(&kind);
}

}  // namespace vb::rma
