#include "coll/offload/multicast.hpp"

#include <bitset>
#include <random>

#include "base/assert.hpp"
#include "base/counter.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "coll/offload/min_max.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll::offload {
namespace {

using runtime::Until;

// A subnet has about a thousand groups for all its jobs.
constexpr int most_memberships = 4;
constinit std::atomic<int> memberships{0};

Counter joins{Category::coll, "multicast_setups", "Communicators that were given a multicast group."};
Counter arrivals{Category::coll, "multicast_arrivals",
                 "Broadcasts that reached this rank whole by multicast."};
Counter repairs{Category::coll, "multicast_repairs",
                "Multicast broadcasts for which this rank needed a reliable copy."};
Counter strays{Category::coll, "multicast_strays",
               "Datagrams from other communicators or jobs that were ignored."};

struct DatagramHeader {
  std::uint64_t key, number;
  std::uint32_t size, index;  // Of the whole message, and of this piece.
};

std::size_t pieces_in(std::size_t size, std::size_t piece) {
  return std::max<std::size_t>(1, (size + piece - 1) / piece);
}

}  // namespace

// Puts one broadcast together from its datagrams.
class MulticastGroup::Reassembly {
 public:
  Reassembly(MulticastGroup& group, const Buffer& data, std::size_t missing)
      : group_(group), data_(data), missing_(missing) {}

  // Takes what has arrived, and says whether the data is whole.
  bool collect() {
    // The limit keeps a flood of other jobs' datagrams from holding this rank here.
    for (int taken = 0; taken < 1024; ++taken) {
      const Bytes datagram = group_.network_->peek();
      if (datagram.empty()) break;
      const auto header = datagram.size() >= sizeof(DatagramHeader) ? load<DatagramHeader>(datagram.data())
                                                                    : DatagramHeader{~group_.key_};
      if (header.key != group_.key_) {
        strays.add();
      } else if (header.number > group_.number_) {
        break;  // It stays queued for its broadcast. Datagrams of this one behind it count as lost.
      } else if (header.number == group_.number_ && header.size == data_.size && missing_ != 0) {
        place(header.index, datagram.subspan(sizeof header));
      }
      group_.network_->pop();
    }
    return missing_ == 0;
  }

 private:
  void place(std::size_t index, Bytes bytes) {
    const Buffer part = clip(data_, index * group_.piece_, group_.piece_);
    if (index >= pieces_in(data_.size, group_.piece_) || seen_[index] || bytes.size() != part.size) return;
    part.unpack(0, part.size, bytes.data());
    seen_[index] = true;
    --missing_;
  }

  MulticastGroup& group_;
  const Buffer& data_;
  std::size_t missing_;
  std::bitset<longest_message / (netmod::Multicast::least_datagram - sizeof(DatagramHeader)) + 1> seen_;
};

MulticastGroup::~MulticastGroup() {
  if (network_) --memberships;
}

Task MulticastGroup::join(runtime::Channel& channel, bool explain) {
  std::string why_not;
  const auto attempt = [&] {
    try {
      if (runtime::rdma_netmod() == nullptr) throw_setup_error("no RDMA device is open");
      if (!network_) network_ = runtime::rdma_netmod()->join_multicast(key_);
      return network_->joined();
    } catch (const std::runtime_error& error) {
      why_not = error.what();
      network_.reset();
      return true;
    }
  };
  if (++memberships <= most_memberships) {
    co_await Until(channel, attempt);
  } else {
    why_not = fmt::format("{} communicators have groups already; free one", most_memberships);
  }
  if (network_) co_return;
  --memberships;
  static constinit std::atomic<bool> explained{false};
  if (explain && !explained.exchange(true)) warn("broadcasts go without multicast: {}", why_not);
}

Task MulticastGroup::set_up(Team team, bool explain, std::unique_ptr<MulticastGroup>& group) {
  auto made = std::make_unique<MulticastGroup>();
  if (team.rank == 0) {
    std::random_device random;
    made->key_ = std::uniform_int_distribution<std::uint64_t>()(random);
  }
  std::size_t datagram = longest_message;
  if (team.node().rank == 0) {
    co_await bcast_knomial(team.leaders(), Buffer::raw(&made->key_, sizeof key_), 0);
    co_await made->join(*team.call->channel, explain);
    datagram = made->network_ ? made->network_->max_datagram() : 0;
  }
  MinMax range{};
  co_await min_max(team, static_cast<std::int64_t>(datagram), range);
  if (range.least == 0) co_return;
  made->piece_ = static_cast<std::size_t>(range.least) - sizeof(DatagramHeader);
  made->settled_at_ = std::chrono::steady_clock::now() + settling_time;
  group = std::move(made);
  joins.add();
}

