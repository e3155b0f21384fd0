#include "topo/placement.hpp"

#include <algorithm>
#include <numeric>
#include <queue>
#include <tuple>

#include "base/log.hpp"
#include "base/setting.hpp"
#include "coll/construct.hpp"
#include "runtime/runtime.hpp"

namespace vb::topo {
namespace {

FlagSetting honour_reorder{
    Category::coll, "coll_reorder", true,
    "Whether MPI_Cart_create and MPI_Dist_graph_create renumber ranks if reorder is true.", Change::together};

// `vertices` lists them node by node. `for_edges(visit)` calls `visit(from, to, weight)` for every edge.
Placement placement_of(std::vector<int> vertices, const coll::Nodes& nodes, auto for_edges) {
  const std::vector<int> members = nodes.members();
  Placement placement(vertices.size());
  std::vector<int> old_node(vertices.size()), new_node(vertices.size());
  for (int node = 0; node < nodes.count(); ++node) {
    std::sort(vertices.begin() + nodes.first[node], vertices.begin() + nodes.first[node + 1]);
    for (int i = nodes.first[node]; i < nodes.first[node + 1]; ++i) {
      placement[vertices[i]] = members[i];
      old_node[members[i]] = new_node[vertices[i]] = node;
    }
  }
  Count before = 0, after = 0;
  for_edges([&](int from, int to, Count weight) {
    before += old_node[from] != old_node[to] ? weight : 0;
    after += new_node[from] != new_node[to] ? weight : 0;
  });
  VB_LOG(algorithm, "reorder, {} ranks: the edges between nodes weigh {} in rank order, and {} if reordered",
         vertices.size(), before, after);
  return after < before ? placement : Placement();
}

int largest_prime_factor(int number) {
  for (int factor = 2; factor <= number / factor;) number % factor == 0 ? number /= factor : ++factor;
  return number;
}

// Cuts the cells of the nodes `low` to `high` - 1 across their longest side, and then each piece. The shares
// follow the prime factors of the number of nodes, so a grid that divides into equal boxes mostly gets those.
void bisect(const Grid& grid, const coll::Nodes& nodes, std::vector<int>& cells, int low, int high) {
  if (high - low == 1) return;
  const auto begin = cells.begin() + nodes.first[low], end = cells.begin() + nodes.first[high];
  const auto along = [&](std::size_t side) {
    return [&grid, side](int a, int b) {
      const int stride = grid.strides[side], length = grid.dims[side];
      return std::pair(a / stride % length, a) < std::pair(b / stride % length, b);
    };
  };
  const int shares = largest_prime_factor(high - low), middle = low + (high - low) / shares * (shares / 2);
  std::size_t best_side = 0;
  int best_score = 0;
  for (std::size_t side = 0; side < grid.dims.size(); ++side) {
    const auto [first, last] = std::minmax_element(begin, end, along(side));
    const int stride = grid.strides[side], whole = grid.dims[side];
    const int length = *last / stride % whole - *first / stride % whole + 1;
    // A cut through a layer leaves a step, so a side that divides evenly may be up to half as long.
    const int score = length % shares == 0 ? 2 * length : length;
    if (score > best_score) std::tie(best_side, best_score) = std::pair(side, score);
  }
  std::nth_element(begin, cells.begin() + nodes.first[middle], end, along(best_side));
  bisect(grid, nodes, cells, low, middle);
  bisect(grid, nodes, cells, middle, high);
}

Count weight_of(const coll::Edge& edge) { return edge.weight < 0 ? 1 : edge.weight; }

// Each vertex's edges in both directions.
class Adjacency {
 public:
  struct End {
    int vertex, weight;
  };
  Adjacency(std::span<const coll::Edge> edges, int vertices)
      : starts_(vertices + 2), ends_(2 * edges.size()) {
    for (const coll::Edge& edge : edges) {
      ++starts_[edge.source + 2];
      ++starts_[edge.destination + 2];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (const coll::Edge& edge : edges) {
      const auto weight = static_cast<int>(weight_of(edge));
      ends_[starts_[edge.source + 1]++] = {edge.destination, weight};
      ends_[starts_[edge.destination + 1]++] = {edge.source, weight};
    }
  }
  std::span<const End> of(int vertex) const {
    return std::span(ends_).subspan(starts_[vertex], starts_[vertex + 1] - starts_[vertex]);
  }

 private:
  std::vector<std::size_t> starts_;
  std::vector<End> ends_;
};

// Greedy graph growing. A node takes the vertex that is most heavily tied to those it has, and of equal ones
// that which it met first. On a mesh that completes each face of a box before it starts the next. A node's
// first vertex is the one most heavily tied to earlier nodes, which fills corners before they are cut off.
std::vector<int> grow_nodes(const Adjacency& graph, const coll::Nodes& nodes) {
  const int count = nodes.first.back();
  struct Candidate {
    bool operator<(const Candidate& other) const {
      return std::tie(tie, other.met) < std::tie(other.tie, met);
    }
    Count tie, met;
    int vertex;
  };
  std::vector<int> order;
  std::vector<bool> is_taken(count);
  // A vertex's entries with a lighter tie stay in a queue, behind its latest.
  const auto best_of = [&](std::priority_queue<Candidate>& queue) {
    while (!queue.empty() && is_taken[queue.top().vertex]) queue.pop();
    return queue.empty() ? -1 : queue.top().vertex;
  };
  std::priority_queue<Candidate> seeds;
  std::vector<Candidate> to_node(count), to_all(count);
  for (int vertex = 0; vertex < count; ++vertex) seeds.push(to_all[vertex] = {0, vertex, vertex});
  Count clock = 0;
  for (int node = 0; node < nodes.count(); ++node) {
    std::priority_queue<Candidate> frontier;
    const Count node_began = ++clock;
    while (std::ssize(order) < nodes.first[node + 1]) {
      const int near = best_of(frontier), vertex = near >= 0 ? near : best_of(seeds);
      is_taken[vertex] = true;
      order.push_back(vertex);
      for (const auto [other, weight] : graph.of(vertex)) {
        if (is_taken[other]) continue;
        if (to_node[other].met < node_began) to_node[other] = {0, ++clock, other};
        to_node[other].tie += weight;
        to_all[other].tie += weight;
        frontier.push(to_node[other]);
        seeds.push(to_all[other]);
      }
    }
  }
  return order;
}

}  // namespace

bool may_reorder(const comm::Comm& parent) {
  if (parent.group->has_remote_job_peers() || !honour_reorder.get()) return false;
  const auto nodes = coll::Nodes::of(parent.group);
  return nodes && nodes->most > 1;
}

coll::Nodes nodes_of_first(const comm::Comm& parent, int count) {
  return {count, [&parent](int rank) { return runtime::node_of((*parent.group)[rank]); }, 0};
}

Placement place_grid(const Grid& grid, const coll::Nodes& nodes) {
  std::vector<int> cells(nodes.first.back());
  std::iota(cells.begin(), cells.end(), 0);
  bisect(grid, nodes, cells, 0, nodes.count());
  return placement_of(std::move(cells), nodes, [&](auto visit) {
    for (int cell = 0; cell < nodes.first.back(); ++cell) {
      for (std::size_t side = 0; side < grid.dims.size(); ++side) {
        if (const int next = grid.shifted(cell, side, 1); next != MPI_PROC_NULL) visit(cell, next, 1);
      }
    }
  });
}

Placement place_graph(std::span<const coll::Edge> edges, const coll::Nodes& nodes) {
  return placement_of(grow_nodes(Adjacency(edges, nodes.first.back()), nodes), nodes, [&](auto visit) {
    for (const coll::Edge& edge : edges) visit(edge.source, edge.destination, weight_of(edge));
  });
}

Ref<comm::Comm> placed_ranks(comm::Comm& parent, int count, const Placement& placement) {
  return placement.empty() ? first_ranks(parent, count)
                           : coll::create(parent, *include(*parent.group, placement));
}

}  // namespace vb::topo
