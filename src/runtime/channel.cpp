#include "runtime/channel.hpp"

#include <cstdlib>

namespace vb::runtime {

Channel::Channel(unsigned index, std::uint32_t peers, netmod::Netmod& local, netmod::Netmod* remote,
                 bool (*is_remote)(Peer))
    : Receiver(message_handlers),
      index(index),
      links_(static_cast<Link**>(std::calloc(peers, sizeof(void*)))),
      local_(local.open(index, *this)),
      remote_(remote != nullptr ? remote->open(index, *this) : nullptr),
      local_netmod_(local),
      remote_netmod_(remote),
      is_remote_(is_remote) {
  if (!links_) throw std::bad_alloc();
}

void Channel::Free::operator()(Link** table) const { std::free(table); }

Link& Channel::open_link(Peer peer) {
  const bool remote = remote_ && is_remote_(peer);
  opened_.push_back(std::make_unique<Link>(*this, peer, remote ? *remote_netmod_ : local_netmod_,
                                           (remote ? remote_ : local_)->endpoint(peer)));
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

bool Channel::drained() { return stalled_.empty() && local_->drained() && (!remote_ || remote_->drained()); }

void Channel::arm(std::vector<int>& descriptors) {
  for (netmod::Context* context : {local_.get(), remote_.get()}) {
    if (context == nullptr) continue;
    context->arm();
    descriptors.push_back(context->descriptor());
  }
}

void Channel::disarm() {
  local_->disarm();
  if (remote_) remote_->disarm();
}

}  // namespace vb::runtime
