// A foreign ABI's arguments that are passed by address. Each class is a temporary in the call of Verbena's
// procedure: it converts to the argument, and writes back what that call has changed.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "compat/values.hpp"

// NOLINTBEGIN(google-explicit-constructor)
namespace vb::compat {

// Whether the call reads an argument, writes it, or both.
enum class Intent { in, out, inout };
// An output is preset to this, which no call returns, to see whether the call has written it.
constexpr int untouched = INT_MIN + 1;

template <class Family, Intent intent>
Ours<Family> initial(const Theirs<Family>& given) {
  if constexpr (intent == Intent::out && std::is_enum_v<Ours<Family>>) return {};
  return intent == Intent::out ? (Ours<Family>)Count{untouched} : ours<Family>(given);
}

// One handle or constant that is passed by address.
template <class Family, Intent intent>
class Scalar {
 public:
  explicit Scalar(Theirs<Family>* argument) : argument_(argument) {
    if (argument != nullptr) value_ = before_ = initial<Family, intent>(*argument);
  }
  ~Scalar() {
    if (value_ != before_) *argument_ = theirs<Family>(value_);
  }
  operator Ours<Family>*() { return argument_ != nullptr ? &value_ : nullptr; }

 private:
  Theirs<Family>* argument_;
  Ours<Family> value_{}, before_{};
};

// Storage for a converted array, on the stack if it is short.
template <class T>
class SmallArray {
 public:
  explicit SmallArray(Count count) : count(std::max<Count>(count, 0)) {
    if (count > std::ssize(on_stack_)) items = (on_heap_ = std::make_unique_for_overwrite<T[]>(count)).get();
  }
  SmallArray(const SmallArray&) = delete;
  SmallArray& operator=(const SmallArray&) = delete;

 private:
  std::array<T, 64> on_stack_;
  std::unique_ptr<T[]> on_heap_;

 public:
  const Count count;
  T* items = on_stack_.data();
};

template <class Family, Intent intent>
class Array {
 public:
  Array(const Theirs<Family>* arguments, Count count)
      : arguments_(const_cast<Theirs<Family>*>(arguments)), converted_(arguments ? count : 0) {
    for (Count i = 0; i < converted_.count; ++i) converted_.items[i] = initial<Family, intent>(arguments[i]);
  }
  ~Array() {
    for (Count i = 0; intent != Intent::in && i < converted_.count; ++i) {
      if (converted_.items[i] != initial<Family, intent>(arguments_[i]))
        arguments_[i] = theirs<Family>(converted_.items[i]);
    }
  }
  operator Ours<Family>*() { return arguments_ != nullptr ? converted_.items : nullptr; }

 private:
  Theirs<Family>* arguments_;
  SmallArray<Ours<Family>> converted_;
};

// An OUT string for which the program has less room than the standard ABI gives.
template <std::size_t our_room, std::size_t their_room>
class Shortened {
 public:
  Shortened(char* argument, int* length) : argument_(argument), length_(length) { text_.fill(' '); }
  ~Shortened() {
    const std::size_t whole = strnlen(text_.data(), our_room), kept = std::min(whole, their_room - 1);
    if (whole == our_room) return;  // The call has failed.
    *std::copy_n(text_.data(), kept, argument_) = '\0';
    if (length_ != nullptr) *length_ = static_cast<int>(kept);
  }
  operator char*() { return argument_ != nullptr ? text_.data() : nullptr; }

 private:
  char* argument_;
  int* length_;
  std::array<char, our_room> text_;
};

inline bool ignored(const Status* status) { return reinterpret_cast<std::uintptr_t>(status) <= 1; }

// The private part of Verbena's MPI_Status is laid out in pt2pt/request.hpp.
inline void read_status(const Status& from, MPI_Status& to) {
  to = {ours<Rank>(from.source),
        ours<Tag>(from.tag),
        ours<Code>(from.error),
        {static_cast<int>(from.cancelled), static_cast<int>(from.bytes_low),
         static_cast<int>(from.bytes_high)}};
}

inline void write_status(const MPI_Status& from, Status& to) {
  if (from.MPI_ERROR != untouched) to.error = theirs<Code>(from.MPI_ERROR);
  if (from.MPI_SOURCE == untouched) return;
  to.source = theirs<Rank>(from.MPI_SOURCE);
  to.tag = theirs<Tag>(from.MPI_TAG);
  to.bytes_low = from.MPI_internal[1];
  to.bytes_high = from.MPI_internal[2];
  to.cancelled = from.MPI_internal[0] != 0;
}

template <Intent intent>
class OneStatus {
 public:
  explicit OneStatus(const Status* argument)
      : argument_(ignored(argument) ? nullptr : const_cast<Status*>(argument)) {
    value_.MPI_SOURCE = value_.MPI_ERROR = untouched;
    if (intent != Intent::out && argument_ != nullptr) read_status(*argument, value_);
  }
  ~OneStatus() {
    if (intent != Intent::in && argument_ != nullptr) write_status(value_, *argument_);
  }
  operator MPI_Status*() { return argument_ != nullptr ? &value_ : MPI_STATUS_IGNORE; }

 private:
  Status* argument_;
  MPI_Status value_;
};

class Statuses {
 public:
  Statuses(Status* arguments, int count) : arguments_(arguments), converted_(ignored(arguments) ? 0 : count) {
    for (Count i = 0; i < converted_.count; ++i)
      converted_.items[i].MPI_SOURCE = converted_.items[i].MPI_ERROR = untouched;
  }
  ~Statuses() {
    for (Count i = 0; i < converted_.count; ++i) {
      // Both libraries fill in the error of each status in an array, though the standard does not ask it.
      if (converted_.items[i].MPI_SOURCE != untouched) arguments_[i].error = MPI_SUCCESS;
      write_status(converted_.items[i], arguments_[i]);
    }
  }
  operator MPI_Status*() { return ignored(arguments_) ? MPI_STATUSES_IGNORE : converted_.items; }

 private:
  Status* arguments_;
  SmallArray<MPI_Status> converted_;
};

}  // namespace vb::compat
// NOLINTEND(google-explicit-constructor)
