// Random datatypes, each beside its type map written out in full as the standard defines it.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "support/mpi_test.hpp"

using Memory = std::vector<std::uint8_t>;
using Counts = std::vector<MPI_Count>;

struct Model {
  struct Entry {
    MPI_Count at, size, alignment;
  };
  MPI_Datatype type = MPI_DATATYPE_NULL;
  std::vector<Entry> entries;
  Counts lower_markers, upper_markers;

  void append(const Model& other, MPI_Count displacement, MPI_Count copies = 1);
  void mark(MPI_Count lb, MPI_Count extent);
  Model times(MPI_Count count) const;

  MPI_Count size() const;
  MPI_Count true_lb() const;
  MPI_Count true_ub() const;
  MPI_Count lb() const;
  MPI_Count extent() const;
  bool overlaps() const;

  // Memory for a model spans its true bounds. `origin` is the address to pass to MPI.
  Memory memory(unsigned seed) const;
  void* origin(Memory& memory) const;
  Memory pack(const Memory& memory) const;
  void unpack(const Memory& stream, Memory& memory) const;
};

class Generator {
 public:
  // With `leaf_bytes`, the only element is a block of that many bytes, so any two types match.
  explicit Generator(unsigned seed, int leaf_bytes = 0) : random_(seed), leaf_bytes_(leaf_bytes) {}
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;
  ~Generator();

  // The type is committed, and lives as long as the generator.
  Model any(int depth);
  // Not empty, and any number of its items can be received into.
  Model receivable(int depth);
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

 private:
  Model leaf();
  Model vector(const Model& old);
  Model indexed(const Model& old);
  Model structure(int depth);
  Model resized(Model old, MPI_Count lb, MPI_Count extent);
  Model subarray(const Model& old);
  Model darray(const Model& old);
  Model keep(Model model, int code);

  std::mt19937 random_;
  int leaf_bytes_;
  std::vector<MPI_Datatype> made_;
};

Memory noise(std::size_t size, unsigned seed);

// A committed type that is freed at the end of its scope.
class Type {
 public:
  template <class Constructor, class... Args>
  explicit Type(Constructor constructor, Args... args) {
    EXPECT_TRUE(has_class(constructor(args..., &type_), MPI_SUCCESS));
    MPI_Type_commit(&type_);
  }
  Type(const Type&) = delete;
  Type& operator=(const Type&) = delete;
  ~Type() { MPI_Type_free(&type_); }
  MPI_Datatype operator*() const { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

// Size, lb, extent, true lb and true extent.
Counts measures(MPI_Datatype type);
