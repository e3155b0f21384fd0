// The real protocols, matcher and collectives over a netmod that fails each post and each completion in turn.
// Every run must end with nothing pending or registered, and whatever reports success must have its data.
#include <gtest/gtest.h>

#include <deque>
#include <numeric>

#include "coll/algorithms.hpp"
#include "dtype/typemap.hpp"
#include "memory/registration_cache.hpp"
#include "netmod/faulty_netmod.hpp"
#include "pt2pt/transfer.hpp"

namespace {

using namespace vb;
using dtype::Buffer;
using netmod::Peer;
using netmod::Status;
using runtime::Task;
using Data = std::vector<std::byte>;

constexpr std::uint64_t context = 0;
constexpr int ranks = 5;
int failures_seen = 0;

Data pattern(std::size_t size, std::size_t seed) {
  Data data(size);
  for (std::size_t i = 0; i < size; ++i) data[i] = static_cast<std::byte>(seed * 31 + i + i / 251 + 1);
  return data;
}

class With {
 public:
  With(std::string_view name, std::string_view value)
      : setting_(**std::ranges::find(Setting::all(), name, &Setting::name)), before_(setting_.value_text()) {
    EXPECT_TRUE(setting_.parse(value));
  }
  ~With() { setting_.parse(before_); }

 private:
  Setting& setting_;
  const std::string before_;
};

struct Rank final : Task::Observer {
  Rank(faulty::Network& network, int rank)
      : rank(rank), netmod(network.open(rank)), channel(1, ranks, *netmod, nullptr) {
    channel.failure_policy = [](const netmod::Failure& failure) noexcept {
      EXPECT_NE(failure.peer, netmod::Failure::all_peers);
      ++failures_seen;
    };
  }
  void task_ended(std::exception_ptr error) override {
    --running;
    errors += error ? 1 : 0;
  }
  void start(Task task) {
    ++running;
    std::move(task).start(this);
  }

  const int rank;
  const std::unique_ptr<netmod::Netmod> netmod;
  runtime::Channel channel;
  const Guard guard = channel.guard();
  int running = 0, errors = 0;
};

class Job {
 public:
  explicit Job(std::size_t fail_at) {
    // Rank 2 has no RDMA and longer messages, so each other rank talks to its peers in different ways.
    network.capabilities = [](Peer from, Peer to) {
      return from == 2 || to == 2 ? netmod::Capabilities{.max_payload = 2048, .max_unfragmented = 1024}
                                  : netmod::Capabilities{256, 2, 4096, true, 256, 256};
    };
    network.fail_at = fail_at;
    failures_seen = 0;
    for (int rank = 0; rank < ranks; ++rank) members.emplace_back(network, rank);
  }
  Rank& operator[](int rank) { return members[rank]; }
  // The netmod is deterministic, so rounds in which nothing happens mean that nothing ever will.
  void run_until_idle() {
    for (int idle = 0; idle < 3; ++idle) {
      for (Rank& rank : members) idle = rank.channel.poll() ? 0 : idle;
    }
  }
  // As a layer above would, it cancels the context once a failure has stalled the job.
  void finish() {
    run_until_idle();
    if (failures_seen != 0) {
      // One rank at a time, so that the others see whatever it sends afterwards.
      for (Rank& rank : members) {
        rank.channel.cancel(context);
        run_until_idle();
      }
    }
    int errors = 0;
    for (Rank& rank : members) {
      ASSERT_EQ(rank.running, 0) << "rank " << rank.rank << " hangs";
      EXPECT_FALSE(rank.channel.has_work());
      EXPECT_TRUE(rank.channel.drained());
      for (const auto& transfer : pt2pt::ChannelState::of(rank.channel).transfers)
        EXPECT_FALSE(transfer->pending());
      errors += rank.errors;
    }
    EXPECT_EQ(network.regions, 0U);
    EXPECT_TRUE(failures_seen != 0 || errors == 0);
  }

