// Random nested datatypes, cut at random bytes, against their type maps.
#include <algorithm>
#include <thread>

#include "dtype/buffer.hpp"
#include "dtype/model.hpp"

namespace {

using vb::dtype::Buffer;
using Runs = std::vector<std::pair<MPI_Count, MPI_Count>>;

Buffer buffer_of(void* origin, MPI_Count count, MPI_Datatype type) {
  return Buffer::of(origin, count, *vb::find<vb::dtype::Datatype>(vb::handle_number(type)));
}

Runs runs_between(const Model& model, MPI_Count from, MPI_Count to) {
  Runs runs;
  MPI_Count position = 0;
  for (const Model::Entry& entry : model.entries) {
    const MPI_Count skipped = std::max<MPI_Count>(from - position, 0);
    const MPI_Count length = std::min(entry.size, to - position) - skipped;
    position += entry.size;
    if (length <= 0) continue;
    if (runs.empty() || runs.back().first + runs.back().second != entry.at + skipped)
      runs.emplace_back(entry.at + skipped, 0);
    runs.back().second += length;
  }
  return runs;
}

template <class Check>
void for_random_types(unsigned cases, Check check) {
  for (unsigned seed = 0; seed < cases && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Generator random(seed);
    const Model item = random.any(random.between(1, 4));
    check(random, item, random.between(1, item.entries.size() < 20 ? 70 : 3));
  }
}

TEST(Engine, BoundsFollowTheTypemap) {
  for_random_types(4000, [](Generator&, const Model& item, int) {
    EXPECT_EQ(measures(item.type), (Counts{item.size(), item.lb(), item.extent(), item.true_lb(),
                                           item.true_ub() - item.true_lb()}));
  });
}

TEST(Engine, PacksAndUnpacksAnyPart) {
  for_random_types(2500, [](Generator& random, const Model& item, int count) {
    const Model all = item.times(count);
    Memory source = all.memory(1), target = all.memory(2), expected = target;
    const Memory stream = all.pack(source);
    const Buffer from = buffer_of(all.origin(source), count, item.type);
    const Buffer to = buffer_of(all.origin(target), count, item.type);
    for (int end = static_cast<int>(stream.size()), start = 0; end > 0; end = start) {
      start = std::max(0, end - random.between(1, static_cast<int>(stream.size())));
      Memory part(end - start + 1, 7), wanted(stream.begin() + start, stream.begin() + end);
      wanted.push_back(7);
      from.slice(start / 2, end - start / 2).pack(start - start / 2, end - start, part.data());
      ASSERT_EQ(part, wanted);
      to.unpack(start, end - start, part.data());
    }
    all.unpack(stream, expected);
    EXPECT_EQ(target, expected);
  });
}

TEST(Engine, ListsTheLongestRunsOfAnyPart) {
  for_random_types(2500, [](Generator& random, const Model& item, int count) {
    const Buffer whole = buffer_of(nullptr, count, item.type);
    const int to = random.between(0, static_cast<int>(whole.size)), from = random.between(0, to);
    const Buffer part = whole.slice(from, to - from);
    Runs found;
    std::vector<iovec> room(random.between(1, 9));
    for (std::size_t at = 0, used = 0; (used = part.iov(at, room)) > 0;) {
      for (const iovec& run : std::span(room).first(used)) {
        found.emplace_back(reinterpret_cast<MPI_Count>(run.iov_base), run.iov_len);
        at += run.iov_len;
      }
    }
    EXPECT_EQ(found, runs_between(item.times(count), from, to));
  });
}

TEST(Engine, GivesUsersTheIovListFromAnyEntry) {
  for_random_types(2500, [](Generator& random, const Model& item, int) {
    const Runs runs = runs_between(item, 0, item.size());
    const int limit = random.between(-1, static_cast<int>(item.size()) + 2);
    MPI_Count fitting = 0, bytes = 0, length = -1, actual = -1;
    while (fitting < std::ssize(runs) && (limit < 0 || bytes + runs[fitting].second <= limit))
      bytes += runs[fitting++].second;
    OK(MPIX_Type_iov_len(item.type, limit, &length, &actual));
    EXPECT_EQ((Counts{length, actual}), (Counts{fitting, bytes}));

    const int first = random.between(0, static_cast<int>(runs.size()));
    std::vector<MPIX_Iov> list(random.between(0, static_cast<int>(runs.size()) + 1));
    OK(MPIX_Type_iov(item.type, first, list.data(), std::ssize(list), &length));
    ASSERT_EQ(length, std::min(std::ssize(list), std::ssize(runs) - first));
    for (int i = 0; i < length; ++i)
      ASSERT_EQ(Runs::value_type(reinterpret_cast<MPI_Count>(list[i].iov_base), list[i].iov_len),
                runs[first + i]);
  });
}

TEST(Engine, CountsTheElementsOfAnyPrefix) {
  for_random_types(2500, [](Generator& random, const Model& item, int count) {
    const Model all = item.times(count);
    const int elements = random.between(0, static_cast<int>(all.entries.size()));
    int bytes = 0, found = -1;
    for (int i = 0; i < elements; ++i) bytes += static_cast<int>(all.entries[i].size);
    MPI_Status status{};
    OK(MPI_Status_set_elements(&status, item.type, elements));
    OK(MPI_Get_count(&status, MPI_BYTE, &found));
    EXPECT_EQ(found, bytes);
    OK(MPI_Get_elements(&status, item.type, &found));
    EXPECT_EQ(found, elements);
    OK(MPI_Get_count(&status, item.type, &found));
    EXPECT_EQ(found, bytes == 0                 ? 0
                     : bytes % item.size() == 0 ? bytes / item.size()
                                                : MPI_Count{MPI_UNDEFINED});
    if (elements == 0 || all.entries[elements - 1].size == 1) return;
    OK(MPI_Status_set_elements(&status, MPI_BYTE, bytes - 1));
    OK(MPI_Get_elements(&status, item.type, &found));
    EXPECT_EQ(found, MPI_UNDEFINED);
  });
}

TEST(Engine, CopiesBetweenAnyTwoLayouts) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    Generator left(seed, std::array{0, 24, 700}[seed % 3]),
        right(seed + 9999, std::array{0, 3, 65, 900}[seed % 4]);
    const Model sent = left.receivable(left.between(0, 2)), received = right.receivable(right.between(0, 2));
    const MPI_Count count = left.between(0, 12000) / sent.size() + 1,
                    room = count * sent.size() / received.size() + 1;
    const Model from = sent.times(count), to = received.times(room);
    Memory source = from.memory(1), target = to.memory(2), expected = target;
    copy(buffer_of(from.origin(source), count, sent.type), buffer_of(to.origin(target), room, received.type));
    to.unpack(from.pack(source), expected);
    ASSERT_EQ(target, expected) << "seed " << seed;
  }
}

