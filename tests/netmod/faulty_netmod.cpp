#include "netmod/faulty_netmod.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <deque>
#include <vector>

#include "base/descriptor.hpp"

namespace faulty {

using namespace vb;
using namespace vb::netmod;
using Data = std::vector<std::byte>;

class FaultyEndpoint;

class FaultyContext final : public Context {
 public:
  FaultyContext(Network& network, Peer self, unsigned channel, Receiver& receiver)
      : Context(receiver), network(network), self(self), channel(channel) {
    network.contexts[{self, channel}] = this;
  }
  ~FaultyContext() override { network.contexts.erase({self, channel}); }
  Endpoint& endpoint(Peer peer) override;
  void arm() override {}
  void disarm() override {
    eventfd_t unused = 0;
    eventfd_read(descriptor(), &unused);
  }
  int descriptor() const override { return wake_fd_.get(); }
  bool drained() override;
  // For its next poll.
  void defer(std::function<void()> action) {
    deferred_.push_back(std::move(action));
    eventfd_write(descriptor(), 1);
  }

  Network& network;
  const Peer self;
  const unsigned channel;

 private:
  bool progress() override;

  std::map<Peer, Capabilities> capabilities_;
  std::map<Peer, std::unique_ptr<FaultyEndpoint>> endpoints_;
  std::deque<std::function<void()>> deferred_;
  const Descriptor wake_fd_{eventfd(0, EFD_NONBLOCK)};
};

class FaultyEndpoint final : public Endpoint, Rdma {
 public:
  FaultyEndpoint(FaultyContext& context, Peer peer, const Capabilities& capabilities)
      : Endpoint(peer, capabilities), context_(context) {}

  Post send(MessageType type, Header header, const void* payload, std::size_t size) override {
    std::byte* place = reserve(size);
    if (place == nullptr) return refusal();
    copy_bytes(place, payload, size);
    return commit(type, header, size);
  }
  std::byte* reserve(std::size_t size) override {
    VB_ASSERT(size <= capabilities.max_payload);
    if (!has_room()) return nullptr;
    reserved_.resize(size + 1);
    return reserved_.data();
  }
  Post commit(MessageType type, Header header, std::size_t size) override {
    return post(nullptr, [this, type, header, size, payload = reserved_] {
      FaultyContext& target = *other_end();
      target.defer([&target, from = context_.self, type, header, size, payload] {
        if (target.endpoint(from).usable())
          target.receiver.handlers[type](target.receiver, from, header, {payload.data(), size});
      });
    });
  }
  Rdma* rdma() override { return capabilities.max_segments != 0 ? this : nullptr; }

  // Completes the oldest operation.
  bool progress() {
    if (in_flight.empty()) return false;
    const Operation operation = std::move(in_flight.front());
    in_flight.pop_front();
    if (usable()) step(context_.network.failed_completions);
    // The target may let go of its memory as soon as its own endpoint has failed.
    if (usable() && operation.completion != nullptr && !other_end()->endpoint(context_.self).usable()) fail();
    if (usable()) operation.apply();
    if (operation.completion != nullptr) operation.completion->finish(usable() ? Status::ok : Status::failed);
    return true;
  }

  struct Operation {
    Completion* completion;
    std::function<void()> apply;
  };
  std::deque<Operation> in_flight;

 private:
  static std::byte* at(std::uint64_t address) { return reinterpret_cast<std::byte*>(address); }
  Post put(std::span<const Segment> from, Remote to, Completion& completion) override {
    return transfer(from, to, completion,
                    [](auto* local, auto* remote, auto size) { std::memcpy(remote, local, size); });
  }
  Post get(std::span<const Segment> to, Remote from, Completion& completion) override {
    return transfer(to, from, completion,
                    [](auto* local, auto* remote, auto size) { std::memcpy(local, remote, size); });
  }
  Post put_copy(Bytes from, Remote to) override {
    return post(nullptr,
                [to, copy = Data(from.begin(), from.end())] { std::ranges::copy(copy, at(to.address)); });
  }
  Post get_copy(std::span<std::byte> to, Remote from, Completion& completion) override {
    return post(&completion, [=] { std::memcpy(to.data(), at(from.address), to.size()); });
  }
  Post fetch_add(Remote word, std::uint64_t add, void* old, Completion& completion) override {
    return update(word, old, completion, [=](std::uint64_t value) { return value + add; });
  }
  Post compare_swap(Remote word, std::uint64_t expected, std::uint64_t desired, void* old,
                    Completion& completion) override {
    return update(word, old, completion,
                  [=](std::uint64_t value) { return value == expected ? desired : value; });
  }
  void fence() override {}
  Post flush(Completion& completion) override {
    return post(&completion, [] {});
  }
  void release() override {}

