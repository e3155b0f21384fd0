// The path for puts and gets on the program's own memory, in another process of this node. The kernel copies
// the data, unless messages are faster because the target is waiting inside MPI. All else takes handlers.
#include "protocol/single_copy.hpp"
#include "rma/target.hpp"

namespace vb::rma {
namespace {

// Calls `copy(neighbour, from, size, runs)` for pieces of `place`, and returns how many bytes that has moved.
std::size_t copy_by_kernel(Target& target, const Buffer& place, auto copy) {
  // The target's CPU scatters short runs far faster than the kernel, which pins a page for each.
  if (!place.contiguous() && place.size > 16 * place.mean_run() && place.mean_run() < 128) return 0;
  netmod::Neighbour& neighbour = *target.route.vc().endpoint.neighbour();
  if (!neighbour.calls_for_single_copy(place.size, netmod::Neighbour::Copier::kernel_both_ways)) return 0;
  std::size_t done = 0;
  for_each_piece(place, 8 * protocol::single_copy_piece, 1,
                 [&](std::size_t from, std::size_t size, Runs runs) {
                   if (done == from && copy(neighbour, from, size, runs)) done += size;
                 });
  return done;
}

TargetBuffer after(const TargetBuffer& place, std::size_t done) {
  return {place.data.slice(done, place.data.size - done), place.key};
}

class CrossMemory final : public TransferPath {
  void put(Target& target, const Buffer& from, const TargetBuffer& to,
           Completion& completion) const override {
    const std::size_t done = copy_by_kernel(
        target, to.data, [&](netmod::Neighbour& neighbour, std::size_t at, std::size_t size, Runs runs) {
          return protocol::write_to(neighbour, from.slice(at, size), runs);
        });
    if (done < from.size)
      handler_path.put(target, from.slice(done, from.size - done), after(to, done), completion);
  }

  void get(Target& target, const Buffer& to, const TargetBuffer& from,
           Completion& completion) const override {
    const std::size_t done = copy_by_kernel(
        target, from.data, [&](netmod::Neighbour& neighbour, std::size_t at, std::size_t size, Runs runs) {
          return protocol::read_from(neighbour, to.slice(at, size), runs);
        });
    if (done < to.size)
      handler_path.get(target, to.slice(done, to.size - done), after(from, done), completion);
  }

  // The route's accumulates take handlers, and their flush covers what this path has left to those.
  void flush(Target& /*target*/) const override {}
};

constexpr CrossMemory cross_memory;

}  // namespace

constinit const TransferPath& cross_memory_path = cross_memory;

}  // namespace vb::rma
