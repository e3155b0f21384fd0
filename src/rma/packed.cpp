// Handlers run on the service channel, but a window with NIC atomics uses its communicator's. There the
// messages go to the target's twin, which stands for the same rank on the service channel. The two channels
// have no common order, so whatever must follow a packed operation waits for the target's reply.
#include "rma/packed.hpp"

#include <exception>

#include "rma/handler.hpp"

namespace vb::rma {
namespace {

// Involving the target's CPU costs as much as packing and unpacking this many bytes.
constexpr std::size_t handler_cost = std::size_t{16} * 1024;

// The replies that are counted in `replies()` on the twin's channel, while this object exists, count as one
// operation in a completion on the target's. The service thread may handle them, and cannot take the target's
// guard, so a task carries the result over.
class Relay {
 public:
  // It needs the target's guard. The destructor must not have it.
  Relay(Target& target, Target& twin, Completion& completion) {
    auto replies = std::make_unique<Replies>(twin);
    replies_ = replies.get();
    carry(target.channel, std::move(replies), completion).start();
    ++completion.pending;
  }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() {
    const Guard guard = replies_->twin.channel.guard();
    replies_->finish();
  }
  Completion& replies() { return *replies_; }

 private:
  struct Replies : Completion {
    // It starts at 1, so that it cannot finish between two posts.
    explicit Replies(Target& twin) : Completion{.pending = 1, .on_zero = publish}, twin(twin) {}
    static void publish(Completion& completion) {
      auto& self = static_cast<Replies&>(completion);
      self.status = self.twin.status_of(self);
      self.done.store(true, std::memory_order_release);
    }
    Target& twin;
    std::atomic<bool> done{false};
  };
  static runtime::Task carry(runtime::Channel& channel, std::unique_ptr<Replies> replies,
                             Completion& completion) {
    co_await runtime::Until(channel,
                            [&done = replies->done] { return done.load(std::memory_order_acquire); });
    completion.finish(replies->status);
  }

  Replies* replies_;
};

}  // namespace

bool pays_to_pack(const Target& target, const Buffer& place, std::size_t requests_per_run) {
  if (place.contiguous()) return false;
  const std::size_t requests = place.size / place.mean_run() * requests_per_run;
  return requests * target.all.mechanism.run_cost > handler_cost + place.size;
}

// In a dynamic window these two wait, because the release of the attachment lock follows each access and must
// not overtake it.
void put_packed(Target& target, const Buffer& from, const TargetBuffer& to, Completion& completion) {
  if (!target.all.mechanism.nic_atomics) return handler_path.put(target, from, to, completion);
  Target& twin = target.twin();
  std::exception_ptr error;
  try {
    handler_path.put(twin, from, to, twin.completion());
  } catch (const memory::DeviceError&) {
    error = std::current_exception();  // The pieces that have left still have to be confirmed.
  }
  if (target.all.mechanism.is_dynamic) {
    twin.await([&](Completion& answer) { confirm_requests(twin, answer); });
  } else {
    target.post([&] { return target.ordering().record_request(false), netmod::Post::done; });
  }
  if (error) std::rethrow_exception(error);
}

void get_packed(Target& target, const Buffer& to, const TargetBuffer& from, Completion& completion) {
  if (!target.all.mechanism.nic_atomics) return handler_path.get(target, to, from, completion);
  Target& twin = target.twin();
  if (target.all.mechanism.is_dynamic)
    return twin.await([&](Completion& answer) { handler_path.get(twin, to, from, answer); });
  std::optional<Relay> relay;
  target.post([&] { return relay.emplace(target, twin, completion), netmod::Post::posted; });
  handler_path.get(twin, to, from, relay->replies());
}

void accumulate_packed(Target& target, const Update& update, const Buffer& place) {
  Target& twin = target.twin();
  twin.await([&](Completion& answer) { accumulate_confirmed(twin, update, place, answer); });
}

void Target::confirm_by(Target& twin) {
  std::optional<Relay> relay;
  {
    // Another thread's flush must find either the unconfirmed request or the relay.
    const Guard guard = channel.guard();
    if (!ordering_.has_unconfirmed_request()) return;
    relay.emplace(*this, twin, completion());
    ordering_.record_confirmation();
    all.mark_busy(*this);
  }
  confirm_requests(twin, relay->replies());
}

}  // namespace vb::rma
