#include "runtime/task.hpp"

namespace vb::runtime {

void Task::report(Coroutine ended) noexcept {
  Observer* observer = ended.promise().observer;
  std::exception_ptr error = std::move(ended.promise().error);
  ended.destroy();
  if (observer != nullptr) return observer->task_ended(std::move(error));
  try {
    if (error) std::rethrow_exception(error);
  } catch (...) {
    abort_for_exception();
  }
}

}  // namespace vb::runtime
