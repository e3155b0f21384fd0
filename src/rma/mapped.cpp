// The path to memory that this process can address: its own, and in an allocated window that of its node.
#include "rma/mapped.hpp"

#include "rma/device.hpp"
#include "rma/patch.hpp"
#include "rma/target.hpp"

namespace vb::rma {
namespace {

// Bounds the time for which an accumulate holds the lock, and keeps packed operands in the cache.
constexpr std::size_t piece_size = std::size_t{64} * 1024;

void update_by_runs(Control& control, bool by_lock, const Update& update, const Buffer& place) {
  std::vector<std::byte> operands;
  std::vector<std::byte> old;
  for_each_piece(
      place, piece_size, update.acc_op.width(), [&](std::size_t from, std::size_t size, Runs runs) {
        const bool staged = !update.old.contiguous();
        if (staged) old.resize(size);
        update_memory(control, by_lock, update.acc_op, runs, packed(update.operands, from, size, operands),
                      staged ? old.data() : advanced(update.old.base, from));
        if (staged) update.old.unpack(from, size, old.data());
      });
}

class Mapped final : public Path {
  void put(Target& target, const Buffer& from, const TargetBuffer& to,
           Completion& /*completion*/) const override {
    mapped_put(target.route, from, to.data);
  }

  void get(Target& target, const Buffer& to, const TargetBuffer& from,
           Completion& /*completion*/) const override {
    mapped_get(target.route, to, from.data);
  }

  void accumulate(Target& target, const Update& update, const TargetBuffer& place,
                  Completion& /*completion*/) const override {
    const bool by_lock = target.by_lock();
    const Buffer data = target.route.mapped(place.data);
    if (data.size > piece_size || !data.contiguous() || !update.operands.contiguous() ||
        !update.old.contiguous()) {
      return update_buffer(target.route.mapped_control(), by_lock, update, data);
    }
    const iovec run{data.base, data.size};
    update_memory(target.route.mapped_control(), by_lock, update.acc_op, {&run, 1}, update.operands.base,
                  update.old.base);
  }

  void fetch_add(Target& target, Word word, std::uint64_t add, std::uint64_t* old,
                 Completion& /*completion*/) const override {
    const std::uint64_t seen =
        add == 0 ? target.route.mapped_word(word).load() : target.route.mapped_word(word).fetch_add(add);
    if (old != nullptr) *old = seen;
  }

  void compare_swap(Target& target, Word word, std::uint64_t expected, std::uint64_t desired,
                    std::uint64_t* old, Completion& /*completion*/) const override {
    target.route.mapped_word(word).compare_exchange_strong(expected, desired);
    if (old != nullptr) *old = expected;
  }

  void flush(Target& /*target*/) const override {}
};

constexpr Mapped mapped;

}  // namespace

constinit const Path& mapped_path = mapped;

[[gnu::noinline]] void update_buffer(Control& control, bool by_lock, const Update& update,
                                     const Buffer& place) {
  if (place.kind != nullptr) return update_device_memory(control, update, place);
  const AccOp& acc_op = update.acc_op;
  if ((!by_lock && acc_op.fits_atomics()) || !acc_op.type->contiguous || acc_op.expected != nullptr ||
      update.operands.kind != nullptr || update.old.kind != nullptr)
    return update_by_runs(control, by_lock, update, place);
  std::optional<Patch> patch = Patch::of(acc_op, update.operands, place);
  if (patch && patch->row_size() > piece_size) patch.reset();
  const std::size_t most = patch ? piece_size - piece_size % patch->row_size() : piece_size;
  for (std::size_t from = 0; from < place.size; from += most) {
    const std::size_t size = std::min(most, place.size - from);
    const std::lock_guard guard(control.accumulate_lock);
    if (update.old.size != 0) dtype::copy(place.slice(from, size), update.old.slice(from, size));
    if (patch) {
      patch->combine(from, size);
    } else if (!acc_op.reads_only()) {
      acc_op.combine(update.operands.slice(from, size), place.slice(from, size));
    }
  }
}

}  // namespace vb::rma
