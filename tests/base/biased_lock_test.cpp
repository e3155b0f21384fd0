#include "base/biased_lock.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace {

TEST(BiasedLock, TheOwnerAndABorrowerExcludeEachOther) {
  ASSERT_TRUE(vb::BiasedLock::enable_borrowing());
  vb::BiasedLock lock;
  volatile std::uint64_t sum = 0;
  std::atomic<std::uint64_t> borrowed = 0;
  std::uint64_t owned = 0;
  const auto add = [&] {
    const std::uint64_t before = sum;
    vb::cpu_relax();
    sum = before + 1;
  };
  std::jthread borrower([&] {
    while (borrowed < 2000) borrowed += lock.try_borrow(add) ? 1 : 0;
  });
  for (; borrowed < 2000; owned += 2) {
    {
      const vb::Guard guard = lock.guard();
      add();
    }
    while (!lock.try_lock()) continue;
    add();
    lock.unlock();
    for (int i = 0; i < 8; ++i) vb::cpu_relax();
  }
  borrower.join();
  EXPECT_EQ(sum, owned + borrowed);
}

}  // namespace
