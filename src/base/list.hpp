// An intrusive, doubly linked queue: no allocation, and removal from the middle in constant time.
#pragma once

namespace vb {

template <class T>
struct Hook {
  T* next = nullptr;
  T* previous = nullptr;
};

template <class T, Hook<T> T::*hook = &T::hook>
class List {
 public:
  bool empty() const { return first_ == nullptr; }
  T* front() const { return first_; }
  static T* next(const T& item) { return (item.*hook).next; }

  void push_back(T& item) {
    item.*hook = {nullptr, last_};
    (last_ != nullptr ? (last_->*hook).next : first_) = &item;
    last_ = &item;
  }
  void remove(T& item) {
    const auto [after, before] = item.*hook;
    (before != nullptr ? (before->*hook).next : first_) = after;
    (after != nullptr ? (after->*hook).previous : last_) = before;
  }
  T* pop_front() {
    T* item = first_;
    if (item == nullptr) return nullptr;
    first_ = (item->*hook).next;
    (first_ != nullptr ? (first_->*hook).previous : last_) = nullptr;
    return item;
  }

 private:
  T* first_ = nullptr;
  T* last_ = nullptr;
};

}  // namespace vb
