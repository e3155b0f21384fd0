// Reduction operations: the predefined ones, and users' functions.
#pragma once

#include <string_view>

#include "base/object.hpp"
#include "coll/kernels.hpp"

namespace vb::coll {

// A user's function, with the calling convention that it was registered in.
struct UserFunction {
  using Address = void (*)();
  Address address = nullptr;
  void (*call)(Address address, const void* in, void* inout, Count count, Handle datatype) = nullptr;
  Count most = 0;  // The largest count that one call can take.
};

class Op : public Object {
 public:
  static constexpr Kind object_kind = Kind::op;
  Op(Operation operation, std::string_view name, Handle predefined)
      : Object(object_kind, predefined), operation(operation), name(name) {}
  Op(UserFunction function, bool commutative)
      : Object(object_kind), function(function), commutative(commutative) {}
  static Op& of(Operation predefined);

  // Null for a user's operation, and if the operation does not fit the type.
  Kernel kernel(const dtype::Datatype& predefined) const {
    return find_kernels(operation, predefined).in_place;
  }

  // Whether it is a predefined reduction that is defined on this predefined type. The last answer is kept,
  // since a program mostly asks the same again.
  bool fits_named(const dtype::Datatype& type) const {
    if (last_fit_.load(std::memory_order_relaxed) == &type) return true;
    if (!type.predefined() || type.basic != &type || !commutative || kernel(type) == nullptr) return false;
    last_fit_.store(&type, std::memory_order_relaxed);
    return true;
  }

  const Operation operation = Operation::user;
  const std::string_view name = "a user's operation";
  const UserFunction function{};
  const bool commutative = operation < Operation::replace;

 private:
  mutable std::atomic<const dtype::Datatype*> last_fit_{nullptr};
};

}  // namespace vb::coll
