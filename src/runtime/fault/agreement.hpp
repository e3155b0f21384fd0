// One member's part in an agreement that survives any number of deaths, after Herault and others' early
// returning agreement.
//
// Contributions go up a binary tree, and the decision comes down. A member's parent is its nearest live
// ancestor, or else the lowest live member, which is the root. After a death a member contributes again to
// its new parent, and asks each child that it has adopted, since that one may have the old root's decision.
// Without deaths a member sends three messages at most.
//
// A member must get no message from one whose death it has been told.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <vector>

namespace vb::runtime {

struct Ballot {
  // This is commutative, associative and idempotent, so a contribution may count twice.
  void combine(const Ballot& other);
  bool operator==(const Ballot&) const = default;

  struct Values {
    bool operator==(const Values&) const = default;
    std::array<std::int32_t, 2> flags{-1, -1};  // One for each group, combined by bitwise and.
    // For a new communicator: the greatest context id with its sequence number, and the fewest channels.
    std::uint64_t context = 0;
    std::uint32_t sequence = 0, channels = UINT32_MAX;
  } values;
  // In rising order: the members that some know to have failed, and those that all have acknowledged.
  std::vector<int> failed, acknowledged;
};

class Agreement {
 public:
  enum class Kind : std::uint8_t { contribution, question, decision };
  using Send = std::function<void(int to, Kind kind, const Ballot& ballot)>;

  Agreement(int size, int me, Ballot own) : size_(size), me_(me), ballot_(std::move(own)) {}
  // `advance` must follow these two.
  void receive(int from, Kind kind, const Ballot& ballot);
  void note_death(int member);
  void advance(const Send& send);
  // Null until this member has decided. It must go on answering, until all have begun the next agreement.
  const Ballot* decision() const { return has_decided_ ? &ballot_ : nullptr; }
  bool operator==(const Agreement&) const = default;

 private:
  int lowest_live() const;
  int parent() const;
  void add_live_below(int member, std::vector<int>& found) const;

  int size_, me_;
  Ballot ballot_;
  std::set<int> dead_, contributed_, asked_, waiting_;
  int contributed_to_ = -1;
  bool has_decided_ = false;
};

}  // namespace vb::runtime
