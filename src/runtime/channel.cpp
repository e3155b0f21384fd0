#include "runtime/channel.hpp"

#include <cstdlib>

namespace vb::runtime {

Channel::Channel(unsigned index, std::uint32_t peers, netmod::Netmod& local, netmod::Netmod* remote,
                 netmod::Netmod& (*route)(Peer))
    : Receiver(message_handlers),
      index(index),
      links_(static_cast<Link**>(std::calloc(peers, sizeof(void*)))),
      local_(local.open(index, *this)),
      local_netmod_(local),
      route_(route) {
  if (!links_) throw std::bad_alloc();
  if (remote != nullptr) add(*remote);
}

void Channel::add(netmod::Netmod& remote) {
  partial_ = std::exchange(remote_, remote.open(index, *this));
  partial_netmod_ = std::exchange(remote_netmod_, &remote);
}

void Channel::Free::operator()(Link** table) const { std::free(table); }

netmod::Netmod& Channel::choose(Peer peer) {
  // The route may ask the launcher, which is out of reach while this process answers from its closing fence.
  if (partial_ && partial_->called_by(peer)) return *partial_netmod_;
  if (partial_ && remote_->called_by(peer)) return *remote_netmod_;
  return route_ != nullptr ? route_(peer) : local_netmod_;
}

Link& Channel::open_link(Peer peer) {
  netmod::Netmod& netmod = choose(peer);
  netmod::Context& context = &netmod == remote_netmod_    ? *remote_
                             : &netmod == partial_netmod_ ? *partial_
                                                          : *local_;
  opened_.push_back(std::make_unique<Link>(*this, peer, netmod, context.endpoint(peer)));
  return *(links_[peer] = opened_.back().get());
}

netmod::Rdma* Channel::rdma(Peer peer) { return remote_ ? remote_->endpoint(peer).rdma() : nullptr; }

bool Channel::run_work() {
  bool progressed = false;
  // By index: draining one link can stall another.
  for (std::size_t i = 0; i < stalled_.size();) {
    Link& link = *stalled_[i];
    progressed |= link.drain();
    if (link.idle()) {
      link.listed_ = false;
      stalled_[i] = stalled_.back();
      stalled_.pop_back();
    } else {
      ++i;
    }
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
}

bool Channel::drained() {
  return stalled_.empty() && local_->drained() && (!remote_ || remote_->drained()) &&
         (!partial_ || partial_->drained());
}

void Channel::arm(std::vector<int>& descriptors) {
  for (netmod::Context* context : {local_.get(), remote_.get(), partial_.get()}) {
    if (context == nullptr) continue;
    context->arm();
    descriptors.push_back(context->descriptor());
  }
}

void Channel::disarm() {
  local_->disarm();
  if (remote_) remote_->disarm();
  if (partial_) partial_->disarm();
}

}  // namespace vb::runtime
