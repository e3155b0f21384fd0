// How the library meets the driver. The suites Alone and Fallback need a process of their own for each test.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "gpu/common.hpp"

namespace {

std::string hint_of(MPI_Info info, const char* key) {
  std::string value(MPI_MAX_INFO_VAL, '\0');
  int length = MPI_MAX_INFO_VAL, found = 0;
  MPI_Info_get_string(info, key, &length, value.data(), &found);
  MPI_Info_free(&info);
  return found != 0 ? value.c_str() : "none";
}

struct Info {
  Info(const char* key, const char* value) {
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
  }
  Info(const Info&) = delete;
  ~Info() { MPI_Info_free(&info); }
  MPI_Info info = MPI_INFO_NULL;
};

bool has_context(int ordinal) {
  unsigned flags = 0;
  int is_active = 0;
  gpu::call("cuDevicePrimaryCtxGetState", ordinal, &flags, &is_active);
  return is_active != 0;
}

TEST(Alone, TheFastPathsLastUntilTheDriverIsLoaded) {
  const Tally queries("gpu_pointer_queries");
  Ints out(100'000, 5), in(out.size());
  EXPECT_TRUE(vb::memory::known_to_be_host(out.data()));
  OK(pass_right(out.data(), in.data(), 100'000));
  OK(MPI_Allreduce(out.data(), in.data(), 100'000, MPI_INT, MPI_SUM, WORLD));
  ASSERT_NE(dlopen("libanl.so.1", RTLD_NOW), nullptr);
  OK(pass_right(out.data(), in.data(), 1));
  EXPECT_EQ(queries(), 0U);
  EXPECT_EQ(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), nullptr);
  const GpuInts data({0});
  OK(pass_right(out.data(), data.data(), 1));
  EXPECT_EQ(data.values()[0], 5);
}

TEST(Alone, NoContextIsMadeForARankWithoutOne) {
  constexpr int count = 100'000;
  Ints host(count, 1);
  gpu::function("cuInit");
  const vb::memory::Block block = rank_in() == 0 ? gpu::take(Sort::device, count * sizeof(int)) : nullptr;
  if (block) gpu::copy(block.get(), host.data(), count * sizeof(int));
  void* const data = block ? static_cast<void*>(block.get()) : host.data();
  OK(MPI_Bcast(data, count, MPI_INT, 0, WORLD));
  OK(MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, MPI_SUM, WORLD));
  MPI_Win win = MPI_WIN_NULL;
  int got = 0;
  OK(MPI_Win_create(data, sizeof got, 1, MPI_INFO_NULL, WORLD, &win));
  OK(MPI_Win_fence(0, win));
  OK(MPI_Get(&got, 1, MPI_INT, 0, 0, 1, MPI_INT, win));
  OK(MPI_Win_fence(0, win));
  OK(MPI_Win_free(&win));
  EXPECT_EQ(got, size_of());
  int gpus = 0;
  gpu::call("cuDeviceGetCount", &gpus);
  for (int ordinal = 0; ordinal < gpus; ++ordinal)
    EXPECT_EQ(has_context(ordinal), rank_in() == 0 && ordinal == 0);
}

// This is what cudaDeviceReset does: it ends the process's own context, and leaves the GPU alone.
TEST(Alone, AProgramMayDestroyItsContextAndGoOn) {
  constexpr int count = 100'000;
  const Alternate strided(count / 2, 1);
  for (int round = 0; round < 2; ++round) {
    gpu::choose(0);
    std::byte* const both = gpu::allocate(Sort::device, 2 * count * sizeof(int));
    gpu::copy(both, Ints(2 * count, rank_in() + round).data(), 2 * count * sizeof(int));
    OK(pass_right(both, both + count * sizeof(int), 1, strided.type));
    Ints found(2);
    gpu::copy(found.data(), both + count * sizeof(int), 8);
    EXPECT_EQ(found, (Ints{left() + round, rank_in() + round}));
    OK(MPI_Barrier(WORLD));
    gpu::call("cuDevicePrimaryCtxReset_v2", 0);
  }
}

// Each count of mappings includes the word by which IPC with the neighbour was tried.
TEST(Alone, MappingsEndWithTheirWindowOrTheirOwnersContext) {
  if (gpu::is_real()) GTEST_SKIP() << "only the stand-in counts its mappings";
  for (int round = 0; round < 3; ++round) {
    gpu::choose(0);
    std::byte* const memory = gpu::allocate(Sort::device, 1 << 20);
    MPI_Win win = MPI_WIN_NULL;
    OK(MPI_Win_create(memory, 8, 1, MPI_INFO_NULL, WORLD, &win));
    OK(MPI_Win_fence(0, win));
    if (rank_in() == 0) OK(MPI_Put(memory, 1, MPI_INT, 1, 0, 1, MPI_INT, win));
    OK(MPI_Win_fence(0, win));
    EXPECT_EQ(gpu::count_of("stand_in_mappings"), rank_in() == 0 ? 2 : 0);
    OK(MPI_Win_free(&win));
    EXPECT_EQ(gpu::count_of("stand_in_mappings"), rank_in() == 0 ? 1 : 0);
    if (rank_in() == 1) gpu::call("cuDevicePrimaryCtxReset_v2", 0);
  }
}

TEST(Alone, WithNoCacheNoMappingOutlastsItsMessage) {
  const GpuInts out(ramp(100'000, rank_in())), in(Ints(100'000));
  const Tally opens("gpu_ipc_opens");
  for (int round = 0; round < 3; ++round) OK(pass_right(out.data(), in.data(), 100'000));
  EXPECT_TRUE(in.values() == ramp(100'000, left()));
  EXPECT_EQ(opens(), 3U);
  if (!gpu::is_real()) EXPECT_EQ(gpu::count_of("stand_in_mappings"), 1);
}

TEST(Alone, WithNoScratchSpaceKernelsStillPack) {
  const Alternate strided(4, 1);
  const GpuInts out(ramp(8, 0)), in(Ints(8));
  const Tally packed("gpu_packed_bytes");
  OK(pass_right(out.data(), in.data(), 1, strided.type));
  EXPECT_EQ(in.values(), (Ints{0, 0, 2, 0, 4, 0, 6, 0}));
  EXPECT_GT(packed(), 0U);
}

TEST(Alone, TheWorldIsGrantedTheKindsThatTheLaunchAsksFor) {
  MPI_Info used = MPI_INFO_NULL;
  OK(MPI_Comm_get_info(WORLD, &used));
  EXPECT_EQ(hint_of(used, "mpi_memory_alloc_kinds"), "mpi,system,cuda,cuda:device");
}

// TEST_GPU_FAULT=query fails every question about an address, as a kernel's fault may.
TEST(Alone, WhenTheQueryFailsOnlyHostBuffersWork) {
  std::byte* const on_gpu = gpu::allocate(Sort::device, 8);
  int out = 1, in = 0;
  OK(MPI_Reduce_local(&out, &in, 1, MPI_INT, MPI_SUM));
  EXPECT_EQ(in, 1);
  const int code = MPI_Send(on_gpu, 1, MPI_INT, 0, 0, WORLD);
  FAILS_WITH(MPI_ERR_OTHER, code);
  EXPECT_TRUE(mentions(message_of(code), "cuPointerGetAttributes")) << message_of(code);
}

// Such a copy returns before it has finished, unless the memory or its context has SYNC_MEMOPS.
TEST(Driver, ABlockingCopyNeedsNoSynchronisationAfterIt) {
  constexpr std::size_t count = 1 << 22, size = count * sizeof(int);
  const GpuInts source(Ints(count, 7));
  int found = 0;
  for (const Sort sort : {Sort::device, Sort::pool, Sort::managed}) {
    std::byte* const fresh = gpu::allocate(sort, 4 * size);
    for (int part = 0; part < 4; ++part) gpu::call("cuMemcpy", fresh + part * size, source.data(), size);
    OK(pass_right(fresh + 4 * size - sizeof(int), &found, 1));
    EXPECT_EQ(std::exchange(found, 0), 7);
  }
  unsigned flags = 0;
  gpu::call("cuCtxGetFlags", &flags);
  EXPECT_NE(flags & vb::memory::cuda::CU_CTX_SYNC_MEMOPS, 0U);
}

TEST(Driver, External32CopiesInLongPieces) {
  constexpr int items = 100'000;  // Each is a float, a short and a gap.
  MPI_Datatype type = MPI_DATATYPE_NULL;
  const std::array<MPI_Datatype, 2> members{MPI_FLOAT, MPI_SHORT};
  OK(MPI_Type_create_struct(2, Ints{1, 1}.data(), std::array<MPI_Aint, 2>{0, 4}.data(), members.data(),
                            &type));
  OK(MPI_Type_commit(&type));
  Ints expected = ramp(4 * items, 0);
  const GpuInts out(expected), in((Ints(4 * items)));
  for (int i = 1; i < 4 * items; i += 2) expected[i] &= 0xffff;
  MPI_File file = MPI_FILE_NULL;
  const std::string name = testing::TempDir() + "verbena-gpu-" + std::to_string(getpid());
  OK(MPI_File_open(MPI_COMM_SELF, name.c_str(), MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                   MPI_INFO_NULL, &file));
  OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "external32", MPI_INFO_NULL));
  const auto copies = [] { return gpu::is_real() ? 0 : gpu::count_of("stand_in_copies"); };
  const long before = copies();
  OK(MPI_File_write_at(file, 0, out.data(), 2 * items, type, MPI_STATUS_IGNORE));
  OK(MPI_File_read_at(file, 0, in.data(), 2 * items, type, MPI_STATUS_IGNORE));
  EXPECT_LT(copies() - before, 100);
  EXPECT_TRUE(in.values() == expected);
  OK(MPI_File_close(&file));
  OK(MPI_Type_free(&type));
}

// The ranks upload in turn, so a real GPU switches between them too.
TEST(Alone, OnASharedGpuShortUploadsKeepTheirBytes) {
  for (const int size : {8, 8, 8, 8, 8, 8, 1, 2, 3, 4, 5, 101, 4096, 8191, 8192}) {
    std::vector<char> expected(size + 2);
    const gpu::Array<char> data(expected);
    std::iota(expected.begin() + 1, expected.end() - 1, size);
    for (int to = 0; to < 2; ++to) {
      OK(MPI_Barrier(WORLD));
      OK(rank_in() == to ? MPI_Recv(data.data() + 1, size, MPI_CHAR, left(), 0, WORLD, MPI_STATUS_IGNORE)
                         : MPI_Send(&expected[1], size, MPI_CHAR, right(), 0, WORLD));
    }
    OK(MPI_Barrier(WORLD));
    EXPECT_EQ(data.values(), expected) << size;
  }
  if (!gpu::is_real()) EXPECT_GT(gpu::count_of("stand_in_copies_by_rows"), 10);
}

TEST(Alone, WithTheSettingOffTheDriverIsNeverAsked) {
  gpu::function("cuInit");
  const Tally queries("gpu_pointer_queries");
  int out = 0, in = 0;
  OK(pass_right(&out, &in, 1));
  EXPECT_EQ(queries(), 0U);
  EXPECT_EQ(MPIX_Query_cuda_support(), 0);
}

TEST(Alone, WithoutADriverNothingIsSupported) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  int is_supported = -1;
  OK(MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &is_supported));
  EXPECT_EQ(is_supported + MPIX_Query_cuda_support(), 0);
}

TEST(Driver, SupportIsReportedForCudaAlone) {
  gpu::function("cuInit");
  EXPECT_EQ(MPIX_Query_cuda_support(), 1);
  EXPECT_EQ(MPIX_Query_hip_support() + MPIX_Query_rocm_support() + MPIX_Query_ze_support(), 0);
  for (const int type : {MPIX_GPU_SUPPORT_CUDA, MPIX_GPU_SUPPORT_ZE, MPIX_GPU_SUPPORT_HIP}) {
    int is_supported = -1;
    OK(MPIX_GPU_query_support(type, &is_supported));
    EXPECT_EQ(is_supported, type == MPIX_GPU_SUPPORT_CUDA ? 1 : 0);
    FAILS_WITH(MPI_ERR_ARG, MPIX_GPU_query_support(type + 3, &is_supported));
  }
}

TEST(Driver, ASessionIsGrantedTheKindsThatItAsksFor) {
  gpu::function("cuInit");
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Info used = MPI_INFO_NULL;
  testing::internal::CaptureStderr();
  OK(MPI_Session_init(
      Info("mpi_memory_alloc_kinds", "system, CUDA:Device,cuda:managed,cuda:host,cuda:texture,rocm").info,
      MPI_ERRORS_RETURN, &session));
  const std::string warnings = testing::internal::GetCapturedStderr();
  OK(MPI_Session_get_info(session, &used));
  EXPECT_EQ(hint_of(used, "mpi_memory_alloc_kinds"), "mpi,system,cuda,CUDA:Device,cuda:managed,cuda:host");
  EXPECT_TRUE(mentions(warnings, "cuda:texture")) << warnings;
  OK(MPI_Session_finalize(&session));
}

TEST(Driver, AnAssertionSparesItsObjectsCallsTheQuery) {
  const GpuInts on_gpu({0});
  int out = 1, in = 0;
  const auto queries_of = [&](MPI_Comm comm) {
    const Tally queries("gpu_pointer_queries");
    MPI_Sendrecv(&out, 1, MPI_INT, 0, 0, &in, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_SUM, comm);
    return queries();
  };
  const char* const key = "mpi_assert_memory_alloc_kinds";
  MPI_Comm comm = MPI_COMM_NULL;
  OK(MPI_Comm_dup_with_info(MPI_COMM_SELF, Info(key, "system,cuda:host").info, &comm));
  EXPECT_EQ(queries_of(comm), 0U);
  EXPECT_EQ(queries_of(MPI_COMM_SELF), 4U);
  OK(MPI_Comm_set_info(comm, Info(key, "system,cuda:device").info));
  OK(MPI_Bcast(on_gpu.data(), 1, MPI_INT, 0, comm));
  EXPECT_EQ(queries_of(comm), 4U);
  OK(MPI_Comm_free(&comm));

  MPI_Session session = MPI_SESSION_NULL;
  MPI_Group self = MPI_GROUP_NULL;
  MPI_Info used = MPI_INFO_NULL;
  OK(MPI_Session_init(Info(key, "system").info, MPI_ERRORS_RETURN, &session));
  OK(MPI_Session_get_info(session, &used));
  EXPECT_EQ(hint_of(used, key), "system");
  OK(MPI_Group_from_session_pset(session, "mpi://SELF", &self));
  OK(MPI_Comm_create_from_group(self, "self", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
  EXPECT_EQ(queries_of(comm), 0U);
  OK(MPI_Comm_free(&comm));
  OK(MPI_Group_free(&self));
  OK(MPI_Session_finalize(&session));

  MPI_Win win = MPI_WIN_NULL;
  MPI_File file = MPI_FILE_NULL;
  void* base = nullptr;
  const std::string name = testing::TempDir() + "verbena-gpu-" + std::to_string(getpid());
  OK(MPI_Win_allocate(4, 1, Info(key, "system,mpi").info, MPI_COMM_SELF, &base, &win));
  OK(MPI_File_open(MPI_COMM_SELF, name.c_str(), MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                   Info(key, "system").info, &file));
  const Tally queries("gpu_pointer_queries");
  OK(MPI_Win_fence(0, win));
  OK(MPI_Fetch_and_op(&out, &in, MPI_INT, 0, 0, MPI_SUM, win));
  OK(MPI_Win_fence(0, win));
  OK(MPI_File_write(file, &out, 1, MPI_INT, MPI_STATUS_IGNORE));
  EXPECT_EQ(queries(), 0U);
  OK(MPI_File_close(&file));
  OK(MPI_Win_free(&win));
}

TEST(Driver, ABufferThatLeavesTheGpusMemoryIsRefused) {
  std::byte* const small = gpu::allocate(Sort::device, 1024);
  const int code = MPI_Send_c(small, MPI_Count{1} << 44, MPI_BYTE, right(), 0, WORLD);
  FAILS_WITH(MPI_ERR_BUFFER, code);
  EXPECT_TRUE(mentions(message_of(code), "only some are one GPU's memory")) << message_of(code);
  const Ints ones(size_of(), 1), far(size_of(), 1 << 30);
  FAILS_WITH(MPI_ERR_BUFFER,
             MPI_Allgatherv(ones.data(), 1, MPI_INT, small, ones.data(), far.data(), MPI_INT, WORLD));
  const int host = 0;
  std::array<MPI_Aint, 2> addresses{reinterpret_cast<MPI_Aint>(&host), reinterpret_cast<MPI_Aint>(small)};
  MPI_Datatype mixed = MPI_DATATYPE_NULL;
  OK(MPI_Type_create_hindexed_block(2, 1, addresses.data(), MPI_INT, &mixed));
  OK(MPI_Type_commit(&mixed));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Send(MPI_BOTTOM, 1, mixed, right(), 0, WORLD));
  OK(MPI_Type_free(&mixed));
}

// A host function keeps the application's stream busy, until the calls have returned or ten seconds have
// passed. No call has met the GPU before.
TEST(Alone, NothingWaitsForTheApplicationsStream) {
  constexpr int count = 300'000;
  const Alternate strided(100, count / 200);
  const GpuInts out(Ints(count, 1)), in((Ints(count))), pooled({0}, Sort::pool);
  Ints host(count);
  static std::atomic<bool> has_returned, has_timed_out;
  const auto hold = [](void*) {
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    for (; !has_returned && !has_timed_out; usleep(1000))
      has_timed_out = std::chrono::steady_clock::now() > limit;
  };
  gpu::call("cuLaunchHostFunc", nullptr, +hold, nullptr);
  const auto expect_no_wait = [](const char* step) { EXPECT_FALSE(has_timed_out) << step; };
  OK(pass_right(out.data(), in.data(), 1));
  expect_no_wait("a short message");
  OK(pass_right(out.data(), pooled.data(), 1));
  expect_no_wait("a message to a pool's memory");
  OK(pass_right(out.data(), in.data(), count));
  expect_no_wait("a long message");
  OK(pass_right(out.data(), host.data(), count));
  expect_no_wait("a long message to the host");
  OK(pass_right(out.data(), in.data(), 1, strided.type));
  expect_no_wait("a strided message");
  OK(MPI_Allreduce(out.data(), in.data(), count, MPI_INT, MPI_SUM, WORLD));
  expect_no_wait("a reduction");
  has_returned = true;
  EXPECT_TRUE(in.values() == Ints(count, size_of()));

  // What was put off is done once the stream is idle.
  const Tally packed("gpu_packed_bytes"), mapped("gpu_ipc_bytes");
  OK(pass_right(out.data(), in.data(), 1, strided.type));
  EXPECT_GT(packed(), 0U);
  EXPECT_GT(mapped(), 0U);
}

TEST(Alone, ACaptureSurvivesOrTheRemedyIsNamed) {
  const Alternate strided(4, 1);
  const GpuInts out(ramp(8, 0)), in(Ints(8), Sort::pool);
  void *stream = nullptr, *graph = nullptr;
  gpu::call("cuStreamCreate", &stream, 1U);
  gpu::call("cuStreamBeginCapture_v2", stream, 0);
  testing::internal::CaptureStderr();
  OK(pass_right(out.data(), in.data(), 1, strided.type));
  const std::string warnings = testing::internal::GetCapturedStderr();
  const int ending =
      reinterpret_cast<int (*)(void*, void**)>(gpu::function("cuStreamEndCapture"))(stream, &graph);
  const bool is_checked = !is_set("VERBENA_GPU_CONCURRENT_CAPTURE");
  EXPECT_EQ(ending != 0, is_checked);
  EXPECT_EQ(mentions(warnings, "VERBENA_GPU_CONCURRENT_CAPTURE=on"), is_checked) << warnings;
  EXPECT_EQ(in.values(), (Ints{0, 0, 2, 0, 4, 0, 6, 0}));
}

// TEST_GPU_FAULT has broken a part, and TEST_WARNING is what the library must say of it, once.
TEST(Fallback, ABrokenPartIsFoundAndLeftOut) {
  constexpr int count = 100'000;
  const Alternate strided(count / 4, 2);
  const GpuInts out(ramp(count, rank_in())), in((Ints(count))), sum((Ints(count)));
  testing::internal::CaptureStderr();
  for (int round = 0; round < 2; ++round) {
    OK(pass_right(out.data(), in.data(), 1, strided.type));
    OK(MPI_Reduce_local(out.data(), sum.data(), count, MPI_INT, MPI_SUM));
  }
  const std::string warnings = testing::internal::GetCapturedStderr();
  Ints expected = ramp(count, left()), doubled = ramp(count, rank_in());
  for (int i = 0; i < count; ++i) expected[i] = i % 4 < 2 ? expected[i] : 0, doubled[i] *= 2;
  EXPECT_TRUE(in.values() == expected);
  EXPECT_TRUE(sum.values() == doubled);
  EXPECT_TRUE(mentions(warnings, std::getenv("TEST_WARNING"))) << warnings;
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1) << warnings;
}

}  // namespace
