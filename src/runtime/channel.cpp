#include "runtime/channel.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/memory_reserve.hpp"
#include "mpi_types.h"
#include "runtime/runtime.hpp"

namespace vb::runtime {

void abort_for_exception() noexcept {
  release_memory_reserve();
  try {
    throw;
  } catch (const std::bad_alloc&) {
    abort_job_now(MPI_ERR_NO_MEM,
                  "MPI_ERR_NO_MEM: there is no memory left for the messages in progress; raise the process's "
                  "limit, or receive messages sooner");
  } catch (const std::exception& error) {
    abort_job("an operation failed in the background: {}", error.what());
  } catch (...) {
    abort_job("a callback threw an exception while MPI was making progress; catch it inside the callback");
  }
}

Channel::Channel(unsigned index, std::uint32_t peers, netmod::Netmod& local, netmod::Netmod* remote,
                 netmod::Netmod& (*route)(Peer))
    : Receiver(message_handlers),
      index(index),
      vcs_(sparse_table(peers + most_remote_job_peers)),
      local_(local.open(index, *this)),
      local_netmod_(local),
      peers_(peers),
      route_(route) {
  if (remote != nullptr) add(*remote);
}

void Channel::add(netmod::Netmod& remote) {
  add_for_remote_jobs(remote);
  rdma_ = remote_.back().context.get();
}

void Channel::add_for_remote_jobs(netmod::Netmod& netmod) {
  remote_.push_back({&netmod, netmod.open(index, *this)});
}

// calloc would write the zeros if it had the memory at hand.
std::unique_ptr<VirtualConnection* [], Channel::Unmap> Channel::sparse_table(std::size_t entries) {
  const std::size_t bytes = entries * sizeof(void*);
  void* table =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (table == MAP_FAILED) throw std::bad_alloc();
  madvise(table, bytes, MADV_NOHUGEPAGE);
  return {static_cast<VirtualConnection**>(table), Unmap{bytes}};
}

void Channel::Unmap::operator()(VirtualConnection** table) const {
  munmap(table, bytes);
}

netmod::Netmod& Channel::choose(Peer peer) {
  // The route may ask the launcher, which is out of reach while this process answers from its closing fence.
  for (const RemoteContext& each : remote_) {
    if (remote_.size() > 1 && peer < peers_ && each.context->called_by(peer) && route_ != nullptr &&
        node_of(peer) != node_of(self()))
      return *each.netmod;
  }
  return route_ != nullptr ? route_(peer) : local_netmod_;
}

VirtualConnection& Channel::open_vc(Peer peer) {
  netmod::Netmod& netmod = choose(peer);
  const auto found = std::ranges::find(remote_, &netmod, &RemoteContext::netmod);
  netmod::Context& context = found != remote_.end() ? *found->context : *local_;
  opened_.push_back(std::make_unique<VirtualConnection>(*this, peer, netmod, context.endpoint(peer)));
  return *(vcs_[peer] = opened_.back().get());
}

netmod::Rdma* Channel::rdma(Peer peer) { return rdma_ != nullptr ? rdma_->endpoint(peer).rdma() : nullptr; }

bool Channel::run_work() noexcept try {
  bool progressed = false;
  // Draining one VC can stall another, which then joins the end of the list.
  for (VirtualConnection* vc = stalled_.front(); vc != nullptr;) {
    vc->renew_eager_budget();
    progressed |= vc->drain();
    VirtualConnection& drained = *std::exchange(vc, List<VirtualConnection>::next(*vc));
    if (!drained.idle()) continue;
    drained.listed_ = false;
    stalled_.remove(drained);
  }
  // A condition may post something, so a waiter resumes before the next one is asked.
  for (List<Waiter> asked = std::exchange(polled_, {}); Waiter* waiter = asked.pop_front();) {
    if (waiter->may_resume(*waiter)) {
      waiter->coroutine.resume();
      progressed = true;
    } else {
      polled_.push_back(*waiter);
    }
  }
  while (Waiter* waiter = runnable_.pop_front()) {
    waiter->coroutine.resume();
    progressed = true;
  }
  return progressed;
} catch (...) {
  abort_for_exception();
}

bool Channel::drained() {
  return stalled_.empty() && local_->drained() &&
         std::ranges::all_of(remote_, [](const RemoteContext& each) { return each.context->drained(); });
}

void Channel::arm(std::vector<int>& descriptors) {
  const auto add = [&](netmod::Context& context) {
    context.arm();
    descriptors.push_back(context.descriptor());
  };
  add(*local_);
  for (const RemoteContext& each : remote_) add(*each.context);
}

void Channel::disarm() {
  local_->disarm();
  for (const RemoteContext& each : remote_) each.context->disarm();
}

}  // namespace vb::runtime
