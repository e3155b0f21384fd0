// The union of every rank's set of numbers, by a reduction whose operands grow. A binding for C++ or Python
// would serialize its objects into the bytes instead.
//
//   mpicxx merge_sets.cpp -o merge_sets && mpiexec -n 4 ./merge_sets
#include <mpi-ext.h>
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

// Both operands are sorted, and so is the result. The library frees it.
static int unite(const void* left, MPI_Count left_size, const void* right, MPI_Count right_size,
                 void** result, MPI_Count* result_size, void* /*extra_state*/) {
  const auto *a = static_cast<const int*>(left), *b = static_cast<const int*>(right);
  auto* both = static_cast<int*>(std::malloc(left_size + right_size + 1));
  if (both == nullptr) return MPI_ERR_NO_MEM;
  const int* end = std::set_union(a, a + left_size / sizeof(int), b, b + right_size / sizeof(int), both);
  *result = both;
  *result_size = static_cast<MPI_Count>((end - both) * sizeof(int));
  return MPI_SUCCESS;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0, ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  // Each rank crosses out the multiples of its share of the numbers up to 100.
  constexpr int limit = 10'000;
  std::vector<int> composites;
  for (int number = 4; number < limit; ++number) {
    for (int factor = 2 + rank; factor <= 100 && factor < number; factor += ranks) {
      if (number % factor != 0) continue;
      composites.push_back(number);
      break;
    }
  }

  void* all = nullptr;
  MPI_Count size = 0;
  MPIX_Allreduce_merge(composites.data(), static_cast<MPI_Count>(composites.size() * sizeof(int)), &all,
                       &size, unite, nullptr, MPI_COMM_WORLD);
  const int primes = limit - 2 - static_cast<int>(size / sizeof(int));
  if (rank == 0) std::printf("%d primes below %d\n", primes, limit);
  std::free(all);
  MPI_Finalize();
  return primes == 1229 ? 0 : 1;
}
