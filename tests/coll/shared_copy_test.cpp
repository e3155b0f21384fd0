#include "base/shared_copy.hpp"

#include <random>
#include <thread>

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

#ifdef __x86_64__
TEST(SharedCopy, StreamsOnlyWhileTheReadersLineIsSlowToCome) {
  const Override measured("shm_streaming", "auto");
  vb::CacheDistance distance;
  // Of 20 samples. The first few still follow what came before.
  const auto streams = [&](bool slow, bool from_reader) {
    int count = 0;
    for (int i = 0; i < 20; ++i) {
      count += static_cast<int>(distance.calls_for_streaming(1 << 20, [&] {
        if (slow) std::this_thread::sleep_for(std::chrono::microseconds(20));
        return from_reader;
      }));
    }
    return count;
  };
  EXPECT_EQ(streams(true, false), 0);
  EXPECT_GE(streams(true, true), 18);
  EXPECT_LT(streams(false, true), 10);
}

TEST(SharedCopy, TheSettingDecidesForMessagesAndCollectives) {
  char netmod[MPI_MAX_OBJECT_NAME];
  int length = 0;
  OK(MPIX_Comm_get_netmod(MPI_COMM_WORLD, (rank_in() + 1) % size_of(), netmod, &length));
  if (size_of() == 1 || getenv("VERBENA_NODE_SPLIT") != nullptr || std::string_view(netmod) != "shm")
    GTEST_SKIP();
  const Shared shared;
  std::vector<char> data(2 << 20);
  for (const char* algorithm : {"shm", "binomial"}) {
    for (const bool on : {true, false}) {
      const Override force("coll_bcast", algorithm), streaming("shm_streaming", on ? "on" : "off");
      OK(MPI_Bcast(data.data(), 2 << 20, MPI_CHAR, 0, shared.comm));  // The setting is read now and then.
      const Tally streamed("shm_streamed_bytes");
      OK(MPI_Bcast(data.data(), 2 << 20, MPI_CHAR, 0, shared.comm));
      EXPECT_TRUE(rank_in() != 0 || (on ? streamed() >= data.size() : streamed() == 0)) << algorithm << on;
    }
  }
}
#endif
