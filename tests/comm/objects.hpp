// Handles that free themselves, and questions about them, for the tests of communicators.
#pragma once

#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "support/mpi_test.hpp"

using Ints = std::vector<int>;

template <class H, int (*release)(H*)>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Owned() {
    if (reinterpret_cast<std::uintptr_t>(handle_) >= first_dynamic_handle) {
      EXPECT_EQ(release(&handle_), MPI_SUCCESS);
    }
  }
  operator H() const { return handle_; }  // NOLINT(google-explicit-constructor)
  H* out() { return &handle_; }

 private:
  static constexpr std::uintptr_t first_dynamic_handle = 4096;
  H handle_ = nullptr;
};
using OwnedComm = Owned<MPI_Comm, MPI_Comm_free>;
using OwnedGroup = Owned<MPI_Group, MPI_Group_free>;
using OwnedInfo = Owned<MPI_Info, MPI_Info_free>;

inline Ints sequence(int first, int end, int step = 1) {
  Ints numbers;
  for (int i = first; step > 0 ? i < end : i > end; i += step) numbers.push_back(i);
  return numbers;
}

inline OwnedGroup group_of(MPI_Comm comm) {
  OwnedGroup group;
  MPI_Comm_group(comm, group.out());
  return group;
}

inline OwnedGroup world_subgroup(const Ints& ranks) {
  OwnedGroup group;
  MPI_Group_incl(group_of(MPI_COMM_WORLD), static_cast<int>(ranks.size()), ranks.data(), group.out());
  return group;
}

inline Ints world_ranks(MPI_Group group) {
  int size = 0;
  MPI_Group_size(group, &size);
  Ints ranks(size);
  MPI_Group_translate_ranks(group, size, sequence(0, size).data(), group_of(MPI_COMM_WORLD), ranks.data());
  return ranks;
}

inline OwnedInfo info_with(const std::map<std::string, std::string>& entries) {
  OwnedInfo info;
  MPI_Info_create(info.out());
  for (const auto& [key, value] : entries) MPI_Info_set(info, key.c_str(), value.c_str());
  return info;
}

// "unset" if there is none.
inline std::string value_of(MPI_Info info, const char* key) {
  char value[MPI_MAX_INFO_VAL] = "unset";
  int length = sizeof value;
  int flag = 0;
  MPI_Info_get_string(info, key, &length, value, &flag);
  return value;
}

inline std::string hint_of(MPI_Comm comm, const char* key) {
  OwnedInfo info;
  MPI_Comm_get_info(comm, info.out());
  return value_of(info, key);
}

// Whom `comm` really reaches: the `number` of each of its peers, sent over it.
inline Ints reached(MPI_Comm comm, int number = rank_in()) {
  int inter = 0;
  int peers = size_of(comm);
  MPI_Comm_test_inter(comm, &inter);
  if (inter != 0) MPI_Comm_remote_size(comm, &peers);
  Ints numbers(peers, -1);
  std::vector<MPI_Request> sends(peers);
  for (int peer = 0; peer < peers; ++peer) MPI_Isend(&number, 1, MPI_INT, peer, 0, comm, &sends[peer]);
  for (int peer = 0; peer < peers; ++peer)
    MPI_Recv(&numbers[peer], 1, MPI_INT, peer, 0, comm, MPI_STATUS_IGNORE);
  MPI_Waitall(peers, sends.data(), MPI_STATUSES_IGNORE);
  return numbers;
}
