// The algorithms of one collective, and the rules that choose among them.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "coll/algorithm_setting.hpp"
#include "coll/cost/estimates.hpp"

namespace vb::coll {

// What a team must have for an algorithm to be possible. No team has `multicast`: its row only gives the
// setting that value, which an executor's rule reads.
enum class Needs : std::uint8_t { nothing, segment, nodes, any_brackets, multicast };

// When a row is taken without comparing costs, for p ranks and n bytes as the setting counts them.
struct Condition {
  bool (*holds)(std::size_t p, std::size_t n) = nullptr;
  const char* text = nullptr;
};

struct Rule {
  const char* name;
  Needs needs;
  cost::Estimator* estimate = nullptr;  // Null if only the condition or the setting can choose the row.
  Condition condition{};
};

// What a call's choice rests on, beside its team.
struct Load {
  std::size_t listed;       // The size that the setting's list and the conditions refer to.
  std::size_t whole;        // The bytes of the whole vector.
  std::size_t longest = 0;  // Of its parts, if they may differ.
  bool any_brackets = false;
};

// The setting can force any row that is possible. Otherwise the first that is possible and whose condition
// holds is taken, and failing that the one that costs least.
class Rules {
 public:
  Rules(std::string_view setting, std::string_view help, std::vector<Rule> rules);
  // Returns the index of the row, and sets the team's plan.
  std::size_t choose(Team& team, const Load& load) const;
  // The time of what `choose` would take for a team without a segment, if no setting forced anything.
  double time(const cost::Problem& problem) const;
  double time(const Team& team, const Load& load) const;
  // The algorithm that the setting names for all sizes. It is empty for "auto" and for a list.
  std::string_view forced() const { return setting_.index() != 0 ? rules_[setting_.index() - 1].name : ""; }

 private:
  struct Choice {
    std::size_t row;
    cost::Estimate estimate;
  };
  static constexpr std::size_t any_row = SIZE_MAX;

  std::size_t row_by_condition(const cost::Shape& shape, bool has_segment, std::size_t listed) const;
  Choice cheapest(const cost::Problem& problem, std::size_t only_row) const;
  Choice remembered(const Team& team, const Load& load, std::size_t only_row) const;
  [[gnu::cold]] void log_choice(const Team& team, const Load& load, const Choice& choice, bool by_cost) const;

  std::vector<Rule> rules_;
  AlgorithmSetting setting_;
};

template <class Function>
class Table : public Rules {
 public:
  struct Row {
    const char* name;
    Function* run;
    Needs needs;
    cost::Estimator* estimate = nullptr;
    Condition condition{};
  };
  Table(std::string_view setting, std::string_view help, std::initializer_list<Row> rows)
      : Rules(setting, help, rules_of(rows)) {
    for (const Row& row : rows) functions_.push_back(row.run);
  }
  Task run(Team& team, const Load& load, const auto&... arguments) const {
    Function* const chosen = functions_[choose(team, load)];
    return chosen(team, arguments...);
  }

 private:
  static std::vector<Rule> rules_of(std::span<const Row> rows) {
    std::vector<Rule> rules;
    for (const Row& row : rows) rules.push_back({row.name, row.needs, row.estimate, row.condition});
    return rules;
  }

  std::vector<Function*> functions_;
};

}  // namespace vb::coll
