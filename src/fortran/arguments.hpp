// Converts Fortran's arguments to C's. Each class is a temporary in the call of a C function: it converts to
// the argument, and writes any result back when that call has returned.
#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <deque>
#include <string>
#include <vector>

#include "api/fortran.hpp"
#include "api/peers.hpp"
#include "mpi-ext.h"

// NOLINTBEGIN(google-explicit-constructor)
namespace vb::fortran {

// The file that includes this one defines these for its ABI. The first five map Fortran's sentinels, such as
// MPI_IN_PLACE, to C's values.
inline void* c_address(void* given);
inline MPI_Status* status(MPI_Status* given);
inline int* weights(int* given);
inline int* errcodes(int* given);
inline bool no_words(const char* given);
template <class H>
H handle(MPI_Fint number);
template <class H>
MPI_Fint number(H handle);

inline void finish(MPI_Fint* ierror, int code) {
  if (ierror != nullptr) *ierror = code;
}

// An INOUT handle. If it is unchanged it is not written, since it may be a constant.
template <class H>
class Changed {
 public:
  explicit Changed(MPI_Fint* place) : place_(place), value_(handle<H>(*place)) {}
  ~Changed() {
    if (number(value_) != *place_) *place_ = number(value_);
  }
  operator H*() { return &value_; }

 private:
  MPI_Fint* place_;
  H value_;
};

// An OUT handle.
template <class H>
class Made {
 public:
  Made(MPI_Fint* place, H null) : place_(place), value_(null) {}
  ~Made() { *place_ = number(value_); }
  operator H*() { return &value_; }

 private:
  MPI_Fint* place_;
  H value_;
};

// An array of handles. Only those that the call has changed are written back.
template <class H>
class Handles {
 public:
  Handles(MPI_Fint* places, Count count) : places_(places), count_(std::max<Count>(count, 0)) {
    if (count_ > std::ssize(on_stack_))
      values_ = (on_heap_ = std::make_unique_for_overwrite<H[]>(count_)).get();
    std::transform(places, places + count_, values_, handle<H>);
  }
  ~Handles() {
    for (Count i = 0; i < count_; ++i) {
      if (number(values_[i]) != places_[i]) places_[i] = number(values_[i]);
    }
  }
  operator H*() { return values_; }

 private:
  MPI_Fint* places_;
  Count count_;
  std::array<H, 64> on_stack_;
  std::unique_ptr<H[]> on_heap_;
  H* values_ = on_stack_.data();
};

inline bool at_root(int root, MPI_Fint comm) {
  int rank = MPI_UNDEFINED;
  if (handle<MPI_Comm>(comm) != MPI_COMM_NULL) PMPI_Comm_rank(handle<MPI_Comm>(comm), &rank);
  return rank == root;
}

// OUT indices into an array, which Fortran counts from 1. Without `count` there is one. A call that fails
// early sets none.
class Positions {
 public:
  explicit Positions(int* places, int* count = nullptr) : places_(places), count_(count) {
    *(count != nullptr ? count : places) = MPI_UNDEFINED;
  }
  ~Positions() {
    for (int i = 0; i < (count_ != nullptr ? *count_ : 1); ++i) places_[i] += places_[i] >= 0 ? 1 : 0;
  }
  operator int*() const { return places_; }

 private:
  int *places_, *count_;
};

// Strips a Fortran string's padding. Leading blanks are kept only in the name of an object or of an error.
inline std::string trimmed(std::string_view text, bool keep_front) {
  text = text.substr(0, text.find_last_not_of(' ') + 1);
  return std::string(keep_front || text.empty() ? text : text.substr(text.find_first_not_of(' ')));
}

// A Fortran array of strings as C's argv or array of them. Each row ends at its first blank string, or
// without `until_blank` has one string.
class Words {
 public:
  Words(const char* array, std::size_t length, int rows, bool until_blank) {
    const bool none = no_words(array);
    std::vector<std::size_t> starts;
    for (int row = 0; row < rows; ++row) {
      starts.push_back(words_.size());
      for (const char* next = array + row * length; !none; next += rows * length) {
        std::string word = trimmed({next, length}, false);
        if (until_blank && word.empty()) break;
        words_.push_back(texts_.emplace_back(std::move(word)).data());
        if (!until_blank) break;
      }
      if (until_blank) words_.push_back(nullptr);
    }
    for (const std::size_t start : starts) rows_.push_back(words_.data() + start);
  }
  operator char**() { return words_.data(); }
  operator char***() { return rows_.data(); }

 private:
  std::deque<std::string> texts_;
  std::vector<char*> words_;
  std::vector<char**> rows_;
};

// An OUT string, which is padded with blanks.
class Padded {
 public:
  Padded(char* place, std::size_t length) : place_(place), length_(length) {}
  ~Padded() {
    const std::size_t end = text_.find('\0');
    if (end == std::string::npos) return;
    text_.resize(end);
    text_.resize(length_, ' ');
    text_.copy(place_, length_);
  }
  operator char*() { return text_.data(); }

 private:
  char* place_;
  std::size_t length_;
  std::string text_ = std::string(MPI_MAX_LIBRARY_VERSION_STRING, ' ');  // No result is longer.
};

// An INOUT string length. C counts the terminator, and Fortran does not.
class Capacity {
 public:
  explicit Capacity(int* place)
      : place_(place), value_(*place > 0 ? std::min(*place, INT_MAX - 1) + 1 : *place) {}
  ~Capacity() { *place_ = value_ > 0 ? value_ - 1 : value_; }
  operator int*() { return &value_; }

 private:
  int* place_;
  int value_;
};

inline void* attribute(MPI_Aint value) { return &(MPIX_F_attribute = value); }

// An OUT attribute value, which C's function leaves in MPIX_F_attribute.
template <class Integer>
class Fetched {
 public:
  explicit Fetched(Integer* place) : place_(place) {}
  ~Fetched() { *place_ = static_cast<Integer>(MPIX_F_attribute); }
  operator void*() const { return attribute(*place_); }

 private:
  Integer* place_;
};

// Takes a result of the C function for which the Fortran binding has no argument.
class Dropped {
 public:
  operator void*() { return &value_; }

 private:
  void* value_ = nullptr;
};

}  // namespace vb::fortran
// NOLINTEND(google-explicit-constructor)
