#include "topo/graph.hpp"

#include <algorithm>

#include "coll/construct.hpp"
#include "coll/creation_group.hpp"
#include "topo/placement.hpp"

namespace vb::topo {
namespace {

constexpr int no_weight = -1;

void check_nodes(std::span<const int> ranks, Count nodes) {
  for (const int rank : ranks) {
    if (rank < 0 || rank >= nodes)
      throw_mpi_error(MPI_ERR_RANK, "an edge names rank {}; use 0 to {}", rank, nodes - 1);
  }
}

// The weights, or none if the edges are unweighted.
std::vector<int> checked_weights(const comm::Comm& comm, Ends ends) {
  check_nodes(ends.ranks, comm.size());
  if (ends.ranks.empty() || ends.weights == MPI_UNWEIGHTED) return {};
  if (ends.weights == nullptr || ends.weights == MPI_WEIGHTS_EMPTY) {
    throw_mpi_error(MPI_ERR_ARG, "{} edges have no array of weights; pass one, or MPI_UNWEIGHTED",
                    ends.ranks.size());
  }
  std::vector<int> weights(ends.weights, ends.weights + ends.ranks.size());
  for (const int weight : weights) {
    if (weight < 0) throw_mpi_error(MPI_ERR_ARG, "a weight is {}; each must be 0 or more", weight);
  }
  return weights;
}

// A rank without edges may pass anything for the weights, so the argument decides only if there are none.
void decide_weighted(DistributedGraph& graph, bool if_no_edges) {
  const std::size_t edges = graph.neighbours.sources.size() + graph.neighbours.destinations.size();
  const std::size_t weights = graph.source_weights.size() + graph.destination_weights.size();
  if (weights != 0 && weights != edges) {
    throw_mpi_error(MPI_ERR_ARG, "only some edges have weights; pass MPI_UNWEIGHTED for all or for none");
  }
  graph.weighted = edges == 0 ? if_no_edges : weights != 0;
}

// Rank 0 collects the whole graph, and places it for all.
Placement place_from_all(comm::Comm& parent, std::vector<coll::Edge> edges) {
  const coll::CreationGroup collecting(parent), telling(parent);
  pt2pt::run_task(*collecting.channel, coll::deliver(collecting, edges));
  Placement placement;
  if (parent.rank == 0) placement = place_graph(edges, nodes_of_first(parent, parent.size()));
  placement.resize(parent.size(), -1);
  pt2pt::run_task(*telling.channel, coll::broadcast(telling, 0, coll::buffer_of(std::span(placement))));
  return placement[0] < 0 ? Placement() : placement;
}

}  // namespace

Graph::Graph(const comm::Comm& comm, std::span<const int> graph_index, const int* graph_edges)
    : Topology(topology_kind), index(graph_index.begin(), graph_index.end()) {
  if (std::ssize(index) > comm.size()) {
    throw_mpi_error(MPI_ERR_ARG, "the graph has {} nodes; use at most the communicator's {}", index.size(),
                    comm.size());
  }
  if (index.empty()) return;
  if (index.front() < 0 || !std::is_sorted(index.begin(), index.end())) {
    throw_mpi_error(MPI_ERR_ARG,
                    "the index is negative or falls; it must hold the running total of the nodes' degrees");
  }
  if (index.back() > 0 && graph_edges == nullptr)
    throw_mpi_error(MPI_ERR_ARG, "edges is a null pointer; pass the array");
  edges.assign(graph_edges, graph_edges + index.back());
  check_nodes(edges, std::ssize(index));
  if (comm.rank >= std::ssize(index)) return;
  const std::span<const int> own = neighbours_of(comm.rank);
  neighbours.sources.assign(own.begin(), own.end());
  neighbours.destinations = neighbours.sources;
}

std::span<const int> Graph::neighbours_of(int rank) const {
  if (rank < 0 || rank >= std::ssize(index))
    throw_mpi_error(MPI_ERR_RANK, "rank is {}; use 0 to {}", rank, index.size() - 1);
  return std::span(edges).first(index[rank]).subspan(rank == 0 ? 0 : index[rank - 1]);
}

Ref<comm::Comm> create_graph(comm::Comm& parent, std::span<const int> index, const int* edges) {
  const auto graph = std::make_shared<Graph>(parent, index, edges);
  return with_topology(first_ranks(parent, static_cast<int>(index.size())), graph);
}

Ref<comm::Comm> create_adjacent_graph(comm::Comm& parent, Ends sources, Ends destinations) {
  const auto graph = std::make_shared<DistributedGraph>();
  graph->source_weights = checked_weights(parent, sources);
  graph->destination_weights = checked_weights(parent, destinations);
  graph->neighbours.sources.assign(sources.ranks.begin(), sources.ranks.end());
  graph->neighbours.destinations.assign(destinations.ranks.begin(), destinations.ranks.end());
  decide_weighted(*graph, sources.weights != MPI_UNWEIGHTED && destinations.weights != MPI_UNWEIGHTED);
  return with_topology(coll::duplicate(parent), graph);
}

Ref<comm::Comm> create_distributed_graph(comm::Comm& parent, std::span<const int> sources,
                                         std::span<const int> degrees, Ends destinations, bool reorder) {
  check_nodes(sources, parent.size());
  const std::vector<int> weights = checked_weights(parent, destinations);
  std::vector<coll::Edge> stated;
  for (std::size_t node = 0, edge = 0; node < sources.size(); ++node) {
    for (const std::size_t end = edge + degrees[node]; edge < end; ++edge)
      stated.push_back({0, parent.rank, sources[node], destinations.ranks[edge],
                        weights.empty() ? no_weight : weights[edge]});
  }
  const Placement placement = reorder && may_reorder(parent) ? place_from_all(parent, stated) : Placement();
  // Each edge goes to the ranks that take its two ends.
  std::vector<coll::Edge> routed;
  for (const coll::Edge& edge : stated) {
    for (const int vertex : {edge.source, edge.destination}) {
      routed.emplace_back(edge).to = placement.empty() ? vertex : placement[vertex];
      if (edge.source == edge.destination) break;
    }
  }
  const coll::CreationGroup members(parent);
  pt2pt::run_task(*members.channel, coll::deliver(members, routed));
  // Both ends must list parallel edges in the same order, because the neighbour collectives pair them by
  // position.
  std::stable_sort(routed.begin(), routed.end(),
                   [](const coll::Edge& a, const coll::Edge& b) { return a.stated_by < b.stated_by; });

  Ref<comm::Comm> made =
      placement.empty() ? coll::duplicate(parent) : placed_ranks(parent, parent.size(), placement);
  const auto graph = std::make_shared<DistributedGraph>();
  for (const coll::Edge& edge : routed) {
    const int from = edge.source, to = edge.destination, weight = edge.weight;
    if (to == made->rank) graph->neighbours.sources.push_back(from);
    if (from == made->rank) graph->neighbours.destinations.push_back(to);
    if (weight == no_weight) continue;
    if (to == made->rank) graph->source_weights.push_back(weight);
    if (from == made->rank) graph->destination_weights.push_back(weight);
  }
  // The other ranks still need this one if its edges turn out to be wrong.
  made = with_topology(made, graph);
  decide_weighted(*graph, destinations.weights != MPI_UNWEIGHTED);
  return made;
}

}  // namespace vb::topo
