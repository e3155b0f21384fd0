// Flow control on a connection. A context lends out no more credits than its shared receive queue has
// buffers, so a message never meets an empty queue, and no RNR pause stalls the RDMA behind it.
//
// A connection starts with the least window and widens it from the context's spare credits as its peer sends.
// If there are none and the peer runs out, other connections give some up.
//
// A GRANT, a RECALL and a CLOSE spend no credit, so each has a buffer set aside and only one may be in
// flight. The next GRANT waits until the peer has spent a credit that it cannot have had before the last, and
// the next RECALL waits for the REFUND.
#include "base/log.hpp"
#include "netmod/verbs/connection.hpp"

namespace vb::netmod::verbs {
namespace {

Counter recalls{Category::verbs, "verbs_credit_recalls",
                "Times that a peer was asked to give up credits that others needed."};

constexpr std::uint32_t first_wide_window = 16;
constexpr std::size_t lenders_asked_at_once = 4;

}  // namespace

bool Connection::grant_is_due() const {
  return 2 * credits_to_return_ >= window_ && static_cast<std::int32_t>(handled_ - grant_seen_at_) >= 0;
}

void Connection::widen_window(bool starved) {
  const std::uint32_t wanted =
      std::min(std::max(2 * window_, first_wide_window), Immediate::most_credits) - window_;
  // A peer that has not run out only saves GRANT messages, so it leaves half of the spare credits to others.
  const std::uint32_t kept = starved ? 0 : std::min(context_.spare_credits_, context_.all_spare_credits_ / 2);
  const std::uint32_t taken = std::min(wanted, context_.spare_credits_ - kept);
  context_.spare_credits_ -= taken;
  window_ += taken;
  credits_to_return_ += taken;
  if (starved && taken < wanted) ask_others_for_credits();
}

// A connection gives up half of what it has borrowed if it has over twice as much as this one, or if its peer
// has sent nothing since it was last asked.
void Connection::ask_others_for_credits() {
  const std::vector<Connection*>& all = context_.active_;
  for (std::size_t asked = 0; asked < std::min(lenders_asked_at_once, all.size()); ++asked) {
    Connection& other = *all[++context_.next_lender_ % all.size()];
    const bool idle = std::exchange(other.handled_when_asked_, other.handled_) == other.handled_;
    if (&other == this || other.surplus_ != 0 ||
        other.window_ <= 2 * (idle ? QueueSizes::least_credits : window_))
      continue;
    other.surplus_ = (other.window_ - QueueSizes::least_credits + 1) / 2;
    other.review_credits();
  }
}

void Connection::review_credits() {
  if (phase_ != Phase::open) return;
  const bool starved = (std::exchange(peer_flags_, 0) & Immediate::last_credit) != 0;
  if (surplus_ != 0) {
    const std::uint32_t shed = std::min(surplus_, credits_to_return_);
    surplus_ -= shed;
    window_ -= shed;
    credits_to_return_ -= shed;
    context_.spare_credits_ += shed;
  } else if (!recalled_ && (starved || grant_is_due())) {
    widen_window(starved);
  }
  flush_controls();
}

void Connection::flush_controls() {
  if (!send_controls() && std::ranges::count(context_.control_waits_, this) == 0)
    context_.control_waits_.push_back(this);
}

bool Connection::send_controls() {
  const auto may_post = [this] { return phase_ == Phase::open && has_room_for_control(); };
  if (needs_probe() && has_room_for_control()) post_probe();
  if (grant_is_due() && may_post()) {
    grant_seen_at_ = handled_ + (window_ - credits_to_return_) + 1;
    post_control(Control::grant, std::exchange(credits_to_return_, 0));
  }
  if (surplus_ != 0 && !recalled_ && may_post()) {
    recalled_ = true;
    recalls.add_on(context_.channel);
    post_control(Control::recall, surplus_, IBV_SEND_SOLICITED);
  }
  if (refund_asked_ != 0 && credits_ != 0 && may_post()) {
    const std::uint32_t refund = std::min(std::exchange(refund_asked_, 0), --credits_);
    credits_ -= refund;
    post_control(Control::refund, refund);
  }
  // This keeps the difference within range however long credits travel only with messages.
  if (static_cast<std::int32_t>(handled_ - grant_seen_at_) > 0) grant_seen_at_ = handled_;
  // Neither term exceeds the credits that the peer can still spend, so a review comes before it runs dry.
  const auto until_half = static_cast<std::int32_t>((window_ + 1) / 2 - credits_to_return_);
  review_at_ = handled_ + std::max({until_half, static_cast<std::int32_t>(grant_seen_at_ - handled_), 1});
  if (needs_probe()) return false;
  return phase_ != Phase::open || !(grant_is_due() || (surplus_ != 0 && !recalled_) || refund_asked_ != 0);
}

void Connection::handle_control(Immediate immediate) {
  const std::uint32_t count = immediate.credits();
  ++controls_less_refunds_;
  switch (static_cast<Control>(immediate.type())) {
    case Control::grant:
      return add_credits(count);
    case Control::recall:
      refund_asked_ = count;
      return flush_controls();
    case Control::refund: {
      // The window may have shed part of its surplus since the RECALL, and the rest of the refund goes back.
      const std::uint32_t shed = std::min(count, std::exchange(surplus_, 0));
      recalled_ = false;
      window_ -= shed;
      context_.spare_credits_ += shed;
      credits_to_return_ += count - shed + 1;
      handled_ += count + 1;
      controls_less_refunds_ -= count + 1;
      return flush_controls();
    }
    case Control::close:
      closing = close_received_ = context_.has_follow_up_ = true;
  }
}

}  // namespace vb::netmod::verbs
