#include "netmod/verbs/address_handles.hpp"

#include <sys/eventfd.h>

#include <bit>

#include "base/log.hpp"
#include "base/thread.hpp"

namespace vb::netmod::verbs {
namespace {

// A port that cannot be reached takes up one thread, so a few such ports delay no other.
constexpr std::size_t most_workers = 8;
constexpr std::chrono::milliseconds pause_after_failure{100};
constexpr std::chrono::minutes keep_dropped{1};

}  // namespace

AddressHandles::AddressHandles(const Device& device)
    : device_(device), resolved_(own(eventfd(0, EFD_CLOEXEC), "eventfd")) {}

AddressHandles::~AddressHandles() {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (const pthread_t worker : workers_) pthread_join(worker, nullptr);
}

RemotePort& AddressHandles::port_of(const Address& address) {
  decltype(ports_)::key_type key;
  std::memcpy(key.data(), &address.location, sizeof(Location));
  std::memcpy(key.data() + sizeof(Location), &address.ip, sizeof address.ip);
  const std::lock_guard guard(mutex_);
  return ports_.try_emplace(key, address.location, address.ip).first->second;
}

const RemoteRails& AddressHandles::rails_of(const Address& address, const Location& second) {
  RemotePort& first = port_of(address);
  const std::lock_guard guard(mutex_);
  const auto bytes = std::bit_cast<std::array<std::byte, sizeof second>>(second);
  return rails_.try_emplace({&first, bytes}, first, second).first->second;
}

void AddressHandles::renew() {
  const std::lock_guard guard(mutex_);
  const Clock::time_point now = Clock::now();
  dropped_.erase(dropped_.begin(), dropped_.lower_bound(now - keep_dropped));
  for (auto& [key, port] : ports_) {
    if (!port.owner) continue;
    port.handle = nullptr;
    port.next_look_up = {};
    dropped_.emplace(now, std::move(port.owner));
  }
}

ibv_ah* AddressHandles::start_look_up(RemotePort& port) {
  std::unique_lock guard(mutex_);
  if (Clock::now() < port.next_look_up) return port.handle;
  if (device_.location.ethernet == 0) {
    look_up(port, guard);
    return port.handle;
  }
  if (queue_.size() >= idle_workers_ && workers_.size() < most_workers)
    workers_.push_back(start_thread("verbena-address", [this] { work(); }));
  queue_.push_back(&port);
  port.next_look_up = Clock::time_point::max();
  wake_.notify_one();
  return nullptr;
}

void AddressHandles::look_up(RemotePort& port, std::unique_lock<std::mutex>& guard) {
  port.next_look_up = Clock::time_point::max();
  guard.unlock();
  ibv_ah_attr path = device_.path_to(port.location);
  Owned<ibv_ah> made(ibv_create_ah(device_.pd.get(), &path));
  port.error = made ? 0 : errno;
  guard.lock();
  if (!made || (path.is_global != 0 && path.grh.sgid_index != device_.gid_index)) {
    VB_LOG(connect, "{}: ibv_create_ah: {}", device_.name, errno_text(port.error));
    port.next_look_up = Clock::now() + pause_after_failure;
    return;
  }
  port.owner = std::move(made);
  port.handle = port.owner.get();
}

void AddressHandles::work() {
  for (std::unique_lock guard(mutex_);;) {
    ++idle_workers_;
    wake_.wait(guard, [this] { return stopping_ || !queue_.empty(); });
    --idle_workers_;
    if (stopping_) return;
    RemotePort& port = *queue_.front();
    queue_.pop_front();
    look_up(port, guard);
    if (port.owner) eventfd_write(resolved_.get(), 1);
  }
}

}  // namespace vb::netmod::verbs
