// The tool interface's lifetime, errors and handles. It is thread-safe at any time, whether or not MPI runs.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/error.hpp"
#include "mpi_types.h"

namespace vb::mpit {

// These nest. The last `finalize` frees every handle.
void initialize();
void finalize();
void check_initialized();

// An MPI_T call returns its code, with no handler and no text.
[[noreturn]] inline void reject(int code) { throw Error(code, ""); }
// Inside a catch block: returns the MPI_T error code for the exception.
int error_code();

inline constinit std::atomic<std::uintptr_t> next_handle{Object::first_dynamic_slot};

// The objects behind one type of handle. Numbers are never reused, so a stale handle is refused.
template <class Handle, class T>
class Handles {
 public:
  Handle add(std::shared_ptr<T> object) {
    const std::lock_guard lock(mutex_);
    const auto handle = reinterpret_cast<Handle>(next_handle++);
    objects_.emplace(handle, std::move(object));
    return handle;
  }
  std::shared_ptr<T> at(Handle handle, int error = MPI_T_ERR_INVALID_HANDLE) const {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(handle);
    if (found == objects_.end()) reject(error);
    return found->second;
  }
  // Objects are destroyed outside the lock, since a destructor may call the tool.
  std::shared_ptr<T> remove(Handle handle, int error = MPI_T_ERR_INVALID_HANDLE) {
    const std::lock_guard lock(mutex_);
    auto node = objects_.extract(handle);
    if (!node) reject(error);
    return std::move(node.mapped());
  }
  auto remove_all() {
    const std::lock_guard lock(mutex_);
    return std::exchange(objects_, {});
  }
  auto all() const {
    const std::lock_guard lock(mutex_);
    return objects_;
  }

 private:
  mutable std::mutex mutex_;
  std::map<Handle, std::shared_ptr<T>> objects_;
};

}  // namespace vb::mpit
