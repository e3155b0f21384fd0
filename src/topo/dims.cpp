// MPI_Dims_create, as a branch-and-bound search through the divisors.
#include <algorithm>
#include <cmath>

#include "topo/cartesian.hpp"

namespace vb::topo {
namespace {

class Search {
 public:
  Search(int product, std::size_t places) : trial_(places, 1) {
    for (int low = 1; low <= product / low; ++low) {
      if (product % low != 0) continue;
      divisors_.push_back(low);
      if (low != product / low) divisors_.push_back(product / low);
    }
    std::sort(divisors_.begin(), divisors_.end());
    extend(0, product);
  }
  std::vector<int> best;

 private:
  static int spread(const std::vector<int>& factors) { return factors.front() - factors.back(); }

  // Of equal spreads, the one whose small factors are larger has the better ratios.
  bool improves() const {
    if (best.empty()) return true;
    if (spread(trial_) != spread(best)) return spread(trial_) < spread(best);
    return std::lexicographical_compare(best.rbegin(), best.rend(), trial_.rbegin(), trial_.rend());
  }

  void extend(std::size_t place, int rest) {  // NOLINT(misc-no-recursion): 31 deep at most.
    if (rest == 1) {
      if (improves()) best = trial_;
      return;
    }
    if (place == trial_.size()) return;
    // The largest of the remaining factors is at least this, and the smallest at most this.
    const double mean = std::pow(rest, 1.0 / static_cast<double>(trial_.size() - place));
    for (const int factor : divisors_) {
      if (factor > rest || (place > 0 && factor > trial_[place - 1])) break;
      if (factor == 1 || factor < mean - 1 || rest % factor != 0) continue;
      trial_[place] = factor;
      if (!best.empty() && trial_.front() - mean > spread(best) + 0.5) break;
      extend(place + 1, rest / factor);
    }
    trial_[place] = 1;
  }

  std::vector<int> divisors_, trial_;
};

}  // namespace

void balance_dims(int nodes, std::span<int> dims) {
  if (nodes < 1) throw_mpi_error(MPI_ERR_ARG, "nnodes is {}; it must be 1 or more", nodes);
  int rest = nodes;
  for (const int fixed : dims) {
    if (fixed < 0)
      throw_mpi_error(MPI_ERR_DIMS, "a dimension is {}; give its length, or 0 to have it chosen", fixed);
    if (fixed == 0) continue;
    if (rest % fixed != 0)
      throw_mpi_error(MPI_ERR_DIMS,
                      "the given dimensions do not divide {} nodes; change them, or leave them 0", nodes);
    rest /= fixed;
  }
  const auto open = static_cast<std::size_t>(std::count(dims.begin(), dims.end(), 0));
  if (open == 0 && rest != 1)
    throw_mpi_error(MPI_ERR_DIMS, "the dimensions hold fewer than {} nodes; leave one of them 0", nodes);
  // An int has fewer prime factors than it has bits.
  const std::vector<int> factors = Search(rest, std::min<std::size_t>(open, 32)).best;
  std::size_t next = 0;
  for (int& length : dims) {
    if (length == 0) length = next < factors.size() ? factors[next++] : 1;
  }
}

}  // namespace vb::topo
