#include "comm/attributes.hpp"

#include <algorithm>

#include "comm/errhandler.hpp"
#include "mpi_types.h"

namespace vb::comm {
namespace {

Keyval& keyval_of(const Annotated::Attribute& attribute) { return static_cast<Keyval&>(*attribute.keyval); }

// From the back, where `delete_attributes` works. Needs the object's lock.
auto position(Annotated& object, const Keyval& keyval) {
  return std::find_if(
      object.attributes.rbegin(), object.attributes.rend(),
      [&](const Annotated::Attribute& attribute) { return attribute.keyval.get() == &keyval; });
}

void append(Annotated& object, Keyval& keyval, const Value& value) {
  const Guard guard(object.annotation_lock);
  object.attributes.push_back({&keyval, value});
}

int run_delete_callback(Annotated& object, Keyval& keyval, const Value& value) {
  return keyval.destroy != nullptr ? keyval.convention.destroy(keyval, object.handle(), value) : MPI_SUCCESS;
}

[[noreturn]] void reject(int code, const char* callback, Keyval& keyval) {
  throw CallbackError(
      code, fmt::format("the {} callback of attribute key {} returned {}; make it return MPI_SUCCESS",
                        callback, keyval.handle(), code));
}

}  // namespace

std::optional<Value> get_attribute(Annotated& object, const Keyval& keyval) {
  const Guard guard(object.annotation_lock);
  const auto found = position(object, keyval);
  return found != object.attributes.rend() ? std::optional(found->value) : std::nullopt;
}

void set_attribute(Annotated& object, Keyval& keyval, const Value& value) {
  const Ref<Keyval> held(&keyval);
  delete_attribute(object, keyval);
  append(object, keyval, value);
}

void delete_attribute(Annotated& object, Keyval& keyval) {
  const std::optional<Value> value = get_attribute(object, keyval);
  if (!value) return;
  const Ref<Keyval> held(&keyval);  // The callback may free the key, and change the other attributes.
  if (const int code = run_delete_callback(object, keyval, *value)) reject(code, "delete", keyval);
  const Guard guard(object.annotation_lock);
  const auto found = position(object, keyval);
  if (found != object.attributes.rend()) object.attributes.erase(std::next(found).base());
}

void copy_attributes(Annotated& from, Annotated& to) {
  const auto originals = [&] {
    const Guard guard(from.annotation_lock);
    return from.attributes;
  }();
  for (const Annotated::Attribute& original : originals) {
    Keyval& keyval = keyval_of(original);
    if (keyval.copy == nullptr) continue;
    std::optional<Value> copied;
    if (const int code = keyval.convention.copy(keyval, from.handle(), original.value, copied)) {
      for (const auto& made : std::exchange(to.attributes, {}))
        run_delete_callback(to, keyval_of(made), made.value);
      reject(code, "copy", keyval);
    }
    if (copied) append(to, keyval, *copied);
  }
}

void delete_attributes(Annotated& object) {
  const auto newest = [&]() -> Keyval* {
    const Guard guard(object.annotation_lock);
    return object.attributes.empty() ? nullptr : &keyval_of(object.attributes.back());
  };
  while (Keyval* keyval = newest()) delete_attribute(object, *keyval);
}

}  // namespace vb::comm
