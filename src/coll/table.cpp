#include "coll/table.hpp"

#include <array>
#include <bit>
#include <limits>
#include <string>

#include "base/lock.hpp"
#include "base/log.hpp"

namespace vb::coll {
namespace {

cost::Shape shape_of(const Team& team, const Load& load) {
  const Nodes* nodes = team.nodes;
  if (nodes == nullptr) return {team.size, team.per_adapter, 0, 0, 0, load.any_brackets};
  return {team.size, team.per_adapter, nodes->count(), nodes->most, nodes->least, load.any_brackets};
}

bool is_possible(Needs needs, const cost::Shape& shape, bool has_segment) {
  return needs == Needs::nothing || (needs == Needs::segment && has_segment) ||
         (needs == Needs::nodes && shape.nodes != 0) || (needs == Needs::any_brackets && shape.any_brackets);
}

const char* what_is_missing(Needs needs) {
  if (needs == Needs::segment) {
    return "the ranks have no shared-memory segment: it serves host memory on one node, after "
           "VERBENA_COLL_SHARED_AFTER of one form, and long data only within VERBENA_COLL_SHARED_SIZE";
  }
  if (needs == Needs::any_brackets)
    return "it reorders the operands: that needs integers, or VERBENA_COLL_ANY_ORDER and a commutative "
           "operation";
  return needs == Needs::nodes ? "the ranks do not span nodes of which some have several ranks"
                               : "multicast has not taken this call";
}

// Everything that an estimate rests on. Sizes count by their powers of two, and all short ones as the same.
// So few estimates are made, and ranks whose sizes differ a little mostly choose alike, and can report that.
struct EstimateKey {
  bool operator==(const EstimateKey&) const = default;

