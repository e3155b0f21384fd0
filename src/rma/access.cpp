#include "rma/access.hpp"

#include "base/error.hpp"

namespace vb::rma {
namespace {

[[noreturn]] void reject_unattached(const TargetDesc& desc, std::uint64_t address) {
  throw_mpi_error(MPI_ERR_RMA_RANGE,
                  "the data at address {:#x} is not in memory that rank {} has attached; access it between "
                  "MPI_Win_attach and MPI_Win_detach",
                  address, desc.rank);
}

// Calls `issue` for each longest part of `data` that lies in one region.
void split_by_region(AttachGuard& attached, const TargetDesc& desc, const Buffer& data, std::size_t unit,
                     const Issue& issue) {
  Extent region{};
  std::size_t begin = 0;
  std::size_t end = 0;
  const auto finish_part = [&] {
    if (end != begin) issue(begin, {data.slice(begin, end - begin), region.key});
    begin = end;
  };
  for_each_piece(data, data.size, 1, [&](std::size_t /*from*/, std::size_t /*size*/, Runs runs) {
    for (const iovec& run : runs) {
      for (std::size_t at = 0, length = 0; at < run.iov_len; at += length, end += length) {
        const std::uint64_t address = address_of(run.iov_base) + at;
        if (address - region.address >= region.size) {
          const std::optional<Extent> next = attached.find(address);
          if (!next || end % unit != 0) reject_unattached(desc, address);
          finish_part();
          region = *next;
        }
        length = std::min(run.iov_len - at, region.address + region.size - address);
      }
    }
  });
  finish_part();
}

}  // namespace

// Elements beyond the last operand are only fetched.
void Accumulate::issue_part(Target& target, std::size_t from, const TargetBuffer& place,
                            Completion& completion) const {
  const auto issue = [&](const AccOp& acc_op, std::size_t at, std::size_t size) {
    if (size == 0) return;
    const Update part{acc_op, acc_op.reads_only() ? Buffer{} : update.operands.slice(from + at, size),
                      update.old.size == 0 ? Buffer{} : update.old.slice(from + at, size)};
    target.route.accumulates().accumulate(target, part, {place.data.slice(at, size), place.key}, completion);
  };
  const std::size_t combined = std::clamp(update.operands.size, from, from + place.data.size) - from;
  issue(update.acc_op, 0, combined);
  issue({update.acc_op.type, Operation::no_op}, combined, place.data.size - combined);
}

void reject_range(const Target& target, const TargetDesc& desc) {
  Span span{};
  if (!measure(desc, target.bounds.unit, span)) {
    throw_mpi_error(MPI_ERR_RMA_RANGE,
                    "{} items at displacement {} lie beyond any address; check target_disp and the count",
                    desc.count, desc.displacement);
  }
  throw_mpi_error(
      MPI_ERR_RMA_RANGE,
      "the access covers bytes {} to {} of rank {}, whose window has {} bytes; check target_disp, which "
      "counts units of {} bytes, and the count",
      span.low, span.high - 1, desc.rank, target.bounds.size, target.bounds.unit);
}

void access_attached(Window& window, const TargetDesc& desc, std::size_t size, std::size_t unit,
                     const Issue& issue) {
  Target& target = window.targets[desc.rank];
  Span span{};
  if (!measure(desc, 1, span)) reject_range(target, desc);
  window.epochs.ensure_open(target);
  Buffer data = Buffer::of(Buffer::offset(nullptr, span.start), desc.count, desc.type);
  data.size = size;

  AttachGuard attached(window.attachments, target);
  const std::optional<Extent> region = attached.find(static_cast<std::uint64_t>(span.low));
  if (region && static_cast<std::uint64_t>(span.high) <= region->address + region->size) {
    return issue(0, {data, region->key});
  }
  // The first pass only checks, so that nothing is issued if any byte is not attached.
  split_by_region(attached, desc, data, unit, [](std::size_t /*from*/, const TargetBuffer& /*place*/) {});
  split_by_region(attached, desc, data, unit, issue);
}

}  // namespace vb::rma