  Post transfer(std::span<const Segment> segments, Remote remote, Completion& completion, auto copy) {
    VB_ASSERT(segments.size() <= capabilities.max_segments);
    return post(&completion, [=, this, local = std::vector(segments.begin(), segments.end())] {
      std::size_t done = 0;
      for (const Segment& segment : local) {
        copy(at(segment.address), at(remote.address + done), segment.length);
        done += segment.length;
      }
      VB_ASSERT(done <= capabilities.max_transfer);
    });
  }
  Post update(Remote word, void* old, Completion& completion, auto combine) {
    return post(&completion, [=] {
      auto& value = *reinterpret_cast<std::uint64_t*>(word.address);
      if (old != nullptr) std::memcpy(old, &value, sizeof value);
      value = combine(value);
    });
  }
  bool has_room() const { return usable() && in_flight.size() < 2; }
  Post post(Completion* completion, std::function<void()> apply) {
    if (!has_room() || !step(context_.network.failed_posts)) return refusal();
    in_flight.push_back({completion, std::move(apply)});
    if (completion == nullptr) return Post::done;
    ++completion->pending;
    return Post::posted;
  }
  FaultyContext* other_end() const {
    const auto found = context_.network.contexts.find({peer, context_.channel});
    return found != context_.network.contexts.end() ? found->second : nullptr;
  }
  // False if it has failed the endpoint.
  bool step(std::size_t& failures) {
    const bool injected = context_.network.steps++ == context_.network.fail_at;
    failures += injected ? 1 : 0;
    if (injected || other_end() == nullptr) fail();
    return usable();
  }
  void fail() {
    context_.report_failure(*this, "an injected fault");
    if (FaultyContext* target = other_end()) {
      target->defer([target, from = context_.self] {
        target->report_failure(target->endpoint(from), "an injected fault");
      });
    }
  }

  FaultyContext& context_;
  Data reserved_;
};

Endpoint& FaultyContext::endpoint(Peer peer) {
  auto& endpoint = endpoints_[peer];
  if (!endpoint)
    endpoint =
        std::make_unique<FaultyEndpoint>(*this, peer, capabilities_[peer] = network.capabilities(self, peer));
  return *endpoint;
}

bool FaultyContext::drained() {
  return std::ranges::all_of(endpoints_, [](const auto& each) { return each.second->in_flight.empty(); });
}

bool FaultyContext::progress() {
  bool progressed = !deferred_.empty();
  if (progressed) {
    const auto action = std::move(deferred_.front());
    deferred_.pop_front();
    action();
  }
  for (const auto& [peer, endpoint] : endpoints_) progressed |= endpoint->progress();
  return progressed;
}

namespace {

class FaultyNetmod final : public Netmod {
 public:
  FaultyNetmod(Network& network, Peer self)
      : network_(network), self_(self), least_(network.capabilities(self, self)) {}
  std::string_view name() const override { return "faulty"; }
  const Capabilities& capabilities() const override { return least_; }
  std::string address() const override { return {}; }
  std::unique_ptr<Context> open(unsigned channel, Receiver& receiver) override {
    return std::make_unique<FaultyContext>(network_, self_, channel, receiver);
  }
  std::shared_ptr<const MemoryRegion> register_memory(const void* /*address*/, std::size_t /*length*/, Access,
                                                      std::uint64_t /*layout*/) override {
    ++network_.regions;
    return {new MemoryRegion{1, 1}, [&network = network_](const MemoryRegion* region) {
              --network.regions;
              delete region;
            }};
  }

 private:
  Network& network_;
  const Peer self_;
  const Capabilities least_;
};

}  // namespace

std::unique_ptr<Netmod> Network::open(Peer self) { return std::make_unique<FaultyNetmod>(*this, self); }

}  // namespace faulty
