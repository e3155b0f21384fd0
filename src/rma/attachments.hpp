// The memory of a dynamic window: each rank keeps a log of it, which origins read for themselves.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "rma/target.hpp"

namespace vb::rma {

// This rank's attached memory, and its copies of what other ranks have attached.
class Attachments {
 public:
  explicit Attachments(Targets& targets) : targets_(targets) {}
  void attach(const void* base, Count size);
  void detach(const void* base);

 private:
  friend class AttachGuard;
  using Region = std::shared_ptr<const netmod::MemoryRegion>;
  struct Attached {
    Extent extent;
    Region region;
  };

  template <class Change>
  void change_log(std::uint64_t count_step, Change change);
  Region register_memory(const void* base, std::size_t size) const;
  void reserve_log(std::size_t extents);
  void record(const Extent& change);

  Targets& targets_;
  std::atomic<bool> changing_{false};           // Set by the one thread that may use the five members below.
  std::map<std::uint64_t, Attached> attached_;  // By address.
  std::multiset<std::uint64_t> empty_;          // The bases of attachments with no bytes.
  std::vector<Extent> log_;                     // Origins read it in place.
  Region log_region_;
  std::uint64_t generation_ = 0;

  SpinLock copies_lock_;
  std::unordered_map<int, AttachedExtents> copies_;  // By the target's rank.
};

// Keeps a target's memory attached for as long as the operations issued in this scope need it.
class AttachGuard {
 public:
  AttachGuard(Attachments& attachments, Target& target);
  AttachGuard(const AttachGuard&) = delete;
  AttachGuard& operator=(const AttachGuard&) = delete;
  ~AttachGuard();

  // The attached memory around that address, if any.
  std::optional<Extent> find(std::uint64_t address);

 private:
  void read_log();

  Attachments& attachments_;
  Target& target_;
  std::uint32_t detaches_;  // The target's count of detaches, which cannot change while this guard exists.
  bool log_read_ = false;
};

}  // namespace vb::rma
