#include <unistd.h>

#include <algorithm>
#include <deque>
#include <list>
#include <numeric>
#include <random>

#include "pt2pt/common.hpp"
#include "pt2pt/matcher.hpp"
#include "support/absence.hpp"

namespace {

using vb::protocol::Envelope;

bool fits(const Envelope& receive, const Envelope& message) {
  return receive.context == message.context &&
         (receive.source == MPI_ANY_SOURCE || receive.source == message.source) &&
         (receive.tag == MPI_ANY_TAG || receive.tag == message.tag);
}

// Removes and returns the first item that satisfies `wanted`, or null.
template <class T, class Wanted>
T* take_first(std::list<T*>& items, Wanted wanted) {
  const auto found = std::find_if(items.begin(), items.end(), wanted);
  if (found == items.end()) return nullptr;
  T* item = *found;
  items.erase(found);
  return item;
}

TEST(Model, MatcherAgreesWithPlainLists) {
  using vb::pt2pt::PostedReceive;
  using vb::pt2pt::WaitingMessage;
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    vb::pt2pt::Matcher matcher;
    std::deque<PostedReceive> receives;
    std::deque<WaitingMessage> messages;
    std::list<PostedReceive*> posted;
    std::list<WaitingMessage*> waiting;
    const unsigned tags = seed % 2 == 0 ? 3 : 200;
    for (unsigned step = 0; step < 3000; ++step) {
      Envelope envelope{random() % 3, static_cast<int>(random() % 4), static_cast<int>(random() % tags)};
      // Phases in which one side runs ahead grow the tables. Wildcards begin late, on a table that is in use.
      if (random() % 10 < (step / 500 % 2 == 0 ? 8U : 2U)) {
        auto* expected = take_first(posted, [&](auto* receive) { return fits(receive->envelope, envelope); });
        ASSERT_EQ(matcher.take_receive(envelope), expected) << seed;
        if (expected == nullptr) matcher.add(*waiting.emplace_back(&messages.emplace_back()), envelope);
      } else if (random() % 20 == 0 && !posted.empty()) {
        matcher.unpost(*posted.back());
        posted.pop_back();
      } else {
        if (step > 100 * seed && random() % 4 == 0) envelope.source = MPI_ANY_SOURCE;
        if (step > 150 * seed && random() % 4 == 0) envelope.tag = MPI_ANY_TAG;
        auto* expected =
            take_first(waiting, [&](auto* message) { return fits(envelope, message->envelope()); });
        ASSERT_EQ(matcher.find_message(envelope), expected) << seed;
        if (expected != nullptr) {
          matcher.remove(*expected);
        } else {
          receives.emplace_back().envelope = envelope;
          matcher.post(*posted.emplace_back(&receives.back()));
        }
      }
    }
  }
}

// Every rank sends the same script to its right, and takes what comes from its left in a random order.
TEST(Matching, ReceivesAndProbesTakeMessagesInOrderWhateverTheProtocol) {
  constexpr int total = 90;
  std::mt19937 random(11);
  std::vector<Data> sent;
  std::vector<MPI_Request> requests(total);
  std::vector<std::pair<int, int>> script;  // Tag and number.
  for (int i = 0; i < total; ++i) {
    script.emplace_back(random() % 4, i);
    sent.push_back(pattern(sizes[random() % sizes.size()], i));
    const auto send = random() % 4 == 0 ? MPI_Issend : MPI_Isend;
    OK(send(sent[i].data(), static_cast<int>(sent[i].size()), MPI_BYTE, right(), script[i].first, WORLD,
            &requests[i]));
  }
  Data in;
  while (!script.empty()) {
    const int tag = random() % 3 == 0 ? MPI_ANY_TAG : script[random() % script.size()].first;
    const int source = random() % 2 == 0 ? MPI_ANY_SOURCE : left();
    const auto next =
        std::ranges::find_if(script, [&](auto entry) { return tag == MPI_ANY_TAG || entry.first == tag; });
    const Data& expected = sent[next->second];
    const int size = static_cast<int>(expected.size());
    in.assign(size, 0);
    MPI_Status status;
    MPI_Message message = MPI_MESSAGE_NULL;
    switch (random() % 4) {
      case 0:
        OK(MPI_Mprobe(source, tag, WORLD, &message, &status));
        break;
      case 1:
        for (int found = 0; found == 0;) OK(MPI_Improbe(source, tag, WORLD, &found, &message, &status));
        break;
      case 2:
        for (int found = 0; found == 0;) OK(MPI_Iprobe(source, tag, WORLD, &found, &status));
        ASSERT_EQ(count_of(status), size);
        [[fallthrough]];
      default:
        OK(MPI_Recv(in.data(), size, MPI_BYTE, source, tag, WORLD, &status));
    }
    ASSERT_EQ(count_of(status), size);
    if (message != MPI_MESSAGE_NULL) OK(MPI_Mrecv(in.data(), size, MPI_BYTE, &message, &status));
    ASSERT_EQ(status.MPI_TAG, next->first);
    ASSERT_TRUE(in == expected) << "message " << next->second;
    script.erase(next);
  }
  OK(MPI_Waitall(total, requests.data(), MPI_STATUSES_IGNORE));
}

