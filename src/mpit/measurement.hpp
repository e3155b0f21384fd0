// The state behind one handle of a performance variable. Starting, stopping or resetting it affects no other
// handle.
#pragma once

#include "mpit/catalog.hpp"

namespace vb::mpit {

class Measurement {
 public:
  explicit Measurement(const Performance& variable);
  Measurement(const Measurement&) = delete;
  Measurement& operator=(const Measurement&) = delete;
  ~Measurement();

  void run(bool running);
  std::uint64_t read();
  void write(std::uint64_t value);
  // Returns the value that it had.
  std::uint64_t reset();

  const Performance& variable;

 private:
  // Brings `value_` up to date. Needs the lock that all measurements share.
  void update();
  bool running_ = false;
  std::uint64_t value_ = 0;
  std::uint64_t counted_ = 0;  // The counter, at the last update.
};

using Session = Handles<MPI_T_pvar_handle, Measurement>;
Handles<MPI_T_pvar_session, Session>& sessions();

}  // namespace vb::mpit
