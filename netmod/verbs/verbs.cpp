// The netmod for InfiniBand and RoCE: its parts put together, and the sizes of its queues.
#include <algorithm>

#include "base/log.hpp"
#include "base/setting.hpp"
#include "netmod/table.hpp"
#include "netmod/verbs/connector.hpp"
#include "netmod/verbs/gpu_memory.hpp"
#include "netmod/verbs/registrar.hpp"
#include "netmod/verbs/ud_multicast.hpp"

namespace vb::netmod {
namespace verbs {
namespace {

IntegerSetting receive_buffers{Category::verbs,
                               "verbs_receive_buffers",
                               256,
                               {QueueSizes::fewest_receives, 16384},
                               "Receive buffers of 8 KiB that a channel's peers share."};
IntegerSetting send_buffers{Category::verbs,
                            "verbs_send_buffers",
                            128,
                            {QueueSizes::fewest_sends, 16384},
                            "Send buffers of 8 KiB that a channel's peers share."};
IntegerSetting queue_depth{
    Category::verbs, "verbs_queue_depth", 128, {2, 4096}, "Work requests in flight to one peer."};

IntegerSetting max_connections{
    Category::verbs,
    "verbs_max_connections",
    0,
    {0, 65000},
    "The most RC queue pairs that a process holds, over all channels and rails, besides its loopback. It is "
    "at least 2. 0 takes half of the process's share of the adapter's, or what fits in memory if that is "
    "less."};

// A process should hold at most 32 MiB. This much of that is for its peers and its connections.
constexpr std::size_t memory_for_peers = 18 << 20, bytes_per_peer = 144;
constexpr std::size_t fewest_default_connections = 32;

// Further channels make each one's queues smaller, so that together they take the memory of this many.
constexpr unsigned full_size_channels = 2;
// The service channel has this many times fewer buffers than the others.
constexpr std::uint32_t service_share = 8;
constexpr std::uint32_t enough_receives = 32;  // With fewer, a stream of messages waits for credits.

QueueSizes divided(QueueSizes sizes, std::uint32_t divisor) {
  return {std::max(sizes.receives / divisor, QueueSizes::fewest_receives),
          std::max(sizes.sends / divisor, QueueSizes::fewest_sends), sizes.depth, sizes.connections};
}

bool can_shrink(QueueSizes sizes) { return divided(sizes, 2).bytes() < sizes.bytes(); }

[[noreturn]] void refuse_device(const Device& device, const std::system_error& error) {
  throw_setup_error("cannot set up {}: {}; {}", device.name, error.what(),
                    is_memlock_error(error.code().value()) ? memlock_remedy() : "see the kernel's log");
}

// An address has a part for each adapter.
Job job_on_rail(Job job, unsigned rail) {
  if (rail == 0) return job;
  job.address_of = [whole = job.address_of, rail](Peer peer) {
    std::string address = whole(peer);
    for (unsigned skipped = 0; skipped < rail; ++skipped)
      address.erase(0, Connector::published_size(address));
    return address;
  };
  return job;
}

std::uint32_t connection_bound(const Job& job, const Device& device) {
  if (max_connections.get() == 1) {
    throw_setup_error(
        "{} is 1, but a process needs one queue pair to call and one to answer; set it to 2 or more",
        max_connections.variable());
  }
  // An mlx5 send slot takes 256 bytes, and its driver makes twice as many as were asked for.
  const std::size_t bytes_per_connection = queue_depth.size() * (512 + 40 + RequestLog::entry_bytes(device)) +
                                           QueueSizes::receives_per_connection * QueueSizes::buffer_bytes;
  const std::size_t memory = memory_for_peers - std::min(memory_for_peers, job.size * bytes_per_peer);
  std::size_t bound =
      std::min({std::max(memory / bytes_per_connection, fewest_default_connections),
                memlock_limit() / 4 / bytes_per_connection,
                device.attributes.max_qp / 2 / std::max<std::size_t>(job.neighbours.size(), 1)});
  if (max_connections.get() != 0) bound = max_connections.size();
  // The connections' receive buffers may take half of a shared receive queue, and a quarter of a completion
  // queue.
  const auto fit = [&](const Device& rail) {
    const std::size_t receives = std::min(rail.attributes.max_srq_wr / 2, rail.attributes.max_cqe / 4);
    bound = std::min(bound, receives / QueueSizes::receives_per_connection - 1);
  };
  fit(device);
  for (const auto& other : device.other_rails) fit(*other);
  bound = std::max<std::size_t>(bound, ConnectionPool::least_bound);
  VB_LOG(device, "this process holds at most {} connections", bound);
  return bound;
}

static_assert(Rails::most == 2 + std::tuple_size_v<FurtherKeys>);

struct StripedRegion : MemoryRegion {
  std::shared_ptr<const MemoryRegion> first, second;
};

class Verbs final : public Netmod {
 public:
  // The other rails are given the first one's pool.
  Verbs(const Job& job, const std::shared_ptr<const Device>& device,
        std::shared_ptr<ConnectionPool> pool = {})
      : job_(job_on_rail(job, device->rail)),
        device_(device),
        pool_(pool ? pool : std::make_shared<ConnectionPool>(connection_bound(job, *device))),
        registrar_(device),
        cache_(registrar_),
        gpu_cache_(device),
        connector_(*device, cache_, job_, *pool_) {
    const ibv_device_attr& most = device->attributes;
    const unsigned users = std::max(job_.channels, 2U) - 1;
    sizes_ = divided({std::min<std::uint32_t>({static_cast<std::uint32_t>(receive_buffers.get()),
                                               static_cast<std::uint32_t>(most.max_srq_wr / 2),
                                               static_cast<std::uint32_t>(most.max_cqe / 4)}),
                      static_cast<std::uint32_t>(send_buffers.get()),
                      std::min<std::uint32_t>(queue_depth.size(), most.max_qp_wr),
                      std::min(pool_->bound() + 1, job.size + job.most_remote_job_peers)},
                     (users + full_size_channels - 1) / full_size_channels);
    if (device->rail != 0) sizes_ = divided(sizes_, UINT32_MAX);  // It carries no messages.
    // Half of the locked memory is left for queue pairs and the application's buffers.
    const QueueSizes asked = sizes_;
    while (can_shrink(sizes_) &&
           users * sizes_.bytes() + divided(sizes_, service_share).bytes() > memlock_limit() / 2) {
      sizes_ = divided(sizes_, 2);
    }
    if (sizes_.receives < std::min(asked.receives, enough_receives)) warn_of_small_queues();
    VB_LOG(device, "{}: each channel gets {} receive and {} send buffers, under a memlock limit of {}",
           device_->name, sizes_.receives, sizes_.sends,
           memlock_limit() == RLIM_INFINITY ? "none" : std::to_string(memlock_limit()));
    if (!device->other_rails.empty())
      add_other_rails(job, users * sizes_.bytes() + divided(sizes_, service_share).bytes());
  }

