// The memory of a dynamic window: each rank keeps a table of it, which origins read for themselves.
#pragma once

#include <map>

#include "rma/target.hpp"

namespace vb::rma {

class Attachments {
 public:
  explicit Attachments(Targets& targets) : targets_(targets) {}
  void attach(const void* base, Count size);
  void detach(const void* base);

 private:
  template <class Change>
  void change_table(std::uint64_t version_step, Change change);
  std::shared_ptr<const netmod::Region> pin(const void* base, std::size_t size) const;

  Targets& targets_;
  std::atomic<bool> changing_{false};  // Admits one of this process's threads to the rest.
  std::vector<Extent> table_;          // By address. Origins read it in place.
  std::shared_ptr<const netmod::Region> table_region_;
  std::multimap<const void*, std::shared_ptr<const netmod::Region>> regions_;  // Empty ones too.
};

// Keeps a target's memory attached for as long as the operations issued in this scope need it.
class Visit {
 public:
  explicit Visit(Target& target);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  // The attached memory around that address, if any.
  std::optional<Extent> find(std::uint64_t address);

 private:
  void read_table();

  Target& target_;
  std::uint32_t version_;
  std::shared_ptr<const std::vector<Extent>> extents_;
  bool fresh_ = false;
};

}  // namespace vb::rma
