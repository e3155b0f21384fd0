// The UCX netmod: each channel's view of the shared worker, and how threads sleep on it.
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>

#include "base/error.hpp"
#include "base/log.hpp"
#include "memory/window_pages.hpp"
#include "netmod/table.hpp"
#include "netmod/ucx/connection.hpp"

namespace vb::netmod {
namespace ucx {
namespace {

// These are nanoseconds.
constexpr long stand_by_time = 1'000'000, shortest_poll_interval = 32'000, longest_poll_interval = 1'000'000;
constexpr std::size_t largest_idle_queue = 512 << 10;

Descriptor own(int descriptor) {
  if (descriptor < 0)
    throw_setup_error("cannot make a descriptor: {}; check the limit on open files", errno_text(errno));
  return Descriptor(descriptor);
}

Descriptor any_of(std::initializer_list<int> members) {
  Descriptor set = own(epoll_create1(EPOLL_CLOEXEC));
  for (const int member : members) {
    epoll_event event{.events = EPOLLIN};
    if (epoll_ctl(set.get(), EPOLL_CTL_ADD, member, &event) != 0)
      throw_setup_error("epoll_ctl: {}", errno_text(errno));
  }
  return set;
}

class UcxContext final : public Context {
 public:
  UcxContext(Worker& worker, unsigned channel, Receiver& receiver)
      : Context(receiver), worker_(worker), queue_(worker.receive_queues[channel]), channel_(channel) {
    queue_.wake_fd = own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (channel == 0 || worker.needs_polling) timer_ = own(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
    watch_ = worker.needs_polling ? any_of({queue_.wake_fd.get(), worker.descriptor, timer_.get()})
                                  : any_of({queue_.wake_fd.get(), worker.descriptor});
    if (channel == 0) stand_by_ = any_of({queue_.wake_fd.get(), timer_.get()});
  }

  Connection& endpoint(Peer peer) override {
    if (const auto known = connections_.find(peer); known != connections_.end()) return known->second;
    return connections_.try_emplace(peer, worker_.connect(peer), channel_, buffered_).first->second;
  }
  bool called_by(Peer peer) override { return connections_.contains(peer) && endpoint(peer).heard(); }
  void peer_ended(Peer peer) override {
    progress();
    if (connections_.contains(peer)) endpoint(peer).close();
  }

  // Handlers send, and completions unpin, so both run outside the worker's lock.
  bool progress() override {
    std::unique_lock guard(worker_.lock, std::try_to_lock);
    if (!guard) return false;
    if (channel_ != 0) worker_.attend();
    const bool progressed = worker_.progress() || has_news();
    if (progressed) poll_interval_ = shortest_poll_interval;
    frames_.swap(queue_.frames);
    completions_.swap(queue_.completions);
    std::vector<Failure> failures = std::move(queue_.failures);
    guard.unlock();
    // A peer's last messages count, though its connection has ended since.
    if (!failures.empty()) handle_frames();
    for (Failure& failure : failures) {
      failure.peer == Failure::all_peers ? report_failure_of_all(std::move(failure.reason))
                                         : report_failure(endpoint(failure.peer), std::move(failure.reason));
    }
    for (const auto& [completion, status] : completions_) completion->finish(status);
    completions_.clear();
    handle_frames();
    return progressed;
  }

  // While the application polls the worker, its packets should not wake the service thread as well. That
  // thread then only looks again shortly, in case the application has gone back to computing.
  void arm() override {
    const Guard guard = worker_.guard();
    if (channel_ == 0) {
      standing_by_ = std::exchange(worker_.attended, false);
      worker_.watched = !standing_by_;
    } else {
      worker_.attend();
    }
    if (standing_by_) {
      start_timer(stand_by_time);
    } else if (worker_.needs_polling) {
      // Requests tend to follow each other, so the sleeps after one begin short.
      start_timer(std::exchange(poll_interval_, std::min(2 * poll_interval_, longest_poll_interval)));
    }
    queue_.armed = true;
    if (has_news() || (!standing_by_ && !worker_.arm())) queue_.wake();
  }
  void disarm() override {
    const Guard guard = worker_.guard();
    if (channel_ == 0) worker_.watched = false;
    eventfd_t unused = 0;
    if (!std::exchange(queue_.armed, false)) eventfd_read(queue_.wake_fd.get(), &unused);
  }
  int descriptor() const override { return (standing_by_ ? stand_by_ : watch_).get(); }

  bool drained() override {
    const Guard guard = worker_.guard();
    bool all = true;
    for (auto& [peer, connection] : connections_) all &= connection.drained();
    return all;
  }

 private:
  void handle_frames() {
    for_each_frame(frames_, [this](const Frame& frame, Bytes payload) {
      Connection& connection = endpoint(frame.from);
      if (!connection.usable()) return;
      connection.handled(frame);
      receiver.handlers[frame.type](receiver, frame.from, frame.header, payload);
    });
    frames_.clear();
    if (frames_.capacity() > largest_idle_queue) frames_.shrink_to_fit();
  }
  // This also clears an earlier expiry.
  void start_timer(long nanoseconds) {
    const itimerspec once{.it_value = {0, nanoseconds}};
    timerfd_settime(timer_.get(), 0, &once, nullptr);
  }
  bool has_news() const {
    return !queue_.frames.empty() || !queue_.completions.empty() || !queue_.failures.empty();
  }

  Worker& worker_;
  ReceiveQueue& queue_;
  const unsigned channel_;
  std::unordered_map<Peer, Connection> connections_;
  std::size_t buffered_ = 0;
  std::vector<std::byte> frames_;  // Taken from the receive queue.
  std::vector<std::pair<Completion*, Status>> completions_;
  Descriptor watch_, timer_, stand_by_;
  bool standing_by_ = false;
  long poll_interval_ = longest_poll_interval;
};

class Ucx final : public Netmod {
 public:
  explicit Ucx(Job job) : worker_(std::move(job)) {
    VB_LOG(device, "opened {}", device_text());
    if (worker_.needs_polling)
      VB_LOG(device, "UCX is polled by a timer, because a transport may raise no events");
  }