bool MulticastGroup::count_broadcast() {
  if (++number_ == period_start_) period_is_early_ = std::chrono::steady_clock::now() < settled_at_;
  return number_ == next_review_;
}

// A period fails if some leader needed a repair for seven broadcasts in eight. Repairs are slower than the
// other algorithms, so those take over until the next trial, while the leaders stay in the group.
Task MulticastGroup::review(Team team) {
  VB_ASSERT(number_ == next_review_ && repairs_ <= number_ - period_start_);
  constexpr std::int64_t passed = 0, failed_early = 1, failed = 2;
  const std::int64_t if_lost = period_is_early_ ? failed_early : failed;
  const bool lost = 8 * std::exchange(repairs_, 0) >= 7 * (number_ - period_start_);
  MinMax verdict{};
  co_await min_max(team, lost ? if_lost : passed, verdict);
  useful_ = verdict.most != failed;
  const std::uint64_t later = number_ + std::min<std::uint64_t>(3 * number_, 4096);
  period_start_ = verdict.most == passed ? number_ : later;
  next_review_ = verdict.most == passed ? later : later + first_period;
  period_is_early_ = std::chrono::steady_clock::now() < settled_at_;
  if (verdict.most == passed) co_return;
  VB_LOG(algorithm, "multicast does not reach every node, so the group is {}",
         useful_ ? "paused while the switches may not have been programmed" : "given up");
}

Task MulticastGroup::send(runtime::Channel& channel, Buffer data) {
  for (std::uint32_t index = 0; index < pieces_in(data.size, piece_); ++index) {
    std::byte* room = nullptr;
    co_await Until(channel, [&] { return (room = network_->reserve()) != nullptr; });
    const DatagramHeader header{key_, number_, static_cast<std::uint32_t>(data.size), index};
    const Buffer part = clip(data, index * piece_, piece_);
    std::memcpy(room, &header, sizeof header);
    part.pack(0, part.size, room + sizeof header);
    network_->commit(sizeof header + part.size);
  }
  // Otherwise the notices would overtake the data.
  co_await Until(channel, [&] { return network_->drained(); });
}

Task MulticastGroup::bcast(Team leaders, Buffer data, int root) {
  runtime::Channel& channel = *leaders.call->channel;
  const int position = (leaders.rank - root + leaders.size) % leaders.size;
  const auto at = [&](int other) { return (other + root) % leaders.size; };
  const int children = std::clamp(leaders.size - (2 * position + 1), 0, 2);
  Reassembly reassembly(*this, data, position == 0 ? 0 : pieces_in(data.size, piece_));
  Exchange above(leaders), below(leaders);
  bool lacking = false;

  if (position == 0) {
    co_await send(channel, data);
  } else {
    const int parent = at((position - 1) / 2);
    above.receive(parent, {});
    co_await Until(channel, [&] {
      lacking = !reassembly.collect();
      return !lacking || above.pending == 0;
    });
    above.send(parent, Buffer::raw(&lacking, sizeof lacking));
    (lacking ? repairs : arrivals).add_on(channel.index);
    if (lacking) {
      ++repairs_;
      above.receive(parent, data);
      co_await above;
    }
  }

  std::array<bool, 2> wanted{};
  for (int i = 0; i < children; ++i) {
    below.send(at(2 * position + 1 + i), {});
    below.receive(at(2 * position + 1 + i), Buffer::raw(&wanted[i], sizeof(bool)));
  }
  if (position == 0) reassembly.collect();  // Frees the buffers that its own datagrams have come back to.
  co_await below;
  for (int i = 0; i < children; ++i) {
    if (wanted[i]) below.send(at(2 * position + 1 + i), data);
  }
  co_await below;
  co_await above;
}

}  // namespace vb::coll::offload