TEST(Matching, AFloodStallsAndArrivesInOrder) {
  constexpr int total = 1500;
  std::vector<int> values(300);
  if (rank_in() != 0) {
    for (int i = 0; i < total; ++i) {
      values[0] = i;
      OK(MPI_Send(values.data(), 1 + i % 300, MPI_INT, 0, 0, WORLD));
    }
    return;
  }
  usleep(50000);
  std::vector<int> next(size_of());
  for (int i = 0; i < total * (size_of() - 1); ++i) {
    MPI_Status status;
    OK(MPI_Recv(values.data(), 300, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &status));
    ASSERT_EQ(values[0], next[status.MPI_SOURCE]++);
  }
}

// They take more than the limit on unexpected messages, so the later payloads wait at the sender.
TEST(Large, TheLastOfAMillionUnexpectedMessagesCanBeReceivedFirst) {
  constexpr int total = 1'000'000, words = 64;
  std::vector<int> values(rank_in() == 0 ? words : total + words);
  if (rank_in() == 1) {
    std::iota(values.begin(), values.end(), 0);
    std::vector<MPI_Request> requests(total);
    for (int i = 0; i < total; ++i)
      MPI_Isend(&values[i], words, MPI_INT, 0, i == total - 1, WORLD, &requests[i]);
    OK(MPI_Waitall(total, requests.data(), MPI_STATUSES_IGNORE));
    return;
  }
  const Tally throttled("throttled_senders");
  OK(MPI_Recv(values.data(), words, MPI_INT, 1, 1, WORLD, MPI_STATUS_IGNORE));
  EXPECT_EQ(values[0], total - 1);
  EXPECT_GT(throttled(), 0U);
  for (int i = 0; i < total - 1; ++i) {
    MPI_Recv(values.data(), words, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    ASSERT_EQ(values[0], i);
  }
}

TEST(Striping, HalfOfALongMessageComesThroughTheSecondAdapter) {
  const Data out = pattern(1 << 18, rank_in());
  // The first messages go by one adapter, while the other connects.
  for (int tries = 0, done = 0; done == 0; ++tries) {
    ASSERT_LT(tries, 100);
    const Tally striped("verbs_striped_bytes");
    Data in(out.size());
    OK(MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, right(), 0, in.data(), in.size(), MPI_BYTE, left(), 0,
                    WORLD, MPI_STATUS_IGNORE));
    EXPECT_TRUE(in == pattern(out.size(), left()));
    done = striped() == out.size() / 2 ? 1 : 0;
    OK(MPI_Allreduce(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_MIN, WORLD));
  }
}

