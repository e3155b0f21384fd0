// A file of each test's own, open on all ranks.
#pragma once

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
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

// An info object that is freed at the end of its scope.
class Hints {
 public:
  Hints(std::initializer_list<std::pair<const char*, const char*>> entries) {
    MPI_Info_create(&info_);
    for (const auto& [key, value] : entries) MPI_Info_set(info_, key, value);
  }
  Hints(const Hints&) = delete;
  Hints& operator=(const Hints&) = delete;
  ~Hints() { MPI_Info_free(&info_); }
  MPI_Info operator*() const { return info_; }

 private:
  MPI_Info info_ = MPI_INFO_NULL;
};

class FileTest : public testing::Test {
 protected:
  void SetUp() override {
    int id = getpid();
    MPI_Bcast(&id, 1, MPI_INT, 0, MPI_COMM_WORLD);
    name = server_name = testing::TempDir() + "verbena io " + std::to_string(id);
    if (const char* version = std::getenv("TEST_NFS")) {
      // Even and odd ranks use different clients of scripts/nfs-mounts: /mnt/a and /mnt/b, or a3 and b3.
      const std::string leaf = "/verbena io " + std::to_string(id);
      name = std::string(rank % 2 == 0 ? "/mnt/a" : "/mnt/b") + (version[0] == '3' ? "3" : "") + leaf;
      server_name = "/srv/export" + leaf;
    }
    OK(open(MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL));
  }
  void TearDown() override {
    if (HasFailure()) return;
    if (file != MPI_FILE_NULL) MPI_File_close(&file);
    if (rank == 0) MPI_File_delete(name.c_str(), MPI_INFO_NULL);
  }

  int open(int amode, MPI_Info info = MPI_INFO_NULL) {
    if (file != MPI_FILE_NULL) MPI_File_close(&file);
    return MPI_File_open(MPI_COMM_WORLD, name.c_str(), amode, info, &file);
  }
  int view(MPI_Offset disp, MPI_Datatype etype, MPI_Datatype filetype, const char* datarep = "native") {
    return MPI_File_set_view(file, disp, etype, filetype, datarep, MPI_INFO_NULL);
  }

  // The value of a hint that is in force.
  std::string used(const char* key) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_File_get_info(file, &info);
    std::string value(100, '\0');
    int length = 100, found = 0;
    MPI_Info_get_string(info, key, &length, value.data(), &found);
    MPI_Info_free(&info);
    return found != 0 ? value.c_str() : "absent";
  }
  static std::string warnings_of(const std::function<int()>& call) {
    testing::internal::CaptureStderr();
    const int code = call();
    std::string text = testing::internal::GetCapturedStderr();
    EXPECT_TRUE(has_class(code, MPI_SUCCESS));
    return text;
  }

  // The whole file, read without MPI once every rank has written.
  template <class T = int>
  std::vector<T> stored() {
    MPI_Barrier(MPI_COMM_WORLD);
    std::vector<T> items(std::filesystem::file_size(server_name) / sizeof(T));
    std::ifstream(server_name).read(reinterpret_cast<char*>(items.data()), items.size() * sizeof(T));
    MPI_Barrier(MPI_COMM_WORLD);
    return items;
  }

  const int rank = rank_in(), size = size_of();
  std::string name, server_name;  // The second reaches the file past any NFS client.
  MPI_File file = MPI_FILE_NULL;
  MPI_Status status{};
};
