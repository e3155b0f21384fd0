#include "base/shared_copy.hpp"

#include <random>

#include "coll/model.hpp"

TEST(SharedCopy, CopiesExactlyAtAnySizeAndAlignment) {
  std::mt19937 random(1);
  std::vector<std::byte> from(20'000);
  for (std::byte& byte : from) byte = static_cast<std::byte>(random());
  for (int i = 0; i < 1000; ++i) {
    const std::size_t size = random() % 19'000, source = random() % 64, target = random() % 64;
    std::string got(from.size(), 'x'), expected = got;
    std::memcpy(&expected[target], &from[source], size);
    vb::stream_bytes(reinterpret_cast<std::byte*>(&got[target]), &from[source], size);
    ASSERT_TRUE(got == expected) << size << " bytes from " << source << " to " << target;
#ifdef __x86_64__
    if (size < 64 || !__builtin_cpu_supports("avx2")) continue;
    got.assign(got.size(), 'x');
    vb::copy_lines(reinterpret_cast<std::byte*>(&got[target]), &from[source], size);
    ASSERT_TRUE(got == expected) << size << " bytes by lines, from " << source << " to " << target;
#endif
  }
}

TEST(SharedCopy, TheTunerFollowsTheSumOfBothCopiesAndIgnoresStrayTimes) {
  using vb::CopyTuner;
  const Override measured("shm_streaming", "auto");
  CopyTuner tuner(CopyTuner::Method::reused);
  CopyTuner::ReadCosts reader{};
  using Costs = std::array<vb::CopyCost, 3>;  // By method.
  int samples = 0;
  // How many of the last 2,000 of 4,000 copies took that method. Every 7th sample meets an interrupt.
  // That looks like a change, so nearly every trial is a contest, and up to one copy in 16 is a rival's.
  const auto uses = [&](CopyTuner::Method method, Costs writing, Costs reading) {
    int count = 0;
    for (int copy = 0; copy < 4000; ++copy) {
      const CopyTuner::Plan plan = tuner.plan(32768, reader);
      count += static_cast<int>(copy >= 2000 && plan.method == method);
      if (plan.sample == CopyTuner::untimed) continue;
      tuner.record(plan.sample, 32768,
                   writing[static_cast<int>(plan.method)] * (++samples % 7 == 0 ? 50 : 1));
      reader[plan.sample] = reading[static_cast<int>(plan.method)];
    }
    return count;
  };
  EXPECT_GT(uses(CopyTuner::Method::cached, {30, 20, 45}, {30, 100, 30}), 1850);
  EXPECT_GT(uses(CopyTuner::Method::streaming, {200, 50, 220}, {100, 100, 100}), 1850);
  EXPECT_GT(uses(CopyTuner::Method::reused, {40, 50, 20}, {30, 100, 25}), 1850);
}

#ifdef __x86_64__
TEST(SharedCopy, TheSettingDecidesForMessagesAndCollectives) {
  char netmod[MPI_MAX_OBJECT_NAME];
  int length = 0;
  OK(MPIX_Comm_get_netmod(MPI_COMM_WORLD, (rank_in() + 1) % size_of(), netmod, &length));
  if (size_of() == 1 || getenv("VERBENA_NODE_SPLIT") != nullptr || std::string_view(netmod) != "shm")
    GTEST_SKIP();
  const Shared shared;
  std::vector<char> data(128 << 10);
  for (const char* algorithm : {"shm", "binomial"}) {
    for (const bool on : {true, false}) {
      const Override force("coll_bcast", algorithm), streaming("shm_streaming", on ? "on" : "off");
      // These are eager, so the receivers never copy them out of the root's own memory.
      const auto broadcast = [&](int times) {
        for (int i = 0; i < times; ++i) OK(MPI_Bcast(data.data(), 128 << 10, MPI_CHAR, 0, shared.comm));
      };
      broadcast(40);  // The setting is read now and then.
      const Tally streamed("shm_streamed_bytes");
      broadcast(1);
      EXPECT_TRUE(rank_in() != 0 || (on ? streamed() >= data.size() : streamed() == 0)) << algorithm << on;
    }
  }
}
#endif
