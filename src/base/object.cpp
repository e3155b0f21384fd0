#include "base/object.hpp"

#include <mutex>

#include "base/error.hpp"

namespace vb {
namespace {

struct Slots {
  std::mutex mutex;
  std::vector<Handle> freed;
  Handle next_unused = Object::first_dynamic_slot;
};

// Never destroyed: objects may die during exit.
Slots& slots() {
  static Slots& all = *new Slots;
  return all;
}

}  // namespace

// Pages of the table that no handle has reached take no memory.
std::array<Object*, Object::slot_count> Object::table_;

Object::Object(Kind kind, Handle predefined)
    : handle_(predefined), kind_(kind), predefined_(predefined != 0) {
  if (predefined_) slot(predefined).store(this, std::memory_order_release);
}

Object::~Object() {
  const Handle handle = handle_.load(std::memory_order_relaxed);
  if (handle == 0) return;
  slot(handle).store(nullptr, std::memory_order_relaxed);
  if (predefined_) return;
  const std::lock_guard lock(slots().mutex);
  slots().freed.push_back(next_generation(handle));
}

Handle Object::take_slot() {
  Slots& all = slots();
  const std::lock_guard lock(all.mutex);
  Handle handle = handle_.load(std::memory_order_relaxed);
  if (handle != 0) return handle;
  if (!all.freed.empty()) {
    handle = all.freed.back();
    all.freed.pop_back();
  } else if (all.next_unused < slot_count) {
    handle = all.next_unused++;
  } else {
    throw_setup_error("this process holds {} handles, which is the limit; complete requests and free objects",
                      slot_count - first_dynamic_slot);
  }
  handle_.store(handle, std::memory_order_relaxed);
  slot(handle).store(this, std::memory_order_release);
  return handle;
}

Handle Object::grant() {
  const Handle granted = handle();
  if (!predefined_ && grants_.fetch_add(1, std::memory_order_relaxed) == 0) retain();
  return granted;
}

bool Object::revoke() {
  if (!granted()) return false;
  if (!predefined_ && grants_.fetch_sub(1, std::memory_order_acq_rel) == 1) release();
  return true;
}

}  // namespace vb
