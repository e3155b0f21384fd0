#include "tools/mpiexec/mapping.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "base/error.hpp"
#include "base/text.hpp"
#include "tools/mpiexec/placement.hpp"

namespace vb::mpiexec {
namespace {

// The largest count up to `most` in a list of numbers and FIRST:LAST[:STEP] ranges; 0 if there is none.
int largest_allowed(const std::string& list, std::int64_t most) {
  std::int64_t best = 0;
  for (const std::string& range : split(list)) {
    std::vector<std::int64_t> numbers;
    for (const std::string& part : split(range, ':'))
      numbers.push_back(parse_integer(part).value_or(INT64_MAX));
    const bool huge =
        std::ranges::any_of(numbers, [](std::int64_t n) { return n > INT32_MAX || n < INT32_MIN; });
    if (numbers.empty() || numbers.size() > 3 || huge || (numbers.size() == 3 && numbers[2] == 0))
      throw_setup_error("-soft needs counts or ranges such as 1,2:16:2, not \"{}\"", range);
    const std::int64_t first = numbers[0], last = numbers[numbers.size() > 1 ? 1 : 0];
    const std::int64_t step = numbers.size() == 3 ? std::abs(numbers[2]) : 1;
    std::int64_t count = std::min(most, std::max(first, last));
    count -= ((count - first) % step + step) % step;
    if (count >= std::min(first, last)) best = std::max(best, count);
  }
  return static_cast<int>(best);
}

// The nodes of one or more consecutive programs.
struct Pool {
  std::vector<Block> entries;  // Each with the number of ranks that it gets if there is no -n.
  bool has_slots = false;      // The user chose those numbers, so the entries are filled in turn.
};

class Mapper {
 public:
  Mapper(Options& options, const Allocation& allocation)
      : options_(options), allocation_(allocation), used_(allocation.nodes.size()) {}

  std::vector<Block> map() {
    if (options_.mapping && options_.mapping->per_unit != 0)
      options_.per_node = ranks_for_units(*options_.mapping);
    const std::span programs(options_.programs);
    const bool by_component = programs_match_components();
    for (std::size_t first = 0, end = 0; first < programs.size(); first = end) {
      const std::vector<Host>& hosts = programs[programs[first].hosts.empty() ? 0 : first].hosts;
      // The first program's hosts serve every program that names none.
      const auto shares_first = [&](std::size_t i) { return i == 0 || programs[i].hosts.empty(); };
      for (end = first + 1;
           !by_component && end < programs.size() && shares_first(first) && shares_first(end);)
        ++end;
      const Pool pool = hosts.empty() ? all_nodes(by_component ? static_cast<int>(first) : -1) : named(hosts);
      const bool alone =
          end == first + 1 && (programs.size() == 1 || by_component || !programs[first].hosts.empty());
      place(count_ranks(programs.subspan(first, end - first), pool, alone), pool);
    }
    check_max_slots();
    return std::move(blocks_);
  }

 private:
  // The nodes are taken to be like this one. A task that finds fewer units on its own says so.
  int ranks_for_units(const Mapping& mapping) const {
    if (mapping.unit == Unit::node) return mapping.per_unit;
    if (!allocation_.find("localhost")) {
      throw_setup_error(
          "--map-by {} counts the {}s of this machine, which is not in the job; run mpiexec "
          "in a batch script, or give -ppn and --map-by {}",
          mapping.text, name_of(mapping.unit), name_of(mapping.unit));
    }
    const std::int64_t ranks = std::int64_t{mapping.per_unit} * Placement(1, options_).count(mapping.unit);
    return static_cast<int>(std::min<std::int64_t>(ranks, max_ranks + 1));
  }

  // Then the ranks take the nodes in turn. With any other --map-by, they fill one node after another.
  bool maps_by_node() const {
    return options_.mapping && options_.mapping->unit == Unit::node && options_.mapping->per_unit == 0;
  }

  // As with srun, each program takes one component of a heterogeneous allocation, if they pair off and fit.
  bool programs_match_components() const {
    if (std::ssize(options_.programs) != allocation_.components || options_.names_places()) return false;
    std::vector<int> slots(allocation_.components);
    for (const Node& node : allocation_.nodes) slots[node.component] += node.slots;
    return std::ranges::equal(options_.programs, slots, std::less_equal{}, &Program::ranks);
  }

  Pool all_nodes(int component) const {
    Pool pool;
    for (int index = 0; const Node& node : allocation_.nodes) {
      if (component < 0 || node.component == component) pool.entries.push_back({index, node.tasks});
      ++index;
    }
    return with_per_node(pool);
  }

  int find(const Host& host) const {
    const auto node = allocation_.find(host.name);
    if (!node) throw_setup_error("cannot use the host {}: {}", host.name, allocation_.description);
    return *node;
  }

