// Groups.
#include "api/checks.hpp"
#include "runtime/runtime.hpp"

namespace vb::api {
namespace {

using comm::Group;
using Ranks = std::span<const int>;

void group_size(const Group& group, int& size) { size = group.size(); }
void group_rank(const Group& group, int& rank) {
  rank = group.size() == 0 ? MPI_UNDEFINED : group.rank_of(runtime::self());
}
void group_compare(const Group& first, const Group& second, int& result) { result = compare(first, second); }

void group_translate_ranks(const Group& from, int /*n*/, Ranks ranks, const Group& to,
                           std::span<int> translated) {
  for (const int rank : ranks) {
    if (rank != MPI_PROC_NULL) check_rank(from, rank);
  }
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    translated[i] = ranks[i] == MPI_PROC_NULL ? MPI_PROC_NULL : to.rank_of(from[ranks[i]]);
  }
}

void group_union(const Group& first, const Group& second, MPI_Group& made) {
  made = grant(*unite(first, second));
}
void group_intersection(const Group& first, const Group& second, MPI_Group& made) {
  made = grant(*intersect(first, second));
}
void group_difference(const Group& first, const Group& second, MPI_Group& made) {
  made = grant(*subtract(first, second));
}
void group_incl(const Group& group, int /*n*/, Ranks ranks, MPI_Group& made) {
  made = grant(*include(group, ranks));
}
void group_excl(const Group& group, int /*n*/, Ranks ranks, MPI_Group& made) {
  made = grant(*exclude(group, ranks));
}
void group_range_incl(const Group& group, int n, const int (*ranges)[3], MPI_Group& made) {
  made = grant(*include(group, checked_array(ranges, n, "ranges")));
}
void group_range_excl(const Group& group, int n, const int (*ranges)[3], MPI_Group& made) {
  made = grant(*exclude(group, checked_array(ranges, n, "ranges")));
}

void group_free(MPI_Group& group) { revoke<Group>(group, "group"); }

}  // namespace
}  // namespace vb::api

#include "entries/groups.inc"