  std::string_view name() const override { return "verbs"; }
  std::string_view fabric() const override { return device_->location.ethernet != 0 ? roce : infiniband; }
  std::string compatibility() const override {
    return fmt::format("{} {} {}", fabric(), connector_.uses_rdma_cm(), Handshake::current_version);
  }
  void meet(Peer peer, std::string_view address) override {
    connector_.meet(peer, address);
    for (const auto& other : others_) {
      address.remove_prefix(Connector::published_size(address));
      other->meet(peer, address);
    }
  }
  bool probe(Peer peer) override { return connector_.probe(peer); }
  std::uint32_t megabits() const override {
    std::uint32_t sum = device_->megabits;
    for (const auto& other : others_) sum += other->megabits();
    return sum;
  }
  std::string device_text() const override {
    std::string names = device_->name;
    for (const auto& other : others_) names += " and " + other->device_->name;
    return fmt::format(
        "{}, {}, {}", names, fabric(),
        Device::named() ? "named by VERBENA_DEVICE" : "the nearest of the fastest active ports");
  }
  const Capabilities& capabilities() const override { return device_->capabilities; }
  std::string address() const override {
    std::string text = connector_.published_address();
    for (const auto& other : others_) text += other->address();
    return text;
  }
  std::unique_ptr<Context> open(unsigned channel, Receiver& receiver) override {
    std::vector<VerbsContext*> other_rails;
    for (const auto& other : others_) {
      other_contexts_.push_back(other->open(channel, receiver));
      other_rails.push_back(static_cast<VerbsContext*>(other_contexts_.back().get()));
    }
    for (;;) {
      try {
        return std::make_unique<VerbsContext>(*device_, connector_, job_, channel,
                                              divided(sizes_, channel == 0 ? service_share : 1), receiver,
                                              other_rails);
      } catch (const std::system_error& error) {
        if (!is_memlock_error(error.code().value()) || !can_shrink(sizes_)) refuse_device(*device_, error);
        sizes_ = divided(sizes_, 2);
        warn_of_small_queues();
      }
    }
  }
  std::shared_ptr<const MemoryRegion> register_memory(const void* address, std::size_t length, Access access,
                                                      std::uint64_t layout) override {
    auto first = cache_.register_memory(address, length, access, layout);
    // A window stays on one adapter, which alone orders the accesses to it.
    if (others_.empty() || !device_->stripes || !first || access == Access::window ||
        length <= capabilities().max_transfer)
      return first;
    auto second = others_[0]->register_memory(address, length, access, layout);
    if (!second) return first;
    const MemoryRegion keys{joined_key(first->local_key, second->local_key),
                            joined_key(first->remote_key, second->remote_key)};
    return std::make_shared<StripedRegion>(StripedRegion{keys, std::move(first), std::move(second)});
  }
  // Memory that is registered anew for each message would take longer to register than these rails save.
  std::shared_ptr<const MemoryRegion> register_on_further_rail(std::size_t place, const void* address,
                                                               std::size_t length, Access access,
                                                               std::uint64_t layout) override {
    if (place + 1 >= others_.size() || length <= capabilities().max_transfer ||
        (place == 0 && memory::RegistrationCache::would_not_keep(address, length)))
      return {};
    return others_[place + 1]->register_memory(address, length, access, layout);
  }
  // Only the first rail is known to be near the GPU.
  bool reaches(const memory::MemoryKind& kind) override { return gpu_cache_.reaches(kind); }
  std::shared_ptr<const MemoryRegion> register_device_memory(const memory::MemoryKind& kind,
                                                             const void* address, std::size_t length,
                                                             Access access) override {
    return gpu_cache_.register_memory(kind, address, length, access);
  }
  int service_descriptor() const override { return others_.empty() ? connector_.descriptor() : all_.get(); }
  void serve() override {
    connector_.serve();
    for (const auto& other : others_) other->serve();
  }
  void expect_departures() override {
    connector_.closing = true;
    for (const auto& other : others_) other->expect_departures();
  }
  std::unique_ptr<Multicast> join_multicast(std::uint64_t choice) override {
    return join_group(*device_, choice);
  }

