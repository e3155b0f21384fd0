#include "memory/cuda/module.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/counter.hpp"
#include "base/error.hpp"
#include "base/setting.hpp"

namespace vb::memory::cuda {
namespace {

FlagSetting use_kernels{Category::gpu, "gpu_kernels", true,
                        "Whether kernels pack and reduce a GPU's data. Without them each run of bytes is "
                        "copied by itself, and the host reduces."};
Counter packed_bytes{Category::gpu, "gpu_packed_bytes", "Bytes of noncontiguous data that a kernel copied."};
Counter reduced_items{Category::gpu, "gpu_reduced_items", "Numbers that a kernel has reduced."};

constexpr char ptx[] =
#include "entries/kernels.ptx.inc"
    ;

void launch(Function function, Stream stream, std::uint64_t items, void* arguments) {
  constexpr std::uint64_t threads = 256, most_blocks = 1 << 16;
  const auto blocks = static_cast<unsigned>(std::clamp<std::uint64_t>(items / threads, 1, most_blocks));
  VB_CUDA(cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, stream, &arguments, nullptr);
}

std::uint64_t alignment_bits(const Place& place) {
  std::uint64_t bits = place.shape.base | place.shape.first | (place.table ? place.table->alignment_bits : 0);
  for (const Shape::Level& level : place.shape.levels) bits |= level.size | level.stride;
  return bits;
}

// Two levels over a list of a stride and two runs, in multiples of `unit`. An item has 9 units within 32.
Place checked_layout(std::uint64_t unit) {
  Place place;
  place.shape.levels[0] = {27 * unit, 128 * unit};
  place.shape.levels[1] = {9 * unit, 32 * unit};
  place.table = std::make_shared<const ShapeTable>(ShapeTable{
      {3, 0, 1, 0, 4 * unit, 7 * unit, 0, 20 * unit, 13 * unit, 12, 0, 0, 0, 2 * unit, 5 * unit, 0}, unit});
  return place;
}

}  // namespace

std::string KernelModule::load() {
  Module module = nullptr;
  Result result = api.cuModuleLoadData(&module, ptx);
  if (result == CUDA_SUCCESS) result = api.cuModuleGetFunction(&copy_, module, "verbena_copy");
  if (result == CUDA_SUCCESS) result = api.cuModuleGetFunction(&reduce_, module, "verbena_reduce");
  if (result != CUDA_SUCCESS) return describe("cuModuleLoadData", result);
  state_ = State::checking;
  try {
    return passes_check() ? "" : "a trial copy has not given the host's result";
  } catch (const DeviceError& error) {
    return error.what();
  }
}

// For each unit, it unpacks a pattern on the GPU and packs it again, and compares both with the host's.
bool KernelModule::passes_check() {
  constexpr std::size_t rows = 32, span = rows * 128 * 16;
  Address block = 0;
  VB_CUDA(cuMemAlloc_v2, &block, span + 1024);
  std::vector<std::byte> expected(span), found(span);
  kind_.copy(Place::run(memory_at(block)), Place::in_host(expected.data()), span);
  for (std::uint32_t unit = 1; unit <= 16; unit *= 2) {
    std::vector<std::byte> pattern(rows * 27 * unit), packed(pattern.size());
    for (std::size_t i = 0; i < pattern.size(); ++i) pattern[i] = static_cast<std::byte>(i % 251 + unit);
    Place place = checked_layout(unit);
    Shape on_host = place.shape;
    on_host.base = address_of(expected.data());
    on_host.table = address_of(place.table->words.data());
    copy_items<OwnMemory>({on_host, Place::run(pattern.data()).shape, pattern.size(), 1}, 0, 1);
    place.shape.base = block;
    // The table goes behind the data, since the scratch space may be full.
    store(place.table, Block(Block(), memory_at(block + span)));
    kind_.copy(place, Place::in_host(pattern.data()), pattern.size());
    kind_.copy(Place::in_host(packed.data()), place, packed.size());
    kind_.copy(Place::in_host(found.data()), Place::run(memory_at(block)), span);
    if (found != expected || packed != pattern) return false;
  }
  return true;
}

bool KernelModule::prepare(const Place& to, const Place& from) {
  if (state_ < State::ready) {
    const std::lock_guard lock(loading_);
    if (state_ == State::absent && !use_kernels.get()) state_ = State::unusable;
    if (state_ == State::absent) {
      if (!idle_.becomes_idle()) return false;
      const std::string trouble = load();
      state_ = trouble.empty() ? State::ready : State::unusable;
      if (!trouble.empty()) {
        warn(
            "the GPU's kernels are not used, so packing and reducing are far slower: {}; set {}=off to hide "
            "this",
            trouble, use_kernels.variable());
      }
    }
  }
  return state_ != State::unusable && upload(to.table) && upload(from.table);
}

bool KernelModule::upload(const std::shared_ptr<const ShapeTable>& table) {
  if (!table) return true;
  const std::size_t size = table->words.size() * sizeof(std::uint64_t);
  Block words;
  {
    const std::lock_guard lock(tables_mutex_);
    // A new table may have the address of one that is gone.
    if (const auto known = tables_.find(table.get());
        known != tables_.end() && !known->second.original.expired())
      return true;
    const auto sweep = [&] {
      std::erase_if(tables_, [](const auto& each) { return each.second.original.expired(); });
      next_sweep_ = 2 * tables_.size() + 4;
    };
    if (tables_.size() >= next_sweep_) sweep();
    words = kind_.device_block(size);
    if (!words) sweep();
    if (!words) words = kind_.device_block(size);
    if (!words) return false;
  }
  store(table, std::move(words));
  return true;
}

void KernelModule::store(const std::shared_ptr<const ShapeTable>& table, Block words) {
  kind_.copy(Place::run(words.get()), Place::in_host(table->words.data()),
             table->words.size() * sizeof(std::uint64_t));
  const std::lock_guard lock(tables_mutex_);
  // Another thread may have been faster, and its copy may be in use.
  if (DeviceTable& entry = tables_[table.get()]; entry.original.expired()) entry = {table, std::move(words)};
}

void KernelModule::copy(Stream stream, const Place& to, const Place& from, std::size_t size) {
  const auto on_device = [this](const Place& place) {
    Shape shape = place.shape;
    if (!place.table) return shape;
    const std::lock_guard lock(tables_mutex_);
    shape.table = address_of(tables_.at(place.table.get()).words.get());
    return shape;
  };
  const std::uint32_t unit = 1U << std::countr_zero(alignment_bits(to) | alignment_bits(from) | size | 16);
  CopyArguments job{on_device(to), on_device(from), size / unit, unit};
  launch(copy_, stream, job.count, &job);
  if (state_ == State::ready) packed_bytes.add(size);
}

void KernelModule::reduce(Stream stream, ReduceArguments job) {
  reduced_items.add(job.count);
  if (job.op == ReduceOp::sum && job.type >= Scalar::complex64) {
    job.type = job.type == Scalar::complex64 ? Scalar::float32 : Scalar::float64;
    job.count *= 2;
  }
  const volatile float infinity = std::numeric_limits<float>::infinity();
  job.is_nan_negative = std::signbit(infinity - infinity);  // NOLINT(misc-redundant-expression)
  launch(reduce_, stream, job.count, &job);
}

}  // namespace vb::memory::cuda
