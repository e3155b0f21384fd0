// Times two ranks whose buffers lie on a GPU, beside the driver's own copies and beside packing by hand.
//
//   cmake --build build --target bench_gpu && build/bin/mpiexec -n 2 build/bench/bench_gpu
//
// A message's time is half a round trip. Each row is the median of 15 batches, in microseconds.
#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <functional>
#include <string>

#include "memory/cuda/api.hpp"

namespace {

using namespace vb::memory::cuda;

// to[i * to_step] = from[i * from_step], for doubles and steps in bytes.
constexpr char pack_kernel[] = R"(
.version 6.0
.target sm_60
.address_size 64
.visible .entry pack(.param .u64 to, .param .u64 to_step, .param .u64 from, .param .u64 from_step) {
  .reg .u32 %block, %thread, %narrow;
  .reg .u64 %i, %a, %b, %step, %value;
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %narrow, %block, 256, %thread;
  cvt.u64.u32 %i, %narrow;
  ld.param.u64 %a, [from];
  ld.param.u64 %step, [from_step];
  mad.lo.u64 %a, %i, %step, %a;
  ld.param.u64 %b, [to];
  ld.param.u64 %step, [to_step];
  mad.lo.u64 %b, %i, %step, %b;
  ld.global.u64 %value, [%a];
  st.global.u64 [%b], %value;
  ret;
})";

// One function of the driver's, found once.
template <class... Args>
class Driver {
 public:
  explicit Driver(const char* name) : name_(name) {
    void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    function_ = reinterpret_cast<Result (*)(Args...)>(library != nullptr ? dlsym(library, name) : nullptr);
  }
  void operator()(Args... args) const {
    const Result result = function_ != nullptr ? function_(args...) : -1;
    if (result == CUDA_SUCCESS) return;
    std::fprintf(stderr, "bench_gpu: %s has failed with %d; run it on a machine with an NVIDIA GPU\n", name_,
                 result);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }

 private:
  const char* name_;
  Result (*function_)(Args...);
};

template <class... Args>
void call(const char* name, Args... args) {
  Driver<Args...>{name}(args...);
}

int rank = 0;

void report(const std::string& row, int repeats, double share, const std::function<void()>& step) {
  std::array<double, 15> times{};
  for (int i = 0; i < 3; ++i) step();
  for (double& time : times) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int i = 0; i < repeats; ++i) step();
    time = (MPI_Wtime() - start) / repeats * share * 1e6;
  }
  std::ranges::sort(times);
  if (rank == 0) std::printf("%-52s %10.2f\n", row.c_str(), times[times.size() / 2]);
}

void rally(const std::string& row, int repeats, const std::function<void()>& send,
           const std::function<void()>& receive) {
  report(row, repeats, 0.5, [&] {
    if (rank == 0) send();
    receive();
    if (rank == 1) send();
  });
}