  std::string_view name() const override { return "ucx"; }
  std::string device_text() const override { return worker_.ucp.describe(worker_.context); }
  const Capabilities& capabilities() const override {
    static constexpr Capabilities messages_only{.max_payload = max_payload,
                                                .max_eager = ucx_capabilities.max_eager};
    return offers_rdma_ ? ucx_capabilities : messages_only;
  }
  std::string address() const override { return worker_.address; }
  std::unique_ptr<Context> open(unsigned channel, Receiver& receiver) override {
    return std::make_unique<UcxContext>(worker_, channel, receiver);
  }
  std::shared_ptr<const MemoryRegion> register_memory(const void* address, std::size_t length, Access access,
                                                      std::uint64_t /*layout*/) override {
    if (!offers_rdma_) return {};
    // UCX registers the local side of a transfer by itself.
    if (access == Access::destination) return unregistered_;
    auto region = worker_.register_memory(address, length, access == Access::window);
    return access == Access::window && has_adapter_ ? memory::keep_pages(region, address, length) : region;
  }
  void expect_departures() override {
    const Guard guard = worker_.guard();
    worker_.closing = true;
  }
  void close() override { worker_.close(); }

 private:
  Worker worker_;
  const bool has_adapter_ = worker_.ucp.has_adapter(worker_.context);
  // Without an adapter UCX answers a remote access in software, and aborts if the origin has died by then.
  const bool offers_rdma_ = has_adapter_ || !worker_.job.outlives_peers;
  const std::shared_ptr<const MemoryRegion> unregistered_ = std::make_shared<MemoryRegion>();
};

}  // namespace
}  // namespace ucx

std::unique_ptr<Netmod> open_ucx(Job job, bool /*need*/, std::string& /*why_not*/) {
  return std::make_unique<ucx::Ucx>(std::move(job));
}

}  // namespace vb::netmod
