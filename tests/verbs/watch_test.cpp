// The memory watch by itself, which needs no device: what it reports, and that a program's own calls work as
// they do without it.
#include <sys/ioctl.h>

#include <thread>

#include "memory/userfaultfd.hpp"
#include "memory/watch.hpp"
#include "memory/window_pages.hpp"
#include "verbs/mapping.hpp"

namespace vb::memory {
namespace {

constexpr std::size_t half = 64 << 10;
constexpr int read_write = PROT_READ | PROT_WRITE;

class Watch : public testing::Test, MemoryWatch::Listener {
 protected:
  void SetUp() override {
    if (!watch->has_events()) GTEST_SKIP() << "the system refuses userfaultfd";
    const std::lock_guard guard(watch->mutex);
    watch->listeners.push_back(*this);
  }
  void TearDown() override {
    if (!watch->has_events()) return;
    const std::lock_guard guard(watch->mutex);
    watch->listeners.remove(*this);
  }
  void follow(const char* data, std::size_t size) {
    ASSERT_FALSE(watch->watch(Pages::around(data, size)).empty());
    const std::lock_guard guard(watch->mutex);
    followed_ = Pages::around(data, size);
    forgotten_ = false;
  }
  bool forgotten() {
    const std::lock_guard guard(watch->mutex);
    return forgotten_;
  }
  // Two halves of 1s and 2s, and after them an inaccessible third. The first is watched before the second is
  // made by `grow`.
  char* grown_buffer(void (*grow)(char* second)) {
    auto* data =
        static_cast<char*>(mmap(nullptr, 4 * half, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) + half;
    mprotect(data, half, read_write);
    std::memset(data, 1, half);
    follow(data, half);
    grow(data + half);
    std::memset(data + half, 2, half);
    return data;
  }

  MemoryWatch* const watch = MemoryWatch::get();

 private:
  bool forget(Pages gone) override {
    forgotten_ |= gone.overlaps(followed_);
    return false;
  }
  bool forget_unmapped(std::size_t /*least_size*/) override { return false; }
  bool forget_idle(std::uint64_t /*last_use*/) override { return false; }
  std::uint64_t oldest_idle() const override { return UINT64_MAX; }
  std::shared_ptr<const void> take_retired() override { return nullptr; }
  Pages followed_{};
  bool forgotten_ = false;
};

void by_mprotect(char* second) { mprotect(second, half, read_write); }
void by_mmap(char* second) { Mapping::map(second, half, MAP_PRIVATE | MAP_FIXED); }

void expect_halves(void* result, std::size_t size) {
  ASSERT_NE(result, MAP_FAILED) << std::strerror(errno);
  const auto* data = static_cast<char*>(result);
  for (std::size_t at = 0; at < size; at += 512) ASSERT_EQ(data[at], at < 2 * half ? 1 + at / half : 0) << at;
  munmap(result, size);
}

TEST_F(Watch, MremapTakesABufferThatHasGrown) {
  for (const auto grow : {by_mprotect, by_mmap}) {
    expect_halves(mremap(grown_buffer(grow), 2 * half, 8 * half, MREMAP_MAYMOVE), 8 * half);
    EXPECT_TRUE(forgotten());

    char* data = grown_buffer(grow);
    EXPECT_EQ(mremap(data, 2 * half, 3 * half, 0), MAP_FAILED);
    EXPECT_EQ(errno, ENOMEM);
    munmap(data + 2 * half, half);
    EXPECT_EQ(mremap(data, 2 * half, 3 * half, 0), data);
    expect_halves(data, 3 * half);

    for (const std::size_t size : {3 * half / 2, 2 * half, 3 * half}) {
      char* target = Mapping::map(nullptr, size, MAP_PRIVATE);
      data = grown_buffer(grow);
      EXPECT_EQ(mremap(data, 2 * half, size, MREMAP_MAYMOVE | MREMAP_FIXED, target), target);
      expect_halves(target, size);
      EXPECT_FALSE(MemoryMap().at(Pages::around(data + 2 * half - 1, 1).start));
    }

    data = grown_buffer(grow);
    expect_halves(mremap(data, 2 * half, 2 * half, MREMAP_MAYMOVE | vb::memory::dont_unmap, nullptr),
                  2 * half);
    EXPECT_EQ(data[0] + data[half], 0);
  }
}

TEST_F(Watch, GrowthByMprotectNeedsNoHook) {
  const long result = bare_syscall(SYS_mremap, grown_buffer(by_mprotect), 2 * half, 8 * half, MREMAP_MAYMOVE);
  expect_halves(reinterpret_cast<void*>(result), 8 * half);
}

TEST_F(Watch, MremapMayBeMadeThroughSyscall) {
  const long result = syscall(SYS_mremap, grown_buffer(by_mmap), 2 * half, 8 * half, MREMAP_MAYMOVE);
  expect_halves(reinterpret_cast<void*>(result), 8 * half);
}

TEST_F(Watch, MremapTakesABufferWithANewMiddleAgainAndAgain) {
  char* data = grown_buffer(by_mprotect);
  std::memset(Mapping::map(data + half / 2, half / 4, MAP_PRIVATE | MAP_FIXED), 1, half / 4);
  void* moved = mremap(data, 2 * half, 4 * half, MREMAP_MAYMOVE);
  expect_halves(mremap(moved, 4 * half, 64 * half, MREMAP_MAYMOVE), 64 * half);
}

TEST_F(Watch, MremapStillRefusesWhatIsNoOneMapping) {
  char* data = grown_buffer(by_mmap);
  EXPECT_EQ(mremap(data, 2 * half, 2 * half, MREMAP_MAYMOVE | MREMAP_FIXED, data + half), MAP_FAILED);
  EXPECT_EQ(errno, EINVAL);
  mprotect(data + half, half, PROT_READ);
  EXPECT_EQ(mremap(data, 2 * half, 8 * half, MREMAP_MAYMOVE), MAP_FAILED);
  EXPECT_EQ(errno, EFAULT);
  expect_halves(data, 2 * half);
}

TEST_F(Watch, LeavesMemoryToTheProgramsOwnUserfaultfd) {
  const Mapping memory(2 * half);
  follow(memory.data, memory.size);
  const Pages pages = Pages::around(memory.data, half);
  const auto claim = [&](const Descriptor& own) {
    uffdio_api api{.api = UFFD_API};
    uffdio_register request{.range = {pages.start, pages.size()}, .mode = UFFDIO_REGISTER_MODE_MISSING};
    return ioctl(own.get(), UFFDIO_API, &api) == 0 && ioctl(own.get(), UFFDIO_REGISTER, &request) == 0;
  };
  const Descriptor first(static_cast<int>(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY)));
  const Descriptor second(static_cast<int>(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY)));
  EXPECT_TRUE(claim(first));
  EXPECT_TRUE(forgotten());
  EXPECT_TRUE(watch->watch(pages).empty());
  EXPECT_FALSE(claim(second));
  EXPECT_EQ(errno, EBUSY);
}

TEST_F(Watch, ReportsGuardPages) {
  const Mapping memory(half);
  follow(memory.data, memory.size);
  if (madvise(memory.data, 4096, 102) != 0) GTEST_SKIP() << "the kernel has no MADV_GUARD_INSTALL";
  EXPECT_TRUE(forgotten());
}

TEST_F(Watch, ReportsSegmentsThatCameAndWent) {
  const Mapping memory(half);
  follow(memory.data, memory.size);
  shmdt(attach_segment(memory, shmat));
  EXPECT_TRUE(forgotten());
}

TEST_F(Watch, LeavesRoomForTheProgramsOwnMappings) {
  constexpr std::size_t pages = 36'000;
  const Mapping memory(pages * 4096);
  for (std::size_t page = 0; page < pages; page += 4) mprotect(memory.data + page * 4096, 4096, PROT_READ);
  int refused = 0;
  for (int i = 0; i < 1024; ++i) {
    const Mapping other(4096, MAP_PRIVATE | MAP_NORESERVE);
    refused += watch->watch(Pages::around(other.data, other.size)).empty() ? 1 : 0;
  }
  EXPECT_GT(refused, 0);

  munmap(memory.data, memory.size);
  const Mapping other(4096, MAP_PRIVATE | MAP_NORESERVE);
  // The areas are counted again at every 1,024th examination, which a refused area rarely gets.
  for (int i = 0; i < 1 << 21 && watch->watch(Pages::around(other.data, other.size)).empty(); ++i) continue;
  follow(other.data, other.size);
}

TEST_F(Watch, ExaminesWhatItHasRefusedLessAndLessOften) {
  const Mapping memory(half);
  const auto watches = [&](std::size_t page) {
    return !watch->watch(Pages::around(memory.data + page % 16 * 4096, 1)).empty();
  };
  mprotect(memory.data, memory.size, PROT_READ);
  for (std::size_t i = 0; i < 300; ++i) ASSERT_FALSE(watches(i));
  // Only an examination can find this change.
  mprotect(memory.data, memory.size, read_write);
  std::size_t unexamined = 0;
  while (unexamined <= 300 && !watches(unexamined)) ++unexamined;
  EXPECT_GT(unexamined, 100U);
  EXPECT_LT(unexamined, 300U);
  EXPECT_TRUE(watches(0));
}

TEST(WindowPages, StayWhileTheirNeighboursAreDropped) {
  const std::size_t page = getpagesize();
  const Mapping memory(8 * page);
  const auto resident_after_advice = [&] {
    memory.fill(1);
    EXPECT_EQ(madvise(memory.data, memory.size, MADV_DONTNEED), 0);
    std::string states(8, 0);
    mincore(memory.data, memory.size, reinterpret_cast<unsigned char*>(states.data()));
    for (char& state : states) state = (state & 1) != 0 ? 'x' : '.';
    EXPECT_TRUE(memory.holds(0));
    return states;
  };
  const auto region = std::make_shared<const MemoryRegion>();
  auto wide = keep_pages(region, memory.data + page + 8, 3 * page);
  auto inner = keep_pages(region, memory.data + 2 * page, page);
  const auto apart = keep_pages(region, memory.data + 7 * page - 1, 1);
  EXPECT_EQ(resident_after_advice(), ".xxxx.x.");
  wide.reset();
  EXPECT_EQ(resident_after_advice(), "..x...x.");
  inner.reset();
  EXPECT_EQ(resident_after_advice(), "......x.");
  EXPECT_EQ(madvise(memory.data + 6 * page + 1, page, MADV_DONTNEED), -1);
  EXPECT_EQ(errno, EINVAL);
}

TEST(WindowPages, OfSharedMemoryAreClearedOnlyByARemoval) {
  const Mapping memory(half, MAP_SHARED);
  const auto kept = keep_pages(std::make_shared<const MemoryRegion>(), memory.data, memory.size);
  memory.fill(1);
  EXPECT_EQ(madvise(memory.data, memory.size, MADV_DONTNEED), 0);
  EXPECT_TRUE(memory.holds(1));
  EXPECT_EQ(madvise(memory.data, memory.size, MADV_REMOVE), 0);
  EXPECT_TRUE(memory.holds(0));
}

// Kernels before 6.11 give only the text.
TEST(MemoryMap, TheTextSaysWhatTheQuerySays) {
  const Mapping memory(3 * half), shared(half, MAP_SHARED);
  mprotect(memory.data + half, half, PROT_NONE);
  munmap(memory.data + 2 * half, 4096);
  const auto check = [&] {
    MemoryMap map;
    const auto at = [&](const void* address) { return map.at(Pages::around(address, 1).start); };
    const Vma middle = at(memory.data + half).value();
    EXPECT_EQ(
        std::tuple(middle.pages.address(), middle.pages.size(), middle.protection, middle.private_anonymous),
        std::tuple(memory.data + half, half, PROT_NONE, true));
    EXPECT_EQ(at(memory.data)->protection, read_write);
    EXPECT_FALSE(at(memory.data + 2 * half));
    EXPECT_FALSE(at(shared.data)->private_anonymous);
    const Vma code = at(reinterpret_cast<void*>(by_mmap)).value();
    EXPECT_EQ(std::tuple(code.protection, code.private_anonymous), std::tuple(PROT_READ | PROT_EXEC, false));
  };
  check();
  std::jthread([&] {
    ASSERT_TRUE(deny_system_call(SYS_ioctl, ENOTTY));
    check();
  }).join();
}

}  // namespace
}  // namespace vb::memory
