// Attributes cached on communicators, datatypes and windows. All but `get_attribute` may run a user's
// callback, so they need an application's thread with no lock held, and throw CallbackError if it fails.
#pragma once

#include <optional>

#include "base/object.hpp"

namespace vb::comm {

using Value = Annotated::Value;

class Keyval : public Object {
 public:
  static constexpr Kind object_kind = Kind::keyval;
  using Function = void (*)();
  // How the binding that made the key calls its functions. Both return the function's error code.
  struct Convention {
    int (*copy)(Keyval& keyval, Handle object, const Value& value, std::optional<Value>& copied);
    int (*destroy)(Keyval& keyval, Handle object, const Value& value);
  };

  Keyval(Kind serves, const Convention& convention, Function copy, Function destroy, void* extra_state)
      : Object(object_kind),
        serves(serves),
        convention(convention),
        copy(copy),
        destroy(destroy),
        extra_state(extra_state) {}

  const Kind serves;
  const Convention& convention;
  const Function copy, destroy;  // Null if there is nothing to do.
  void* const extra_state;
};

std::optional<Value> get_attribute(Annotated& object, const Keyval& keyval);
void set_attribute(Annotated& object, Keyval& keyval, const Value& value);
// An attribute whose callback fails stays in place.
void delete_attribute(Annotated& object, Keyval& keyval);

// After a failure `to` has no attributes.
void copy_attributes(Annotated& from, Annotated& to);
// The newest first.
void delete_attributes(Annotated& object);

}  // namespace vb::comm
