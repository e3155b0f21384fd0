// A user's array of counts or displacements, which has 32-bit or 64-bit items depending on the call.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace vb {

class Integers {
 public:
  template <class T>
  explicit Integers(const T* items, std::size_t size = 0)
      : items_(items), size_(size), wide_(sizeof(T) == 8) {}
  template <class T>
  explicit Integers(std::span<const T> items) : Integers(items.data(), items.size()) {}

  const void* data() const { return items_; }
  std::size_t size() const { return size_; }  // 0 if the description does not state it.
  bool wide() const { return wide_; }
  std::int64_t operator[](std::size_t i) const {
    return wide_ ? static_cast<const std::int64_t*>(items_)[i] : static_cast<const std::int32_t*>(items_)[i];
  }
  std::vector<std::int64_t> copy(std::size_t count) const {
    std::vector<std::int64_t> values(count);
    for (std::size_t i = 0; i < count; ++i) values[i] = (*this)[i];
    return values;
  }

 private:
  const void* items_;
  std::size_t size_;
  bool wide_;
};

}  // namespace vb
