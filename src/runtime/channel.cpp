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
      links_(sparse_table(peers + most_strangers)),
      local_(local.open(index, *this)),
      local_netmod_(local),
      peers_(peers),
      route_(route) {
  if (remote != nullptr) add(*remote);
}

void Channel::add(netmod::Netmod& remote) {
  add_for_strangers(remote);
  rdma_ = further_.back().context.get();
}

void Channel::add_for_strangers(netmod::Netmod& netmod) {
  further_.push_back({&netmod, netmod.open(index, *this)});
}

// calloc would write the zeros if it had the memory at hand.
std::unique_ptr<Link* [], Channel::Unmap> Channel::sparse_table(std::size_t entries) {
  const std::size_t bytes = entries * sizeof(void*);
  void* table =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (table == MAP_FAILED) throw std::bad_alloc();
  madvise(table, bytes, MADV_NOHUGEPAGE);
  return {static_cast<Link**>(table), Unmap{bytes}};
}

void Channel::Unmap::operator()(Link** table) const {
  munmap(table, bytes);
}

netmod::Netmod& Channel::choose(Peer peer) {
  // The route may ask the launcher, which is out of reach while this process answers from its closing fence.
  for (const Further& each : further_) {
    if (further_.size() > 1 && peer < peers_ && each.context->called_by(peer) && route_ != nullptr &&
        node_of(peer) != node_of(self()))
      return *each.netmod;
  }
  return route_ != nullptr ? route_(peer) : local_netmod_;
}

Link& Channel::open_link(Peer peer) {
  netmod::Netmod& netmod = choose(peer);
  const auto further = std::ranges::find(further_, &netmod, &Further::netmod);
  netmod::Context& context = further != further_.end() ? *further->context : *local_;
  opened_.push_back(std::make_unique<Link>(*this, peer, netmod, context.endpoint(peer)));
  return *(links_[peer] = opened_.back().get());
}

netmod::Rdma* Channel::rdma(Peer peer) { return rdma_ != nullptr ? rdma_->endpoint(peer).rdma() : nullptr; }

bool Channel::run_work() noexcept try {
  bool progressed = false;
  // Draining one link can stall another, which then joins the end of the list.
  for (Link* link = stalled_.front(); link != nullptr;) {
    link->renew_eager_budget();
    progressed |= link->drain();
    Link& drained = *std::exchange(link, List<Link>::next(*link));
    if (!drained.idle()) continue;
    drained.listed_ = false;
    stalled_.remove(drained);
  }
  // A condition may post something, so a sleeper resumes before the next one is asked.
  for (List<Sleeper> asked = std::exchange(polled_, {}); Sleeper* sleeper = asked.pop_front();) {
    if (sleeper->may_resume(*sleeper)) {
      sleeper->coroutine.resume();
      progressed = true;
    } else {
      polled_.push_back(*sleeper);
    }
  }
  while (Sleeper* sleeper = runnable_.pop_front()) {
    sleeper->coroutine.resume();
    progressed = true;
  }
  return progressed;
} catch (...) {
  abort_for_exception();
}

bool Channel::drained() {
  return stalled_.empty() && local_->drained() &&
         std::ranges::all_of(further_, [](const Further& each) { return each.context->drained(); });
}

void Channel::arm(std::vector<int>& descriptors) {
  const auto add = [&](netmod::Context& context) {
    context.arm();
    descriptors.push_back(context.descriptor());
  };
  add(*local_);
  for (const Further& each : further_) add(*each.context);
}

void Channel::disarm() {
  local_->disarm();
  for (const Further& each : further_) each.context->disarm();
}

}  // namespace vb::runtime