  Pool named(const std::vector<Host>& hosts) const {
    Pool pool;
    std::map<int, std::size_t> first_entries;
    for (const Host& host : hosts) {
      const auto [first, is_new] = first_entries.try_emplace(find(host), pool.entries.size());
      if (is_new || !maps_by_node()) pool.entries.push_back({first->first, 0});
      pool.entries[maps_by_node() ? first->second : pool.entries.size() - 1].ranks += std::max(host.slots, 1);
      if (!is_new || host.slots != 0) pool.has_slots = true;
    }
    for (Block& entry : pool.entries) {
      if (!pool.has_slots) entry.ranks = allocation_.nodes[entry.node].tasks;
    }
    return with_per_node(pool);
  }

  // -ppn overrides all other slots, and counts the ranks of earlier programs too.
  Pool with_per_node(Pool pool) const {
    if (options_.mapping && !std::exchange(pool.has_slots, true)) {
      for (Block& entry : pool.entries) {
        const int fitting = allocation_.nodes[entry.node].cpus / std::max(options_.mapping->processors, 1);
        if (fitting > 0) entry.ranks = std::min(entry.ranks, fitting);
      }
    }
    if (options_.per_node == 0) return pool;
    Pool even{.has_slots = true};
    for (std::set<int> seen; const Block& entry : pool.entries) {
      if (seen.insert(entry.node).second)
        even.entries.push_back({entry.node, options_.per_node - used_[entry.node]});
    }
    return even;
  }

  int count_ranks(std::span<Program> programs, const Pool& pool, bool alone) {
    std::int64_t all = 0, room = 0;
    for (const Block& entry : pool.entries) {
      all += entry.ranks;
      room += pool.has_slots ? entry.ranks : allocation_.nodes[entry.node].slots;
    }
    if (all > max_ranks) all = max_ranks + 1;
    for (Program& program : programs) {
      if (!program.soft.empty()) continue;
      if (program.ranks == 0) program.ranks = std::max(alone ? static_cast<int>(all) : options_.per_node, 1);
      room -= program.ranks;
    }
    const int before = options_.size;
    for (Program& program : programs) {
      if (!program.soft.empty()) {
        const int most = program.ranks != 0 ? program.ranks : max_ranks;
        program.ranks =
            options_.oversubscribe ? 0 : largest_allowed(program.soft, std::min<std::int64_t>(most, room));
        if (program.ranks == 0) program.ranks = largest_allowed(program.soft, most);
        if (program.ranks == 0)
          throw_setup_error("-soft {} allows no count from 1 to {}", program.soft, most);
        room -= program.ranks;
      }
      options_.size += program.ranks;
      if (options_.size > max_ranks) throw_setup_error("a job has at most {} ranks", max_ranks);
    }
    return options_.size - before;
  }

  void place(int ranks, const Pool& pool) {
    if (!pool.has_slots) return spread(ranks, pool);
    while (true) {
      const int most = std::ranges::max(pool.entries, {}, &Block::ranks).ranks;
      const int step = maps_by_node() ? 1 : most;
      for (int dealt = 0; dealt < most; dealt += step) {
        for (const Block& entry : pool.entries) {
          const int share = std::clamp(entry.ranks - dealt, 0, std::min(step, ranks));
          add(entry.node, share);
          if ((ranks -= share) == 0) return;
        }
      }
      if (options_.per_node != 0) {
        throw_setup_error("{} ranks do not fit at {} to a node: {}", options_.size, options_.per_node,
                          allocation_.description);
      }
    }
  }

  // As evenly as the nodes' slots allow; what is left, as evenly as their CPUs allow; and the rest evenly.
  void spread(int ranks, const Pool& pool) {
    std::vector<int> shares(pool.entries.size());
    for (const auto limit : std::initializer_list<int Node::*>{&Node::slots, &Node::cpus, nullptr}) {
      for (int before = 0; ranks > 0 && std::exchange(before, ranks) != ranks;) {
        for (std::size_t i = 0; i < shares.size() && ranks > 0; ++i) {
          const int node = pool.entries[i].node;
          if (limit != nullptr && used_[node] + shares[i] >= allocation_.nodes[node].*limit) continue;
          ++shares[i];
          --ranks;
        }
      }
    }
    for (std::size_t i = 0; i < shares.size(); ++i) add(pool.entries[i].node, shares[i]);
  }

  void add(int node, int ranks) {
    if (ranks == 0) return;
    used_[node] += ranks;
    if (blocks_.empty() || blocks_.back().node != node) blocks_.push_back({node, 0});
    blocks_.back().ranks += ranks;
  }

  void check_max_slots() const {
    for (const Program& program : options_.programs) {
      for (const Host& host : program.hosts) {
        if (const int ranks = used_[find(host)]; host.max_slots != 0 && ranks > host.max_slots)
          throw_setup_error("{} would get {} ranks, but has max_slots={}; start fewer", host.name, ranks,
                            host.max_slots);
      }
    }
  }

  Options& options_;
  const Allocation& allocation_;
  std::vector<int> used_;  // Ranks on each node so far.
  std::vector<Block> blocks_;
};

}  // namespace

std::vector<Block> map_ranks(Options& options, const Allocation& allocation) {
  return Mapper(options, allocation).map();
}

}  // namespace vb::mpiexec
