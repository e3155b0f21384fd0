// A file of each test's own, open on all ranks.
#pragma once

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <vector>

#include "support/mpi_test.hpp"

using Ints = std::vector<int>;

inline Ints counting(int count, int first) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

inline int count_in(const MPI_Status& status, MPI_Datatype type = MPI_INT) {
  int count = -1;
  MPI_Get_count(&status, type, &count);
  return count;
}

inline MPI_Datatype committed(MPI_Datatype type) {
  MPI_Type_commit(&type);
  return type;
}

class FileTest : public testing::Test {
 protected:
  void SetUp() override {
    int id = getpid();
    MPI_Bcast(&id, 1, MPI_INT, 0, MPI_COMM_WORLD);
    name = testing::TempDir() + "verbena io " + std::to_string(id);
    OK(open(MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL));
  }
  void TearDown() override {
    if (HasFailure()) return;
    if (file != MPI_FILE_NULL) MPI_File_close(&file);
    if (rank == 0) std::filesystem::remove(name);
  }

  int open(int amode, MPI_Info info = MPI_INFO_NULL) {
    if (file != MPI_FILE_NULL) MPI_File_close(&file);
    return MPI_File_open(MPI_COMM_WORLD, name.c_str(), amode, info, &file);
  }
  int view(MPI_Offset disp, MPI_Datatype etype, MPI_Datatype filetype, const char* datarep = "native") {
    return MPI_File_set_view(file, disp, etype, filetype, datarep, MPI_INFO_NULL);
  }

  // The whole file, read without MPI once every rank has written.
  template <class T = int>
  std::vector<T> stored() {
    MPI_Barrier(MPI_COMM_WORLD);
    std::vector<T> items(std::filesystem::file_size(name) / sizeof(T));
    std::ifstream(name).read(reinterpret_cast<char*>(items.data()), items.size() * sizeof(T));
    MPI_Barrier(MPI_COMM_WORLD);
    return items;
  }

  const int rank = rank_in(), size = size_of();
  std::string name;
  MPI_File file = MPI_FILE_NULL;
  MPI_Status status{};
};
