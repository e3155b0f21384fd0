// Verbs netmods on rxe0 and rxe1 in one process, driven by one thread, with no MPI above them.
#pragma once

#include <gtest/gtest.h>
#include <poll.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <map>
#include <thread>

#include "base/error.hpp"
#include "base/setting.hpp"
#include "netmod/netmod.hpp"
#include "netmod/table.hpp"
#include "support/mpi_test.hpp"

namespace rig {

using namespace vb;
using namespace vb::netmod;
using Data = std::vector<std::byte>;
using Values = std::map<std::string, std::string>;

// Changes settings for a scope.
class With {
 public:
  explicit With(const Values& values) {
    for (const auto& [name, value] : values) {
      Setting* setting = *std::ranges::find(Setting::all(), name, &Setting::name);
      before_[setting] = setting->value_text();
      EXPECT_TRUE(setting->parse(value)) << name;
    }
  }
  With(const With&) = delete;
  ~With() {
    for (const auto& [setting, value] : before_) setting->parse(value);
  }

 private:
  std::map<Setting*, std::string> before_;
};

inline Data pattern(std::size_t size, std::uint64_t seed) {
  Data data(size);
  std::byte* out = data.data();
  for (std::size_t i = 0; i < size; ++i) out[i] = static_cast<std::byte>(seed * 31 + i + i / 251);
  return data;
}

inline bool readable(int descriptor, int milliseconds) {
  pollfd one{descriptor, POLLIN, 0};
  return poll(&one, 1, milliseconds) == 1;
}

// The RC queue pairs of this machine, as the kernel lists them.
inline int queue_pairs() {
  const std::unique_ptr<FILE, decltype(&pclose)> listing(
      popen("rdma resource show qp | grep -c 'type RC'", "r"), pclose);
  int count = -1;
  EXPECT_EQ(fscanf(listing.get(), "%d", &count), 1);
  return count;
}

struct Message {
  Peer from;
  MessageType type;
  Header header;
  Data payload;
};

// One rank. Its messages go by channel 1.
struct Node : Receiver {
  Node(Job job) {
    const With device(Values{{"device", fmt::format("rxe{}", job.self % 2)}});
    std::string why_not;
    netmod = open_verbs(std::move(job), true, why_not);
    keep_all(std::make_index_sequence<message_types>());
    on_failure = [](Receiver& self, const Failure& failure) noexcept {
      static_cast<Node&>(self).failures.push_back(failure);
    };
    service_context = netmod->open(0, *this);
    context = netmod->open(1, *this);
    service = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        if (readable(netmod->service_descriptor(), 20)) netmod->serve();
      }
    });
  }
  template <std::size_t... type>
  void keep_all(std::index_sequence<type...> /*types*/) {
    handlers = {[](Receiver& self, Peer from, Header header, Bytes payload) {
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(payload.data()) % 8, 0U);
      static_cast<Node&>(self).inbox.push_back({from, type, header, Data(payload.begin(), payload.end())});
    }...};
  }
  Endpoint& to(Peer peer) { return context->endpoint(peer); }

  std::unique_ptr<Netmod> netmod;
  std::unique_ptr<Context> service_context, context;
  std::deque<Message> inbox;
  std::vector<Failure> failures;
  bool attentive = true;  // Whether `Rig::until` polls it.
  bool served = false;    // Whether it does so at least on the netmod's request, as the service thread would.
  std::jthread service;
};

// Memory of one node that others may reach.
struct Exposed {
  Exposed(Node& node, Data contents, Access access = Access::window)
      : data(std::move(contents)), region(node.netmod->register_memory(data.data(), data.size(), access)) {}
  std::uint64_t address(std::size_t offset) const { return reinterpret_cast<std::uintptr_t>(&data[offset]); }
  Remote at(std::size_t offset) const { return {address(offset), region->remote_key}; }
  Segment part(std::size_t offset, std::size_t length) const {
    return {address(offset), length, region->local_key};
  }
  Data data;
  std::shared_ptr<const MemoryRegion> region;
};

class Rig : public testing::Test {
 protected:
  // `job_size` counts ranks that never start too.
  void start(Peer count, const Values& values = {}, std::uint32_t job_size = 100000) {
    settings.emplace(values);
    for (Peer self = 0; self < count; ++self) {
      nodes.push_back(std::make_unique<Node>(Job{self, job_size, {}, 2, [this](Peer peer) {
                                                   ++look_ups;
                                                   return addresses[peer];
                                                 }}));
      addresses[self] = nodes.back()->netmod->address();
    }
  }
  void TearDown() override {
    for (const auto& each : nodes) EXPECT_TRUE(!each || each->failures.empty()) << each->failures[0].reason;
  }
  Node& node(Peer peer) { return *nodes[peer]; }

  void until(const std::function<bool()>& done) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (!done()) {
      bool busy = false;
      for (const auto& each : nodes) {
        if (each && (each->attentive || (each->served && each->context->wants_poll())))
          busy |= each->context->poll();
      }
      if (!busy) std::this_thread::sleep_for(std::chrono::microseconds(100));
      if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("no progress");
    }
  }
  void insist(const std::function<Post()>& operation) {
    until([&] { return operation() != Post::retry; });
  }
  void finish() {
    until([&] { return completion.pending == 0; });
  }
  void send(Peer from, Peer to, std::uint64_t number, std::size_t size = 8) {
    const Data payload = pattern(size, number);
    insist([&] {
      return node(from).to(to).send(number % message_types, {number, size}, payload.data(), size);
    });
  }
  void receive(Peer at, Peer from, std::uint64_t number, std::size_t size = 8) {
    auto& inbox = node(at).inbox;
    until([&] { return std::ranges::find(inbox, from, &Message::from) != inbox.end(); });
    const auto message = std::ranges::find(inbox, from, &Message::from);
    ASSERT_EQ(message->header.first, number);
    EXPECT_EQ(message->header.second, size);
    EXPECT_EQ(message->type, number % message_types);
    EXPECT_TRUE(message->payload == pattern(size, number)) << "message " << number;
    inbox.erase(message);
  }
  // Connects, and leaves the target unattended: whatever follows runs no code there.
  Rdma& reach(Peer from, Peer to) {
    node(to).attentive = true;
    send(from, to, 0, 8192);  // No datagram is that long.
    receive(to, from, 0, 8192);
    node(to).attentive = from == to;
    return *node(from).to(to).rdma();
  }

  std::optional<With> settings;
  std::vector<std::unique_ptr<Node>> nodes;
  std::map<Peer, std::string> addresses;
  int look_ups = 0;
  Completion completion;
};

}  // namespace rig
