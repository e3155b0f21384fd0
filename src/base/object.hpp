// Reference-counted objects, and the table that turns their handles back into them.
//
// A handle is a 31-bit number, the same in C and Fortran: a slot of the table, and above it a generation
// that changes when the slot is reused. So a stale or made-up handle is recognised, never dereferenced.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/lock.hpp"

namespace vb {

using Count = std::int64_t;  // Every count, size and displacement inside the library.
using Handle = std::uint32_t;

enum class Kind : std::uint8_t {
  comm,
  datatype,
  errhandler,
  file,
  group,
  info,
  keyval,
  message,
  op,
  request,
  session,
  win
};

class Object {
 public:
  static constexpr Handle slot_count = 1U << 22;
  // The standard ABI keeps the handles below 4096 for itself, and the library the next few.
  static constexpr Handle first_private_slot = 4096, first_dynamic_slot = 4104;

  // If `predefined` is given, the object has that handle, and references to it are not counted.
  explicit Object(Kind kind, Handle predefined = 0);
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object();

  Kind kind() const { return kind_; }
  bool predefined() const { return predefined_; }

  // Valid for as long as the object lives.
  Handle handle() {
    const Handle known = handle_.load(std::memory_order_relaxed);
    return known != 0 ? known : take_slot();
  }
  static Object* find(std::uintptr_t handle) {
    Object* object = slot(handle).load(std::memory_order_acquire);
    return object != nullptr && object->handle_.load(std::memory_order_relaxed) == handle ? object : nullptr;
  }

  // `grant` adds a reference that the user holds, and returns the handle. `revoke` drops one, for MPI_*_free,
  // and returns false if there was none.
  Handle grant();
  [[nodiscard]] bool revoke();
  bool granted() const { return predefined_ || grants_.load(std::memory_order_relaxed) > 0; }

  // Whether the user's handle is all that refers to it.
  bool only_granted() const { return !predefined_ && references_.load(std::memory_order_acquire) == 1; }

  void retain() const { count(1); }
  void release() const {
    if (count(-1) == 0) delete this;
  }

 protected:
  // For objects made on demand that then last for ever, before anything refers to them.
  void become_predefined() {
    handle();
    predefined_ = true;
  }
  // For pooled objects, which keep their slot: makes the handle that was given out stale.
  void renew_handle() {
    const Handle old = handle_.load(std::memory_order_relaxed);
    if (old != 0) handle_.store(next_generation(old), std::memory_order_relaxed);
  }

 private:
  static Handle next_generation(Handle handle) { return (handle + slot_count) & 0x7fffffffU; }
  Handle take_slot();
  int count(int change) const {
    return predefined_ ? 1 : references_.fetch_add(change, std::memory_order_acq_rel) + change;
  }

  static std::atomic_ref<Object*> slot(std::uintptr_t handle) {
    return std::atomic_ref<Object*>(table_[handle % slot_count]);
  }

  static std::array<Object*, slot_count> table_;
  std::atomic<Handle> handle_;
  mutable std::atomic<int> references_{0};
  std::atomic<int> grants_{0};
  Kind kind_;
  bool predefined_;
};

// The live object of type T that `handle` names, or null. T states its kind as `object_kind`.
template <class T>
[[gnu::always_inline]] inline T* find(std::uintptr_t handle) {
  Object* object = Object::find(handle);
  return object != nullptr && object->kind() == T::object_kind ? static_cast<T*>(object) : nullptr;
}

// The number inside one of the ABI's pointer-typed handles.
inline Handle handle_number(const void* abi_handle) {
  return static_cast<Handle>(reinterpret_cast<std::uintptr_t>(abi_handle));
}

template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(T* object) : object_(object) {  // NOLINT(google-explicit-constructor): the count is in the object.
    if (object_ != nullptr) object_->retain();
  }
  Ref(const Ref& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->release();
  }
  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

template <class T, class... Args>
Ref<T> make(Args&&... args) {
  return Ref<T>(new T(std::forward<Args>(args)...));
}

// An object that users can name and cache attributes on.
class Annotated : public Object {
 public:
  using Object::Object;
  struct Value {
    void* pointer;
    std::shared_ptr<Count> integer;  // If Fortran set it; then C gets a pointer to this.
  };
  struct Attribute {
    Ref<Object> keyval;
    Value value;
    std::uint64_t serial;  // Greater for one that was set later.
  };
  SpinLock annotation_lock;  // Guards the rest, and is never held during a user's callback.
  std::string name;
  std::map<const Object*, Attribute> attributes;  // By keyval.
  std::uint64_t attributes_set = 0;
};

// State that a higher layer keeps in a lower layer's object.
struct Attachment {
  Attachment() = default;
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  virtual ~Attachment() = default;
};

}  // namespace vb
