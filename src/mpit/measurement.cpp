#include "mpit/measurement.hpp"

#include <set>

namespace vb::mpit {
namespace {

constinit std::mutex mutex;

std::set<Measurement*>& watermarks() {
  static auto& all = *new std::set<Measurement*>;
  return all;
}

}  // namespace

Handles<MPI_T_pvar_session, Session>& sessions() {
  static auto& handles = *new Handles<MPI_T_pvar_session, Session>;
  return handles;
}

Measurement::Measurement(const Performance& variable) : variable(variable) {
  if (variable.variable_class != MPI_T_PVAR_CLASS_HIGHWATERMARK) return;
  const std::lock_guard lock(mutex);
  value_ = variable.level->get();
  watermarks().insert(this);
}

Measurement::~Measurement() {
  const std::lock_guard lock(mutex);
  watermarks().erase(this);
}

void Measurement::update() {
  if (variable.counter != nullptr) {
    const std::uint64_t before = std::exchange(counted_, variable.counter->get());
    if (running_) value_ += counted_ - before;
  } else if (variable.fixed()) {
    value_ = variable.level->get();
  } else {
    // The library keeps one peak, and taking it resets it, so it is passed to every running handle of the
    // variable.
    const std::uint64_t peak = std::max(variable.level->take_peak(), variable.level->get());
    for (Measurement* other : watermarks()) {
      if (other->running_ && &other->variable == &variable) other->value_ = std::max(other->value_, peak);
    }
  }
}

void Measurement::run(bool running) {
  if (variable.fixed()) reject(MPI_T_ERR_PVAR_NO_STARTSTOP);
  const std::lock_guard lock(mutex);
  update();
  running_ = running;
}

std::uint64_t Measurement::read() {
  const std::lock_guard lock(mutex);
  update();
  return value_;
}

void Measurement::write(std::uint64_t value) {
  if (variable.fixed()) reject(MPI_T_ERR_PVAR_NO_WRITE);
  const std::lock_guard lock(mutex);
  update();
  value_ = value;
}

std::uint64_t Measurement::reset() {
  if (variable.fixed()) reject(MPI_T_ERR_PVAR_NO_WRITE);
  const std::lock_guard lock(mutex);
  update();
  return std::exchange(value_, variable.level != nullptr ? variable.level->get() : 0);
}

}  // namespace vb::mpit