  faulty::Network network;
  std::deque<Rank> members;
};

// Runs `scenario` with the first step failing, then the second, and so on until it meets no fault.
void fail_each_step(const std::function<void(Job&)>& scenario) {
  std::size_t posts = 0, completions = 0;
  for (std::size_t step = 0; !testing::Test::HasFailure(); ++step) {
    SCOPED_TRACE(testing::Message() << "step " << step);
    Job job(step);
    scenario(job);
    job.finish();
    posts += job.network.failed_posts;
    completions += job.network.failed_completions;
    EXPECT_EQ(failures_seen != 0, job.network.steps > step);
    if (job.network.steps <= step) break;
  }
  EXPECT_GT(posts, 0U);
  EXPECT_EQ(completions, posts);
}

// `blocks` blocks with gaps between them.
struct Memory {
  Memory(std::size_t size, Count blocks) : bytes(2 * size + 1), buffer(Buffer::raw(bytes.data(), size)) {
    if (blocks == 1) return;
    const auto block = static_cast<Count>(size) / blocks;
    type = make<dtype::Datatype>(
        dtype::repeat(dtype::repeat(dtype::predefined(MPI_BYTE), block, 1), blocks, 2 * block));
    buffer = Buffer::of(bytes.data(), 1, *type);
  }
  Data bytes;
  Ref<dtype::Datatype> type;
  Buffer buffer;
};

struct Message {
  std::size_t size;
  Count blocks = 1;
  bool synchronous = false;
};

Task send(Rank& rank, int to, int tag, Message message) {
  const Memory memory(message.size, message.blocks);
  memory.buffer.unpack(0, message.size, pattern(message.size, tag).data());
  pt2pt::Batch batch(rank.channel);
  const protocol::Envelope envelope{context, rank.rank, tag};
  message.synchronous ? batch.send_synchronous(rank.channel.vc(to), envelope, memory.buffer)
                      : batch.send(rank.channel.vc(to), envelope, memory.buffer);
  co_await batch;
  batch.check();
}

Task receive(Rank& rank, int from, int tag, Message message) {
  const Memory memory(message.size, message.blocks);
  pt2pt::Batch batch(rank.channel);
  batch.receive({context, from, tag}, memory.buffer);
  co_await batch;
  batch.check();
  Data arrived(message.size);
  memory.buffer.pack(0, arrived.size(), arrived.data());
  EXPECT_TRUE(arrived == pattern(message.size, tag)) << "tag " << tag;
}

// Both ways between rank 0 and each other rank, with the receives posted first and last.
void exchange(const std::vector<Message>& messages, const std::function<void(Job&)>& check = {}) {
  for (const bool expected : {true, false}) {
    fail_each_step([&](Job& job) {
      for (const bool receives : {expected, !expected}) {
        for (const auto& [from, to] : {std::pair{0, 1}, {1, 0}, {0, 2}, {2, 0}}) {
          for (int tag = 0; tag < std::ssize(messages); ++tag) {
            receives ? job[to].start(receive(job[to], from, tag, messages[tag]))
                     : job[from].start(send(job[from], to, tag, messages[tag]));
          }
        }
        job.run_until_idle();
      }
      if (check && failures_seen == 0) check(job);
    });
  }
}

TEST(Faults, EagerAndSynchronous) { exchange({{0}, {8}, {256}, {8, 1, true}, {0, 1, true}, {250, 1, true}}); }

TEST(Faults, StreamsFragmentsAndReads) {
  const With limit("eager_limit", "6000");
  exchange({{5000}, {9000}, {6400, 100}});
}

TEST(Faults, ListsOfSegments) {
  const With least("iov_min_block", "64");
  const Counter& read = Counter::named("zero_copy_bytes");
  const std::uint64_t before = read.get();
  exchange({{400, 4}, {2400, 24}});
  EXPECT_GT(read.get(), before);
}

TEST(Faults, ChunksOfUncachedMemory) {
  // The protocols register in chunks only in a process that has a cache.
  struct Unused final : memory::Registrar {
    Result try_register(memory::Pages /*range*/, memory::Access /*access*/, bool /*writable*/) override {
      return {};
    }
    std::size_t limit() const override { return 0; }
    void report_over_limit(std::size_t /*size*/) override {}
  } registrar;
  const memory::RegistrationCache cache(registrar);
  const With off("registration_cache", "off"), chunk("registration_chunk_size", "4K"),
      limit("eager_limit", "256"), least("iov_min_block", "64");
  const Counter& read = Counter::named("zero_copy_bytes");
  exchange({{9001}, {9000, 5}}, [&, before = read.get()](Job& /*job*/) { EXPECT_GT(read.get(), before); });
}

TEST(Faults, Throttles) {
  const With limit("unexpected_limit", "1024");
  const Counter& throttles = Counter::named("throttled_senders");
  const std::uint64_t before = throttles.get();
  exchange(std::vector<Message>(8, {200}));
  EXPECT_GT(throttles.get(), before);
}

TEST(Faults, EachEndpointChoosesItsOwnProtocol) {
  const Counter &read = Counter::named("zero_copy_bytes"), &copied = Counter::named("pipelined_bytes");
  for (const int to : {1, 2}) {
    Job job(SIZE_MAX);
    const std::uint64_t read_before = read.get(), copied_before = copied.get();
    job[0].start(send(job[0], to, 0, {3000}));
    job.run_until_idle();
    EXPECT_EQ(job[0].running, to == 1 ? 1 : 0);
    job[to].start(receive(job[to], 0, 0, {3000}));
    job.finish();
    EXPECT_EQ(read.get() - read_before, to == 1 ? 3000U : 0U);
    EXPECT_EQ(copied.get() - copied_before, to == 1 ? 0U : 3000U);
  }
}

Task expect_cancellation(Task task) {
  try {
    co_await task;
    ADD_FAILURE() << "it has finished";
  } catch (const Error& error) {
    EXPECT_TRUE(error.code == MPI_ERR_OTHER || (failures_seen != 0 && error.code == MPI_ERR_PROC_ABORTED));
  }
}

Task wait_for_ever(Rank& rank, std::uint64_t named) {
  co_await runtime::Until(
      rank.channel, [] { return false; }, named);
}

TEST(Faults, Cancellations) {
  fail_each_step([](Job& job) {
    for (int tag = 0; tag < 4; ++tag)
      job[0].start(expect_cancellation(send(job[0], 1 + tag % 2, tag, {3000, 1, true})));
    job[0].start(expect_cancellation(receive(job[0], 1, 0, {8})));
    job[0].start(expect_cancellation(wait_for_ever(job[0], context)));
    job[0].channel.cancel(context + comm::traffic_kinds);
    job.run_until_idle();
    EXPECT_GE(job[0].running, 2);
    job[0].channel.cancel(context);
    job[0].start(expect_cancellation(send(job[0], 1, 0, {8})));
    job[0].start(expect_cancellation(receive(job[0], 1, 0, {8})));
  });
}

Task allgather(Rank& rank, const comm::Group& group, std::size_t size) {
  coll::Call call{&rank.channel, &group, &group, context, 0, rank.rank};
  const Data mine = pattern(size, rank.rank);
  Data all(ranks * size);
  const coll::Parts parts{Buffer::raw(all.data(), all.size()), size};
  co_await coll::allgather(coll::Team::of(call), Buffer::raw(mine.data(), size), parts);
  call.check();
  for (int other = 0; other < ranks; ++other)
    EXPECT_TRUE(std::ranges::equal(std::span(all).subspan(other * size, size), pattern(size, other)));
}

// The inner ranks of the tree pass on what they receive.
Task bcast(Rank& rank, const comm::Group& group, std::size_t size) {
  coll::Call call{&rank.channel, &group, &group, context, 0, rank.rank};
  Data data = rank.rank == 0 ? pattern(size, 7) : Data(size);
  co_await coll::bcast_knomial(coll::Team::of(call), Buffer::raw(data.data(), size), 0);
  call.check();
  EXPECT_TRUE(data == pattern(size, 7));
}

TEST(Faults, Collectives) {
  const auto group = make<comm::Group>(0, 1, ranks);
  for (const std::size_t size : {8, 5000}) {
    for (const auto collective : {allgather, bcast}) {
      fail_each_step([&](Job& job) {
        for (Rank& rank : job.members) rank.start(collective(rank, *group, size));
      });
    }
  }
}

}  // namespace
