#include "comm/attributes.hpp"

#include <algorithm>

#include "comm/errhandler.hpp"
#include "mpi_types.h"

namespace vb::comm {
namespace {

Keyval& keyval_of(const Annotated::Attribute& attribute) { return static_cast<Keyval&>(*attribute.keyval); }

// A copy, since callbacks may change the attributes.
std::vector<Annotated::Attribute> in_order_of_setting(Annotated& object) {
  std::vector<Annotated::Attribute> all;
  const Guard guard(object.annotation_lock);
  for (const auto& [keyval, attribute] : object.attributes) all.push_back(attribute);
  std::ranges::sort(all, {}, &Annotated::Attribute::serial);
  return all;
}

void append(Annotated& object, Keyval& keyval, const Value& value) {
  const Guard guard(object.annotation_lock);
  object.attributes[&keyval] = {&keyval, value, object.attributes_set++};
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
  const auto found = object.attributes.find(&keyval);
  return found != object.attributes.end() ? std::optional(found->second.value) : std::nullopt;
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
  object.attributes.erase(&keyval);
}

void copy_attributes(Annotated& from, Annotated& to) {
  for (const Annotated::Attribute& original : in_order_of_setting(from)) {
    Keyval& keyval = keyval_of(original);
    if (keyval.copy == nullptr) continue;
    std::optional<Value> copied;
    if (const int code = keyval.convention.copy(keyval, from.handle(), original.value, copied)) {
      const std::vector<Annotated::Attribute> copies = in_order_of_setting(to);
      to.attributes.clear();
      for (const auto& made : copies) run_delete_callback(to, keyval_of(made), made.value);
      reject(code, "copy", keyval);
    }
    if (copied) append(to, keyval, *copied);
  }
}

void delete_attributes(Annotated& object) {
  // The newest goes first. A callback may set further attributes, which go in the next round.
  for (auto left = in_order_of_setting(object); !left.empty(); left = in_order_of_setting(object)) {
    for (; !left.empty(); left.pop_back()) delete_attribute(object, keyval_of(left.back()));
  }
}

}  // namespace vb::comm