 private:
  // A rail that the user has not asked for must not take the locked memory that the first one needs.
  void add_other_rails(const Job& job, std::size_t bytes) {
    all_ = any_of({connector_.descriptor()});
    bytes += job.channels * sizes_.of_datagrams(IBV_MTU_4096).bytes(true);
    for (const auto& other : device_->other_rails) {
      bytes += job.channels * divided(sizes_, UINT32_MAX).bytes();
      if (!Device::named() && bytes > memlock_limit() / 4 * 3) {
        VB_LOG(device, "{} is not used as another rail; {}", other->name, memlock_remedy());
        return;
      }
      add_to(all_, others_.emplace_back(std::make_unique<Verbs>(job, other, pool_))->service_descriptor());
      others_.back()->connector_.port().stand_in = &connector_.port();
      connector_.port().stand_in = &others_[0]->connector_.port();
    }
  }
  void warn_of_small_queues() {
    if (std::exchange(warned_, true)) return;
    warn("{} gets smaller queues, which is slower; {}", device_->name, memlock_remedy());
  }

  const Job job_;
  std::shared_ptr<const Device> device_;
  std::shared_ptr<ConnectionPool> pool_;
  VerbsRegistrar registrar_;
  memory::RegistrationCache cache_;
  GpuRegistrations gpu_cache_;
  Connector connector_;
  QueueSizes sizes_{};
  bool warned_ = false;
  std::vector<std::unique_ptr<Verbs>> others_;  // The rails after this one, if it is the first.
  std::vector<std::unique_ptr<Context>> other_contexts_;
  Descriptor all_;
};

}  // namespace
}  // namespace verbs

std::unique_ptr<Netmod> open_verbs(Job job, bool need, std::string& why_not) {
  const auto local_rank = std::ranges::lower_bound(job.neighbours, job.self) - job.neighbours.begin();
  const auto device =
      need || verbs::Device::named()
          ? verbs::Device::open(why_not, local_rank, std::max<std::size_t>(job.neighbours.size(), 1))
          : nullptr;
  if (!need) why_not = "the job does not need it";
  if (!need || !device) return nullptr;
  try {
    return std::make_unique<verbs::Verbs>(job, device);
  } catch (const std::system_error& error) {
    verbs::refuse_device(*device, error);
  }
}

}  // namespace vb::netmod
