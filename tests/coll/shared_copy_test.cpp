#include "base/shared_copy.hpp"

#include <random>

#include "support/mpi_test.hpp"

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
  }
}
