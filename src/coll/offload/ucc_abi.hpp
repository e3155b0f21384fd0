// As much of UCC's binary interface as is used here, so that building needs no UCC. A structure's `given`
// says which optional fields are set. tests/fabric/ucc_abi.cpp holds all of it against UCC's own header.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace vb::coll::offload::ucc {

inline constexpr unsigned major_version = 1, minor_version = 3;

using Handle = void*;
enum Status : int { ok = 0, in_progress = 1, not_supported = -1, failed = -6 };  // Every error is negative.

struct LibraryParameters {
  static constexpr std::uint64_t has_threads = 1;
  static constexpr int one_thread = 0, many_threads = 2;
  std::uint64_t given = has_threads;
  int threads;
  std::array<std::uint64_t, 3> unused{};
};

// An allgather that the caller lends to UCC, for it to find its peers.
struct OutOfBand {
  Status (*start)(void* mine, void* all, std::size_t size, void* owner, void** request);
  Status (*test)(void* request);
  Status (*free)(void* request);
  void* owner;
  std::uint32_t size, rank;
};

struct ContextParameters {
  static constexpr std::uint64_t has_out_of_band = 4;
  std::uint64_t given = has_out_of_band;
  std::uint64_t unused{};
  OutOfBand out_of_band;
  std::array<std::uint64_t, 3> unused_tail{};
};

struct TeamParameters {
  static constexpr std::uint64_t has_rank = 4, has_numbering = 16, has_out_of_band = 128;
  static constexpr int dense = 0;
  std::uint64_t given = has_rank | has_numbering | has_out_of_band;
  std::array<std::uint64_t, 3> unused{};
  std::uint64_t rank;
  void* unused_list{};
  int numbering = dense;
  std::array<std::uint64_t, 2> unused_middle{};
  OutOfBand out_of_band;
  std::array<std::uint64_t, 12> unused_tail{};
};

enum class Collective : int { allreduce = 4, barrier = 32, bcast = 64 };
enum class Operator : int { sum = 0, prod = 1, max = 2, min = 3, band = 7, bor = 8, bxor = 9 };
// Each wider integer is `type_step` on from the last.
enum Type : std::uint64_t { int8 = 0, uint8 = 40, float32 = 88, float64 = 96, type_step = 8 };

struct Array {
  static constexpr int host = 0;
  void* address;
  std::uint64_t count;
  std::uint64_t type;
  int memory = host;
  std::uint64_t unused{};
};

struct Arguments {
  static constexpr std::uint64_t has_flags = 1, in_place = 1;
  std::uint64_t given = has_flags;
  Collective collective;
  Array source, destination;
  Operator op;
  std::uint64_t flags, root;
  std::array<std::uint64_t, 10> unused{};
};

struct Request {
  Status status;
};

// Each has the name of its symbol, less "ucc_".
struct Functions {
  Status (*lib_config_read)(const char* prefix, const char* file, Handle* config);
  void (*lib_config_release)(Handle config);
  Status (*init_version)(unsigned major, unsigned minor, const LibraryParameters*, Handle config,
                         Handle* lib);
  Status (*context_config_read)(Handle lib, const char* file, Handle* config);
  Status (*context_config_modify)(Handle config, const char* component, const char* name, const char* value);
  Status (*context_create)(Handle lib, const ContextParameters*, Handle config, Handle* context);
  Status (*context_progress)(Handle context);
  Status (*context_destroy)(Handle context);
  Status (*team_create_post)(Handle* contexts, std::uint32_t count, const TeamParameters*, Handle* team);
  Status (*team_create_test)(Handle team);
  Status (*team_destroy)(Handle team);
  Status (*collective_init)(Arguments*, Request** request, Handle team);
  Status (*collective_post)(Request* request);
  Status (*collective_finalize)(Request* request);
  const char* (*status_string)(Status status);
};

}  // namespace vb::coll::offload::ucc