void send(const void* data, int count, MPI_Datatype type) {
  MPI_Send(data, count, type, 1 - rank, 0, MPI_COMM_WORLD);
}
void receive(void* data, int count, MPI_Datatype type) {
  MPI_Recv(data, count, type, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

struct Gpu {
  explicit Gpu(std::size_t size) {
    int count = 0;
    ContextHandle context = nullptr;
    call("cuInit", 0U);
    call("cuDeviceGetCount", &count);
    call("cuDevicePrimaryCtxRetain", &context, rank % count);
    call("cuCtxSetCurrent", context);
    call("cuStreamCreate", &stream, 1U);
    call("cuMemHostAlloc", &pinned, size, 0U);
    for (char** array : {&first, &second}) {
      call("cuMemAlloc_v2", array, size);
      call("cuMemsetD8_v2", *array, static_cast<unsigned char>(rank + 1), size);
    }
    call("cuCtxSynchronize");
  }
  void copy(void* to, const void* from, std::size_t size) const {
    start_copy(to, from, size, stream);
    synchronize(stream);
  }

  const Driver<void*, const void*, std::size_t, Stream> start_copy{"cuMemcpyAsync"};
  const Driver<Stream> synchronize{"cuStreamSynchronize"};
  Stream stream = nullptr;
  char *first = nullptr, *second = nullptr, *pinned = nullptr;
};

void contiguous(const Gpu& gpu, int size) {
  const std::string bytes = std::to_string(size) + " bytes, ";
  const int repeats = size > 1 << 20 ? 5 : 50;
  const auto plain = [&](const char* way, void* to, const void* from) {
    report(bytes + "one rank's copy " + way, repeats, 1,
           [&] { rank == 0 ? gpu.copy(to, from, size) : void(); });
  };
  plain("on the GPU", gpu.second, gpu.first);
  plain("to the host", gpu.pinned, gpu.first);
  plain("from the host", gpu.second, gpu.pinned);
  // Two processes that share a GPU take turns on it, which has a cost of its own.
  rally(
      bytes + "copies on the GPU by the ranks in turn", repeats, [] { send(nullptr, 0, MPI_BYTE); },
      [&] {
        receive(nullptr, 0, MPI_BYTE);
        gpu.copy(gpu.second, gpu.first, size);
      });
  const auto message = [&](const char* way, const void* from, void* to) {
    rally(
        bytes + "message " + way, repeats, [&] { send(from, size, MPI_BYTE); },
        [&] { receive(to, size, MPI_BYTE); });
  };
  message("from GPU to GPU", gpu.first, gpu.second);
  message("from GPU to host", gpu.first, gpu.pinned);
  message("from host to GPU", gpu.pinned, gpu.second);
  message("from host to host", gpu.pinned, gpu.pinned);
  report(bytes + "allreduce of floats on the GPU", repeats, 1,
         [&] { MPI_Allreduce(gpu.first, gpu.second, size / 4, MPI_FLOAT, MPI_MAX, MPI_COMM_WORLD); });
}

// The face of a cube of doubles in which no two lie side by side.
void face(const Gpu& gpu, int edge) {
  Module module = nullptr;
  Function kernel = nullptr;
  call("cuModuleLoadData", &module, +pack_kernel);
  call("cuModuleGetFunction", &kernel, module, "pack");
  const Driver<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**,
               void**>
      launch("cuLaunchKernel");
  const int count = edge * edge;
  const auto pack = [&](char* to, std::size_t to_step, char* from, std::size_t from_step) {
    std::array<void*, 4> arguments{&to, &to_step, &from, &from_step};
    launch(kernel, count / 256, 1, 1, 256, 1, 1, 0, gpu.stream, arguments.data(), nullptr);
    gpu.synchronize(gpu.stream);
  };
  const std::string row = "face of " + std::to_string(edge) + "^3 doubles, ";
  const std::size_t step = edge * sizeof(double);
  rally(
      row + "packed by hand", 50,
      [&] {
        pack(gpu.second, sizeof(double), gpu.first, step);
        send(gpu.second, count, MPI_DOUBLE);
      },
      [&] {
        receive(gpu.second, count, MPI_DOUBLE);
        pack(gpu.first, step, gpu.second, sizeof(double));
      });
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(count, 1, edge, MPI_DOUBLE, &type);
  MPI_Type_commit(&type);
  rally(
      row + "as a datatype", 50, [&] { send(gpu.first, 1, type); }, [&] { receive(gpu.first, 1, type); });
  MPI_Type_free(&type);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 2) {
    if (rank == 0) std::fprintf(stderr, "bench_gpu: it has %d ranks; run it on 2\n", ranks);
    MPI_Abort(MPI_COMM_WORLD, 2);
  }
  char byte = 0;
  const auto on_host = [&](const char* row) {
    rally(
        row, 20000, [&] { send(&byte, 1, MPI_BYTE); }, [&] { receive(&byte, 1, MPI_BYTE); });
  };
  on_host("1 byte on the host, before the driver is loaded");
  const Gpu gpu(128 << 20);
  on_host("1 byte on the host, with the driver");
  for (const int size : {8, 8 << 10, 16 << 10, 1 << 20, 64 << 20}) contiguous(gpu, size);
  for (const int edge : {32, 64, 256}) face(gpu, edge);
  MPI_Finalize();
}
