// MPICH's arguments that are passed by address. Each class is a temporary in the call of Verbena's procedure:
// it converts to the argument, and writes back what that call has changed.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "mpich_abi/values.hpp"

// NOLINTBEGIN(google-explicit-constructor)
namespace vb::mpich {

enum class Way { in, out, inout };
constexpr int untouched = INT_MIN + 1;  // No call gives this result.

template <class Family, Way way>
Ours<Family> initial(const Theirs<Family>& given) {
  if constexpr (way == Way::out && std::is_enum_v<Ours<Family>>) return {};
  return way == Way::out ? (Ours<Family>)Count{untouched} : ours<Family>(given);
}

template <class Family, Way way>
class Place {
 public:
  explicit Place(Theirs<Family>* place) : place_(place) {
    if (place != nullptr) value_ = before_ = initial<Family, way>(*place);
  }
  ~Place() {
    if (value_ != before_) *place_ = theirs<Family>(value_);
  }
  operator Ours<Family>*() { return place_ != nullptr ? &value_ : nullptr; }

 private:
  Theirs<Family>* place_;
  Ours<Family> value_{}, before_{};
};

// Room for a call's array, on the stack if it is short.
template <class T>
class Room {
 public:
  explicit Room(Count count) : count(std::max<Count>(count, 0)) {
    if (count > std::ssize(few_)) items = (many_ = std::make_unique_for_overwrite<T[]>(count)).get();
  }
  Room(const Room&) = delete;
  Room& operator=(const Room&) = delete;

 private:
  std::array<T, 64> few_;
  std::unique_ptr<T[]> many_;

 public:
  const Count count;
  T* items = few_.data();
};

template <class Family, Way way>
class Array {
 public:
  Array(const int* places, Count count) : places_(const_cast<int*>(places)), room_(places ? count : 0) {
    for (Count i = 0; i < room_.count; ++i) room_.items[i] = initial<Family, way>(places[i]);
  }
  ~Array() {
    for (Count i = 0; way != Way::in && i < room_.count; ++i) {
      if (room_.items[i] != initial<Family, way>(places_[i])) places_[i] = theirs<Family>(room_.items[i]);
    }
  }
  operator Ours<Family>*() { return places_ != nullptr ? room_.items : nullptr; }

 private:
  int* places_;
  Room<Ours<Family>> room_;
};

struct Status {
  std::uint32_t bytes_low, bytes_high_and_cancelled;
  int source, tag, error;
};

inline bool ignored(const Status* status) { return reinterpret_cast<std::uintptr_t>(status) <= 1; }

// Our private part is laid out in pt2pt/request.hpp.
inline void read_status(const Status& from, MPI_Status& to) {
  to = {ours<Rank>(from.source),
        ours<Tag>(from.tag),
        ours<Code>(from.error),
        {static_cast<int>(from.bytes_high_and_cancelled & 1), static_cast<int>(from.bytes_low),
         static_cast<int>(from.bytes_high_and_cancelled >> 1)}};
}

inline void write_status(const MPI_Status& from, Status& to) {
  if (from.MPI_ERROR != untouched) to.error = theirs<Code>(from.MPI_ERROR);
  if (from.MPI_SOURCE == untouched) return;
  to.source = theirs<Rank>(from.MPI_SOURCE);
  to.tag = theirs<Tag>(from.MPI_TAG);
  to.bytes_low = from.MPI_internal[1];
  to.bytes_high_and_cancelled =
      static_cast<std::uint32_t>(from.MPI_internal[2]) << 1 | (from.MPI_internal[0] != 0);
}

template <Way way>
class OneStatus {
 public:
  explicit OneStatus(const Status* place) : place_(ignored(place) ? nullptr : const_cast<Status*>(place)) {
    value_.MPI_SOURCE = value_.MPI_ERROR = untouched;
    if (way != Way::out && place_ != nullptr) read_status(*place, value_);
  }
  ~OneStatus() {
    if (way != Way::in && place_ != nullptr) write_status(value_, *place_);
  }
  operator MPI_Status*() { return place_ != nullptr ? &value_ : MPI_STATUS_IGNORE; }

 private:
  Status* place_;
  MPI_Status value_;
};

class Statuses {
 public:
  Statuses(Status* places, int count) : places_(places), room_(ignored(places) ? 0 : count) {
    for (Count i = 0; i < room_.count; ++i) room_.items[i].MPI_SOURCE = room_.items[i].MPI_ERROR = untouched;
  }
  ~Statuses() {
    for (Count i = 0; i < room_.count; ++i) write_status(room_.items[i], places_[i]);
  }
  operator MPI_Status*() { return ignored(places_) ? MPI_STATUSES_IGNORE : room_.items; }

 private:
  Status* places_;
  Room<MPI_Status> room_;
};

}  // namespace vb::mpich
// NOLINTEND(google-explicit-constructor)