  const Rules* rules;
  std::size_t only_row, bytes, skew;
  cost::Shape shape;
  std::uint32_t version;
  bool spans_jobs, on_devices;
};

std::size_t size_class(const Team& team, const Load& load) {
  constexpr std::size_t longest_short = 512, typical_short = 64;
  if (load.listed == load.whole)
    return load.whole <= longest_short ? typical_short : std::bit_ceil(load.whole);
  // The blocks of a gather or an alltoall count by themselves, since p of them are seldom a power of two.
  const auto ranks = static_cast<std::size_t>(team.size);
  const std::size_t block = std::bit_ceil(std::max<std::size_t>((load.whole + ranks - 1) / ranks, 8));
  return block * ranks <= longest_short ? std::max(typical_short, 8 * ranks) : block * ranks;
}

std::vector<std::string> names_of(const std::vector<Rule>& rules) {
  std::vector<std::string> all{"auto"};
  for (const Rule& rule : rules) all.emplace_back(rule.name);
  return all;
}

}  // namespace

Rules::Rules(std::string_view setting, std::string_view help, std::vector<Rule> rules)
    : rules_(std::move(rules)), setting_(setting, names_of(rules_), help) {}

std::size_t Rules::choose(Team& team, const Load& load) const {
  const cost::Shape shape = shape_of(team, load);
  const std::size_t forced = setting_.index_for(load.listed);
  const std::size_t row = forced != 0 && is_possible(rules_[forced - 1].needs, shape, team.segment != nullptr)
                              ? forced - 1
                              : row_by_condition(shape, team.segment != nullptr, load.listed);
  const bool needs_plan = row == any_row || rules_[row].estimate != nullptr;
  const Choice choice = needs_plan ? remembered(team, load, row) : Choice{row, {}};
  team.plan = choice.estimate.plan;
  // Only a call's first step runs in the order of the calls, and so may take turns.
  if (rules_[choice.row].needs != Needs::nodes) team.call->stages = nullptr;
  if (logs(Topic::algorithm)) [[unlikely]]
    log_choice(team, load, choice, row == any_row);
  return choice.row;
}

double Rules::time(const cost::Problem& problem) const {
  if (problem.shape.ranks == 1) return 0;
  // A step of a flat algorithm is estimated as flat too.
  cost::Problem flat = problem;
  flat.shape.nodes = 0;
  return cheapest(flat, row_by_condition(flat.shape, false, static_cast<std::size_t>(flat.bytes)))
      .estimate.time;
}

double Rules::time(const Team& team, const Load& load) const {
  return remembered(team, load, any_row).estimate.time;
}

std::size_t Rules::row_by_condition(const cost::Shape& shape, bool has_segment, std::size_t listed) const {
  for (const Rule& rule : rules_) {
    if (rule.condition.holds != nullptr && is_possible(rule.needs, shape, has_segment) &&
        rule.condition.holds(static_cast<std::size_t>(shape.ranks), listed))
      return static_cast<std::size_t>(&rule - rules_.data());
  }
  return any_row;
}

// Of rows that do the same, the earlier is taken.
Rules::Choice Rules::cheapest(const cost::Problem& problem, std::size_t only_row) const {
  if (only_row != any_row) return {only_row, rules_[only_row].estimate(problem)};
  Choice best{any_row, {std::numeric_limits<double>::infinity()}};
  for (std::size_t row = 0; row < rules_.size(); ++row) {
    if (rules_[row].estimate == nullptr || !is_possible(rules_[row].needs, problem.shape, false)) continue;
    const cost::Estimate estimate = rules_[row].estimate(problem);
    if (estimate.time < 0.999 * best.estimate.time) best = {row, estimate};
  }
  return best;
}

// An estimate with many plans takes far longer than a short collective, so the latest are kept.
Rules::Choice Rules::remembered(const Team& team, const Load& load, std::size_t only_row) const {
  struct Entry {
    EstimateKey key;
    Choice choice;
  };
  constexpr std::size_t ways = 4;
  static constinit std::array<std::array<Entry, ways>, 64> kept{};
  static constinit SpinLock lock;

  const std::size_t mean = std::max<std::size_t>(load.whole / team.size, 64);
  const EstimateKey key{this,
                        only_row,
                        size_class(team, load),
                        std::bit_floor(std::max<std::size_t>(load.longest / mean, 1)),
                        shape_of(team, load),
                        cost::Model::version(),
                        team.call->spans_jobs,
                        team.call->placement == Placement::on_devices};
  const std::uint64_t hash = (address_of(this) + key.bytes + 31UL * team.size) * 0x9e3779b97f4a7c15;
  std::array<Entry, ways>& set = kept[hash >> 58];
  {
    const Guard guard(lock);
    for (const Entry& entry : set) {
      if (entry.key == key) return entry.choice;
    }
  }
  const cost::Model model = cost::Model::current(key.spans_jobs, key.on_devices);
  const Choice choice =
      cheapest({model, key.shape, static_cast<double>(key.bytes), static_cast<double>(key.skew)}, only_row);
  const Guard guard(lock);
  std::rotate(set.begin(), set.end() - 1, set.end());
  set.front() = {key, choice};
  return choice;
}

void Rules::log_choice(const Team& team, const Load& load, const Choice& choice, bool by_cost) const {
  const Rule& rule = rules_[choice.row];
  std::string reason =
      by_cost ? fmt::format("its estimate of {:.1f} us is the least", choice.estimate.time / 1000)
      : rule.condition.text != nullptr ? rule.condition.text
                                       : "";
  if (const std::size_t index = setting_.index_for(load.listed); index != 0) {
    const Rule& wanted = rules_[index - 1];
    reason = &wanted == &rule ? setting_.variable() + " forces it"
                              : reason + "; " + setting_.variable() + " asks for " + wanted.name + ", but " +
                                    what_is_missing(wanted.needs);
  }
  const Plan& plan = team.plan;
  if (plan.radix > 2) reason += fmt::format("; radix {}", plan.radix);
  if (plan.leaders > 1) reason += fmt::format("; {} leaders", plan.leaders);
  if (plan.all_lead) reason += "; every rank leads";
  if (plan.segments > 1) reason += fmt::format("; {} segments", plan.segments);
  VB_LOG(algorithm, "{}, {} ranks, {} bytes: {}, because {}",
         setting_.name.substr(setting_.name.find('_') + 1), team.size, load.listed, rule.name, reason);
}

}  // namespace vb::coll
