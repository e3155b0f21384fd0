#include "coll/offload/multicast.hpp"

#include <bitset>
#include <random>

#include "base/counter.hpp"
#include "base/error.hpp"
#include "coll/offload/vote.hpp"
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

struct Label {
  std::uint64_t key, number;
  std::uint32_t size, index;  // Of the whole message, and of this piece.
};

std::size_t pieces_in(std::size_t size, std::size_t piece) {
  return std::max<std::size_t>(1, (size + piece - 1) / piece);
}

}  // namespace

// Puts one broadcast together from its datagrams.
class MulticastGroup::Assembly {
 public:
  Assembly(MulticastGroup& group, const Buffer& data, std::size_t missing)
      : group_(group), data_(data), missing_(missing) {}

  // Takes what has arrived, and says whether the data is whole.
  bool collect() {
    // The limit keeps a flood from remote-job peers from holding this rank.
    for (int taken = 0; taken < 1024; ++taken) {
      const Bytes datagram = group_.network_->peek();
      if (datagram.empty()) break;
      const auto label =
          datagram.size() >= sizeof(Label) ? load<Label>(datagram.data()) : Label{~group_.key_};
      if (label.key != group_.key_) {
        strays.add();
      } else if (label.number > group_.number_) {
        break;  // It waits for its broadcast. Any of this one's behind it count as lost.
      } else if (label.number == group_.number_ && label.size == data_.size && missing_ != 0) {
        place(label.index, datagram.subspan(sizeof label));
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
  std::bitset<longest_message / (netmod::Multicast::least_datagram - sizeof(Label)) + 1> seen_;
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
    co_await bcast_binomial(team.leaders(), Buffer::raw(&made->key_, sizeof key_), 0);
    co_await made->join(*team.call->channel, explain);
    datagram = made->network_ ? made->network_->max_datagram() : 0;
  }
  Votes votes{};
  co_await vote(team, static_cast<std::int64_t>(datagram), votes);
  if (votes.least == 0) co_return;
  made->piece_ = static_cast<std::size_t>(votes.least) - sizeof(Label);
  group = std::move(made);
  joins.add();
}

Task MulticastGroup::review(Team team) {
  Votes votes{};
  co_await vote(team, static_cast<std::int64_t>(std::exchange(repairs_, 0)), votes);
  useful_ = 8 * static_cast<std::uint64_t>(votes.most) < 7 * (number_ - reviewed_);
  reviewed_ = number_;
  next_review_ = number_ + std::min<std::uint64_t>(3 * number_, 4096);
}

Task MulticastGroup::send(runtime::Channel& channel, Buffer data) {
  for (std::uint32_t index = 0; index < pieces_in(data.size, piece_); ++index) {
    std::byte* room = nullptr;
    co_await Until(channel, [&] { return (room = network_->reserve()) != nullptr; });
    const Label label{key_, number_, static_cast<std::uint32_t>(data.size), index};
    const Buffer part = clip(data, index * piece_, piece_);
    std::memcpy(room, &label, sizeof label);
    part.pack(0, part.size, room + sizeof label);
    network_->commit(sizeof label + part.size);
  }
  // Otherwise the notices would overtake the data.
  co_await Until(channel, [&] { return network_->drained(); });
}

Task MulticastGroup::bcast(Team leaders, Buffer data, int root) {
  runtime::Channel& channel = *leaders.call->channel;
  const int place = (leaders.rank - root + leaders.size) % leaders.size;
  const auto at = [&](int other) { return (other + root) % leaders.size; };
  const int children = std::clamp(leaders.size - (2 * place + 1), 0, 2);
  Assembly assembly(*this, data, place == 0 ? 0 : pieces_in(data.size, piece_));
  Exchange above(leaders), below(leaders);
  bool lacking = false;

  if (place == 0) {
    co_await send(channel, data);
  } else {
    const int parent = at((place - 1) / 2);
    above.receive(parent, {});
    co_await Until(channel, [&] {
      lacking = !assembly.collect();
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
    below.send(at(2 * place + 1 + i), {});
    below.receive(at(2 * place + 1 + i), Buffer::raw(&wanted[i], sizeof(bool)));
  }
  if (place == 0) assembly.collect();  // Frees the buffers that its own datagrams have come back to.
  co_await below;
  for (int i = 0; i < children; ++i) {
    if (wanted[i]) below.send(at(2 * place + 1 + i), data);
  }
  co_await below;
  co_await above;
}

}  // namespace vb::coll::offload