// Needs a small VERBENA_UNEXPECTED_LIMIT.
TEST(Throttle, AReceiverThatIsBusyInsideMpiHoldsItsSenderBack) {
  constexpr int total = 400;
  const Tally throttled("throttled_senders");
  const Tally waited("rendezvous_messages");
  const Data out = pattern(4000, 3);
  Data in(out.size());
  if (rank_in() == 1) {
    std::vector<MPI_Request> requests(total);
    for (MPI_Request& request : requests) {
      OK(MPI_Isend(out.data(), 4000, MPI_BYTE, 0, 0, WORLD, &request));
      OK(MPI_Recv(nullptr, 0, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE));
    }
    EXPECT_GT(waited(), total / 2);
    OK(MPI_Waitall(total, requests.data(), MPI_STATUSES_IGNORE));
  } else if (rank_in() == 0) {
    for (int i = 0; i < total; ++i) OK(MPI_Ssend(nullptr, 0, MPI_BYTE, 1, 1, WORLD));
    EXPECT_GE(throttled(), 1);
    for (int i = 0; i < total; ++i) {
      OK(MPI_Recv(in.data(), 4000, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE));
      ASSERT_TRUE(in == out);
    }
  }
  OK(MPI_Barrier(WORLD));
  const Tally waited_again("rendezvous_messages");
  OK(MPI_Sendrecv_replace(in.data(), 4000, MPI_BYTE, right(), 2, left(), 2, WORLD, MPI_STATUS_IGNORE));
  EXPECT_EQ(waited_again(), 0);
}

// Rank 1 is outside MPI until rank 2, having received far more than the pool holds, signals it.
TEST(Shm, ASlowReceiverBlocksNoOther) {
  const Absence absence(1, Absence::Kind::computing);
  constexpr int size = 200000;
  constexpr int total = 60;
  Data data = pattern(size, 0);
  if (rank_in() == 0) {
    std::vector<MPI_Request> requests(total);
    for (MPI_Request& request : requests) OK(MPI_Isend(data.data(), size, MPI_BYTE, 1, 0, WORLD, &request));
    for (int i = 0; i < total; ++i) OK(MPI_Send(data.data(), size, MPI_BYTE, 2, 0, WORLD));
    OK(MPI_Waitall(total, requests.data(), MPI_STATUSES_IGNORE));
    return;
  }
  if (rank_in() == 1) absence.leave();
  Data in(size);
  for (int i = 0; i < total; ++i) {
    OK(MPI_Recv(in.data(), size, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
    ASSERT_TRUE(in == data);
  }
  if (rank_in() == 2) absence.end();
}

// The ranks outnumber the cores, or are told so.
TEST(Shm, ALongWaitSleeps) {
  const Tally sleeps("wait_sleeps");
  if (rank_in() == 1) {
    OK(MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, WORLD));
    OK(MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
    EXPECT_GT(sleeps(), 0);
  } else if (rank_in() == 0) {
    OK(MPI_Recv(nullptr, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE));
    usleep(300000);
    OK(MPI_Send(nullptr, 0, MPI_BYTE, 1, 0, WORLD));
  }
}

// In the lab, where even and odd ranks are on different nodes.
TEST(Verbs, EachPeerHasItsNetmodAndLargeMessagesAreNotCopied) {
  for (int peer = 0; peer < size_of(); ++peer) {
    char name[MPI_MAX_OBJECT_NAME];
    int length = 0;
    OK(MPIX_Comm_get_netmod(WORLD, peer, name, &length));
    EXPECT_STREQ(name, peer % 2 == rank_in() % 2 ? "shm" : "verbs");
  }
  const Tally read("zero_copy_bytes");
  const Tally copied("pipelined_bytes");
  if (rank_in() > 1) return;
  const Data out = pattern(1 << 20, rank_in());
  Data in(out.size());
  const int peer = 1 - rank_in();
  OK(MPI_Sendrecv(out.data(), 1 << 20, MPI_BYTE, peer, 0, in.data(), 1 << 20, MPI_BYTE, peer, 0, WORLD,
                  MPI_STATUS_IGNORE));
  EXPECT_TRUE(in == pattern(1 << 20, peer));
  EXPECT_EQ(read(), 1 << 20);
  EXPECT_EQ(copied(), 0);
}

}  // namespace
