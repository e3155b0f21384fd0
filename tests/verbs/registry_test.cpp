// The registration cache by itself. memory_test.cpp meets it through MPI.
#include "memory/registration_cache.hpp"
#include "verbs/mapping.hpp"
#include "verbs/rig.hpp"

namespace rig {
namespace {

constexpr std::size_t page = 4096;

class LabRegistry : public Rig {
 protected:
  std::shared_ptr<const MemoryRegion> register_memory(const char* data, std::size_t size,
                                                      Access access = Access::source) {
    return node(0).netmod->register_memory(data, size, access);
  }
  bool cached(const char* data, std::size_t size, Access access = Access::source) {
    const Tally hits("verbs_registration_cache_hits");
    EXPECT_TRUE(register_memory(data, size, access));
    return hits() == 1;
  }
  // The last byte, as the adapter sees it.
  char read_last(const Mapping& memory) {
    const auto region = register_memory(memory.data, memory.size);
    std::byte last{};
    const Remote place{reinterpret_cast<std::uintptr_t>(memory.data) + memory.size - 1, region->remote_key};
    insist([&] { return node(0).to(0).rdma()->get_copy({&last, 1}, place, completion); });
    finish();
    return static_cast<char>(last);
  }
};

TEST_F(LabRegistry, FindsRangesWithinOthersThatHaveTheRights) {
  start(1);
  const Mapping memory(16 * page);
  EXPECT_FALSE(cached(memory.data + page, 4 * page, Access::destination));
  EXPECT_TRUE(cached(memory.data + page + 1, 100, Access::destination));
  EXPECT_FALSE(cached(memory.data + page, 4 * page));
  EXPECT_FALSE(cached(memory.data + 4 * page, 4 * page));
  EXPECT_TRUE(cached(memory.data + page, 4 * page));
  EXPECT_TRUE(cached(memory.data + 5 * page, 3 * page, Access::destination));
  EXPECT_FALSE(cached(memory.data + 3 * page, 3 * page));
  EXPECT_FALSE(cached(memory.data + 5 * page, page, Access::window));
  EXPECT_FALSE(cached(memory.data + 5 * page, page, Access::window));
}

TEST_F(LabRegistry, ARegionWithGapsServesOnlyItsOwnLayout) {
  start(1);
  const Mapping memory(8 * page);
  const auto pin_as = [&](std::uint64_t layout) {
    return node(0).netmod->register_memory(memory.data, memory.size, Access::source, layout);
  };
  const auto region = pin_as(7);
  EXPECT_EQ(pin_as(7), region);
  EXPECT_NE(pin_as(9), region);
  EXPECT_FALSE(cached(memory.data + page, page));
  ASSERT_EQ(madvise(memory.data, page, MADV_DONTNEED), 0);
  EXPECT_NE(pin_as(7), region);
}

TEST_F(LabRegistry, ForgetsPagesThatLeave) {
  start(1);
  for (const auto& [name, replace] : replacements) {
    const Mapping memory(4 * page);
    EXPECT_FALSE(cached(memory.data, memory.size)) << name;
    const auto in_use = register_memory(memory.data, memory.size);
    EXPECT_TRUE(cached(memory.data, memory.size)) << name;
    replace(memory);
    EXPECT_FALSE(cached(memory.data, memory.size)) << name;
    EXPECT_TRUE(cached(memory.data, memory.size)) << name;
  }
}

TEST_F(LabRegistry, ForgetsPagesThatLeftUnseenWhenTheirAddressIsWatchedAgain) {
  start(1);
  const Mapping memory(4 * page);
  memory.fill(1);
  const auto old = register_memory(memory.data + 3 * page, page);
  replacements[0].apply(memory);
  EXPECT_FALSE(cached(memory.data + 2 * page, page));
  EXPECT_NE(register_memory(memory.data + 3 * page, page), old);
}

TEST_F(LabRegistry, KeepsARangeOfSeveralAreas) {
  start(1);
  const Mapping memory(4 * page);
  EXPECT_FALSE(cached(memory.data, memory.size));
  ASSERT_EQ(madvise(memory.data + page, page, MADV_DONTDUMP), 0);
  EXPECT_FALSE(cached(memory.data, memory.size));
  EXPECT_TRUE(cached(memory.data, memory.size));
  EXPECT_TRUE(cached(memory.data + page, 2 * page));
}

TEST_F(LabRegistry, ALargeBlockIsDeregisteredBeforeFreeReturns) {
  start(1);
  constexpr std::size_t size = 33 << 20;
  std::vector<char> block(size);
  const std::weak_ptr region = register_memory(block.data(), size);
  EXPECT_FALSE(region.expired());
  block = std::vector<char>();
  EXPECT_TRUE(region.expired());
}

TEST_F(LabRegistry, SeesStoresToPagesThatWereUntouchedOrReadOnly) {
  start(1);
  for (const int rights : {PROT_READ, PROT_READ | PROT_WRITE}) {
    const Mapping memory(2 * page);
    mprotect(memory.data, memory.size, rights);
    EXPECT_EQ(read_last(memory), 0);
    mprotect(memory.data, memory.size, PROT_READ | PROT_WRITE);
    memory.fill(7);
    EXPECT_EQ(read_last(memory), 7);
  }
}

TEST_F(LabRegistry, KeepsHeapStackAndZeroedStatics) {
  start(1);
  static std::array<char, 4 * page> zeroed;
  std::array<char, page> stack{};
  std::vector<char> heap(page);
  for (const char* data : {&zeroed[2 * page], stack.data(), heap.data()}) {
    EXPECT_FALSE(cached(data, page));
    EXPECT_TRUE(cached(data, page));
  }
}

TEST_F(LabRegistry, KeepsNoSharedMemoryAndRefusesNoMemory) {
  start(1);
  const Mapping shared(page, MAP_SHARED);
  EXPECT_FALSE(cached(shared.data, page));
  EXPECT_FALSE(cached(shared.data, page));
  mprotect(shared.data, page, PROT_NONE);
  EXPECT_FALSE(register_memory(shared.data, page));
}

TEST_F(LabRegistry, LeavesAMappingInOnePiece) {
  start(1);
  char* data = Mapping::map(nullptr, 8 * page, MAP_PRIVATE);
  EXPECT_FALSE(cached(data + 2 * page, page));
  void* grown = mremap(data, 8 * page, 64 * page, MREMAP_MAYMOVE);
  ASSERT_NE(grown, MAP_FAILED);
  munmap(grown, 64 * page);
}

TEST_F(LabRegistry, DropsTheLeastRecentlyUsedAtItsBound) {
  start(1, {{"registration_cache_size", "8K"}});
  const Mapping memory(3 * page);
  std::string hits;
  for (const int i : {0, 1, 0, 2, 0, 1}) hits += cached(memory.data + i * page, page) ? 'y' : 'n';
  EXPECT_EQ(hits, "nnynyn");
}

TEST_F(LabRegistry, EvictsTheOldestIdleRegionOfAnyAdapter) {
  start(2);
  const Mapping memory(3 * page);
  const auto on = [&](Peer adapter, std::size_t index) {
    return node(adapter).netmod->register_memory(memory.data + index * page, page, Access::source);
  };
  const auto in_use = on(0, 0);
  const std::array<std::weak_ptr<const MemoryRegion>, 3> idle{on(1, 0), on(0, 1), on(1, 2)};
  for (const auto& region : idle) {
    EXPECT_FALSE(region.expired());
    EXPECT_TRUE(memory::RegistrationCache::evict());
    EXPECT_TRUE(region.expired());
  }
  EXPECT_FALSE(memory::RegistrationCache::evict());
}

TEST_F(LabRegistry, AHitTakesNoLockThatAnotherThreadsHitTakes) {
  start(1);
  const Mapping memory(page);
  EXPECT_FALSE(cached(memory.data, page));
  memory::MemoryWatch& watch = *memory::MemoryWatch::running();
  // The holder of these locks may not allocate, so the threads exist before. Two threads in a row have
  // different shards, so one of them differs from this thread's.
  std::atomic<int> ready = 0, hits = 0;
  std::atomic<bool> locked = false;
  const auto look_up = [&] {
    watch.lookups.for_reading();
    ++ready;
    locked.wait(false);
    hits += register_memory(memory.data, page) ? 1 : 0;
  };
  std::mutex& own_shard = watch.lookups.for_reading();
  const std::array threads{std::jthread(look_up), std::jthread(look_up)};
  while (ready < 2) std::this_thread::yield();
  std::unique_lock writers(watch.mutex), reader(own_shard);
  locked = true;
  locked.notify_all();
  for (int naps = 0; hits == 0 && naps < 10000; ++naps)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const int seen = hits;
  reader.unlock();
  writers.unlock();
  EXPECT_GT(seen, 0);
}

TEST_F(LabRegistry, AHitInAnAllocationOfTheLibrarysMakesNoSystemCall) {
  start(1);
  const Mapping memory(4 * page);
  auto declaration =
      memory::LongLived::declare(memory::LongLived::Kind::allocation, memory.data, memory.size);
  const auto region = register_memory(memory.data, memory.size);
  const auto hits_without_the_kernel = [&] {
    bool same = false;
    std::jthread([&] {
      ASSERT_TRUE(deny_system_call(SYS_ioctl, EAGAIN) && deny_system_call(SYS_pread64, EIO));
      same = register_memory(memory.data + page, page) == region;
    }).join();
    return same;
  };
  EXPECT_TRUE(hits_without_the_kernel());
  declaration.reset();
  EXPECT_FALSE(hits_without_the_kernel());
}

TEST_F(LabRegistry, ThreadsThatTradeAddressesSeeTheirOwnData) {
  start(1);
  // Its addresses come back to this thread while their events are still on the way.
  const std::jthread rival([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const Mapping memory(2 * page);
      memory.fill(0);
      register_memory(memory.data, memory.size);
    }
  });
  for (int round = 1; round < 100; ++round) {
    const Mapping memory(2 * page);
    memory.fill(round);
    ASSERT_EQ(read_last(memory), round);
  }
}

}  // namespace
}  // namespace rig
