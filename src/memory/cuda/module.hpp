// The kernels in one context: loading them, checking them and launching them.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "memory/cuda/driver.hpp"
#include "memory/cuda/idle.hpp"
#include "memory/cuda/kernels.hpp"

namespace vb::memory::cuda {

// Any thread may call it, with the context current.
class KernelModule {
 public:
  KernelModule(const MemoryKind& kind, IdleCheck& idle) : kind_(kind), idle_(idle) {}

  // Returns whether the kernels can be used, with the tables of these places. The first call that finds
  // the context idle loads them.
  bool prepare(const Place& to, const Place& from);
  // These two need `prepare`.
  void copy(Stream stream, const Place& to, const Place& from, std::size_t size);
  void reduce(Stream stream, ReduceArguments job);

 private:
  enum class State : std::uint8_t { absent, checking, ready, unusable };
  struct DeviceTable {
    std::weak_ptr<const ShapeTable> original;
    Block words;
  };

  // Returns what keeps the kernels from being used, or nothing.
  std::string load();
  bool passes_check();
  bool upload(const std::shared_ptr<const ShapeTable>& table);
  void store(const std::shared_ptr<const ShapeTable>& table, Block words);

  const MemoryKind& kind_;
  IdleCheck& idle_;
  Function copy_ = nullptr, reduce_ = nullptr;
  std::atomic<State> state_{State::absent};
  std::recursive_mutex loading_;  // The check uses the kernels.
  std::mutex tables_mutex_;
  std::map<const ShapeTable*, DeviceTable> tables_;
  std::size_t next_sweep_ = 0;
};

}  // namespace vb::memory::cuda