TEST(Engine, EveryKernelMovesItsBlocksAndNoMore) {
  for (int block = 1; block <= 140; ++block) {
    for (const int gap : {1, block}) {
      const Type type(MPI_Type_vector, 37, block, block + gap, MPI_BYTE);
      Model model;
      for (int i = 0; i < 37; ++i) model.entries.push_back({MPI_Count{i} * (block + gap), block, 1});
      Memory source = model.memory(1), target = model.memory(2), expected = target, stream(model.size());
      buffer_of(source.data(), 1, *type).pack(0, stream.size(), stream.data());
      ASSERT_EQ(stream, model.pack(source)) << block;
      buffer_of(target.data(), 1, *type).unpack(0, stream.size(), stream.data());
      model.unpack(stream, expected);
      ASSERT_EQ(target, expected) << block;
    }
  }
}

TEST(Threads, ShareOneTypeAndOnePredefinedPair) {
  Generator random(5);
  const Model item = random.receivable(3), all = item.times(20);
  Memory source = all.memory(1);
  const Memory expected = all.pack(source);
  std::array<MPI_Datatype, 3> pairs{};
  std::vector<std::thread> threads;
  threads.reserve(pairs.size());
  for (MPI_Datatype& pair : pairs) {
    threads.emplace_back([&] {
      MPI_Type_get_value_index(MPI_FLOAT, MPI_UINT16_T, &pair);
      for (int round = 0; round < 200; ++round) {
        const Type items(MPI_Type_contiguous, 20, item.type);
        Memory stream(expected.size());
        MPI_Count position = 0;
        OK(MPI_Pack_c(all.origin(source), 1, *items, stream.data(), std::ssize(stream), &position,
                      MPI_COMM_SELF));
        ASSERT_EQ(stream, expected);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(std::ranges::count(pairs, pairs[0]), 3);
}

}  // namespace
