// What the tests of multicast and of UCC share.
#pragma once

#include <vector>

#include "base/setting.hpp"
#include "support/mpi_test.hpp"

inline void set(std::string_view name, std::string_view value) {
  for (vb::Setting* setting : vb::Setting::all()) {
    if (setting->name == name && setting->parse(value)) return;
  }
  FAIL() << name << " = " << value;
}

// A duplicate of the world for a scope.
struct Duplicate {
  Duplicate() { MPI_Comm_dup(MPI_COMM_WORLD, &comm); }
  Duplicate(const Duplicate&) = delete;
  Duplicate& operator=(const Duplicate&) = delete;
  ~Duplicate() { MPI_Comm_free(&comm); }
  MPI_Comm comm = MPI_COMM_NULL;
};

// The tests' layouts give each node's lowest rank a number below that of the nodes.
inline int node_count() {
  static const int count = [] {
    MPI_Comm node = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    const int leads = rank_in(node) == 0 ? 1 : 0;
    MPI_Comm_free(&node);
    std::vector<int> all(size_of());
    MPI_Allgather(&leads, 1, MPI_INT, all.data(), 1, MPI_INT, MPI_COMM_WORLD);
    return static_cast<int>(std::count(all.begin(), all.end(), 1));
  }();
  return count;
}
inline bool is_leader() { return rank_in() < node_count(); }

// Broadcasts bytes that differ from call to call. With `gaps`, odd ranks keep them in every other byte.
inline void check_bcast(MPI_Comm comm, int size, int root, bool gaps = false) {
  static unsigned calls = 0;
  unsigned state = ++calls;
  const std::size_t stride = gaps && rank_in(comm) % 2 == 1 ? 2 : 1;
  const std::string blank(size * stride + 1, '-');
  std::string expected = blank;
  for (std::size_t i = 0; i + 1 < blank.size(); i += stride) {
    state = state * 1664525 + 1013904223;
    expected[i] = static_cast<char>(state >> 24);
  }
  std::string data = rank_in(comm) == root ? expected : blank;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_BYTE, 0, static_cast<MPI_Aint>(stride), &type);
  MPI_Type_commit(&type);
  EXPECT_TRUE(has_class(MPI_Bcast(data.data(), size, type, root, comm), MPI_SUCCESS));
  MPI_Type_free(&type);
  EXPECT_TRUE(data == expected) << size << " bytes from " << root << " on " << rank_in(comm);
}
