// Programs mostly load a GPU's driver after MPI_Init, at their first CUDA call. The fast paths see that
// without a call of their own: `driver_sign` points to the dynamic linker's link from the last library in its
// list, which is null until another is loaded. From then on each buffer takes the slow path, which compares
// the linker's count of loads and looks for the drivers if that has changed.
#include "memory/drivers.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "base/counter.hpp"
#include "base/log.hpp"
#include "base/sanitizer.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"

namespace vb::memory {
namespace {

enum GpuUse : std::size_t { gpu_auto, gpu_on, gpu_off };
ChoiceSetting gpu_use{Category::gpu,
                      "gpu",
                      {"auto", "on", "off"},
                      "Whether buffers may lie in a GPU's memory. With auto they may if the machine has a "
                      "GPU, or if the program loads the driver before MPI starts."};
Counter pointer_queries{Category::gpu, "gpu_pointer_queries",
                        "Times that a driver was asked what memory an address lies in."};

constexpr std::array<const GpuMaker*, 1> makers{&cuda_maker};
constinit std::array<std::atomic<bool>, makers.size()> attached{};
constinit std::mutex attaching;
constinit std::atomic<bool> watching{false};
constinit const std::uintptr_t always_ask = 1;

bool is_set(const std::atomic<bool>& flag) { return flag.load(std::memory_order_acquire); }

struct Libraries {
  std::uint64_t loads;  // So far, with those that were unloaded since.
  const link_map* last;
};

Libraries loaded_libraries(bool finds_last) {
  Libraries found{0, finds_last ? _r_debug.r_map : nullptr};
  // The list cannot change during the callback.
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* result) {
        auto& [loads, last] = *static_cast<Libraries*>(result);
        loads = info->dlpi_adds;
        while (last != nullptr && last->l_next != nullptr) last = last->l_next;
        return 1;
      },
      &found);
  return found;
}

const link_map* const last_at_load = loaded_libraries(true).last;
bool has_program_loaded_more = false;

bool attach(std::size_t index, int flags) {
  if (attached[index].load(std::memory_order_acquire)) return true;
  void* const library = dlopen(makers[index]->library, RTLD_LAZY | flags);
  if (library == nullptr) {
    dlerror();  // The program must not find this failure.
    return false;
  }
  const std::lock_guard lock(attaching);
  if (attached[index]) return true;
  makers[index]->attach(library);
  attached[index] = true;
  driver_sign = &always_ask;
  VB_LOG(memory, "{} is loaded, so it is asked about every buffer", makers[index]->library);
  return true;
}

bool attach_loaded() {
  bool any = false;
  for (std::size_t index = 0; index < makers.size(); ++index) any |= attach(index, RTLD_NOLOAD);
  return any;
}

bool is_installed(const GpuMaker& maker) {
  return gpu_use.index() == gpu_on ||
         std::ranges::any_of(maker.signs, [](const char* path) { return access(path, F_OK) == 0; });
}

bool is_attached(const GpuMaker& maker) {
  return attached[std::ranges::find(makers, &maker) - makers.begin()].load(std::memory_order_acquire);
}

}  // namespace

void note_libraries_so_far() { has_program_loaded_more = loaded_libraries(true).last != last_at_load; }

void watch_for_drivers() {
  // The quick paths do not show their buffers to the sanitizer, and this sign turns them off.
  if (has_address_sanitizer()) driver_sign = &always_ask;
  if (gpu_use.index() == gpu_off) return;
  watching = attach_loaded() || std::ranges::any_of(makers, [](auto* maker) { return is_installed(*maker); });
  if (watching) driver_sign = &always_ask;
}

// The watched library is held, so that it is never unloaded. It must not be one that the program has loaded,
// which could then not be loaded again in a new version.
void pass_over_own_libraries() {
  if (!watching || has_program_loaded_more || has_address_sanitizer()) return;
  const link_map* const last = loaded_libraries(true).last;
  if (last == nullptr || dlopen(last->l_name, RTLD_LAZY | RTLD_NOLOAD) == nullptr || attach_loaded()) return;
  const std::lock_guard lock(attaching);
  if (std::ranges::none_of(attached, is_set))
    driver_sign = reinterpret_cast<const std::uintptr_t*>(&last->l_next);
}

bool may_have_gpus() { return watching; }

bool notice_drivers() {
  if (has_only_host_memory()) return false;
  if (!watching || std::ranges::all_of(attached, is_set)) return std::ranges::any_of(attached, is_set);
  static constinit std::atomic<std::uint64_t> loads_seen{0};
  if (const std::uint64_t loads = loaded_libraries(false).loads; loads != loads_seen) {
    attach_loaded();
    loads_seen = loads;
  }
  return std::ranges::any_of(attached, is_set);
}

Owner owner_of(const void* address) {
  for (std::size_t index = 0; index < makers.size(); ++index) {
    if (!attached[index].load(std::memory_order_acquire)) continue;
    pointer_queries.add();
    if (const Owner owner = makers[index]->owner_of(address); owner.kind != nullptr) return owner;
  }
  return {};
}

bool supports(const GpuMaker& maker) {
  Setting::preview_all();
  return gpu_use.index() != gpu_off && attach(std::ranges::find(makers, &maker) - makers.begin(), 0) &&
         maker.is_usable();
}

std::vector<std::string> default_gpu_kinds() {
  std::vector<std::string> kinds;
  for (const GpuMaker* maker : makers) {
    if (is_attached(*maker) ? maker->is_usable() : watching && is_installed(*maker))
      kinds.emplace_back(maker->name);
  }
  return kinds;
}

bool supports_gpu_kind(std::string_view kind) {
  const std::vector<std::string> parts = split(lower(kind), ':');
  return std::ranges::any_of(makers, [&](const GpuMaker* maker) {
    const auto is_known = [&](const std::string& word) {
      return std::ranges::count(maker->restrictors, word);
    };
    return !parts.empty() && parts[0] == maker->name &&
           std::all_of(parts.begin() + 1, parts.end(), is_known) && supports(*maker);
  });
}

std::string expected_gpu() {
  for (const GpuMaker* maker : makers) {
    if (std::string found = watching ? maker->expected_gpu(is_attached(*maker)) : ""; !found.empty())
      return found;
  }
  return {};
}

}  // namespace vb::memory
