// C functions that call a Fortran program's callbacks. Their extra state is a Closure.
#pragma once

#include <mutex>
#include <set>

#include "fortran/arguments.hpp"

namespace vb::fortran {

using Subroutine = void (*)();

// An operation or an error handler as C calls it. These have no extra state, so each ABI has its own way.
template <class Function>
Function* stateless(Subroutine given);

struct Closure {
  MPI_Aint state;
  std::array<Subroutine, 3> subroutines;  // In the order of the arguments that gave them.
  MPI_Aint* variable = nullptr;

  template <class... Arguments>
  int call(int which, Arguments*... arguments) const {
    MPI_Fint ierror = MPI_SUCCESS;
    reinterpret_cast<void (*)(Arguments * ..., MPI_Fint*)>(subroutines[which])(arguments..., &ierror);
    return ierror;
  }
};

// Nothing tells when a keyval's last attribute has gone, so these closures are never freed, and equal ones
// are shared.
template <class Integer>
void* lasting_closure(Integer* state, std::array<Subroutine, 3> subroutines) {
  const auto before = [](const Closure& a, const Closure& b) {
    return std::tie(a.state, a.subroutines) < std::tie(b.state, b.subroutines);
  };
  static auto& all = *new std::set<Closure, decltype(before)>;
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  return const_cast<Closure*>(&*all.insert({*state, subroutines}).first);
}

template <class Integer, class H>
int on_copy(H object, int keyval, void* extra, void* /*value*/, void* copied, int* flag) {
  const auto& closure = *static_cast<const Closure*>(extra);
  MPI_Fint old = number(object);
  auto state = static_cast<Integer>(closure.state), in = static_cast<Integer>(MPIX_F_attribute),
       out = Integer{};
  const int code = closure.call(0, &old, &keyval, &state, &in, &out, flag);
  *static_cast<void**>(copied) = attribute(out);
  return code;
}

template <class Integer, class H>
int on_delete(H object, int keyval, void* /*value*/, void* extra) {
  const auto& closure = *static_cast<const Closure*>(extra);
  MPI_Fint old = number(object);
  auto state = static_cast<Integer>(closure.state), value = static_cast<Integer>(MPIX_F_attribute);
  return closure.call(1, &old, &keyval, &value, &state);
}

extern "C" [[gnu::visibility("default")]] void mpi_conversion_fn_null_();

template <int which, class Length>
int on_conversion(void* userbuf, MPI_Datatype type, Length count, void* filebuf, MPI_Offset position,
                  void* extra) {
  const auto& closure = *static_cast<const Closure*>(extra);
  MPI_Fint datatype = number(type);
  MPI_Aint state = closure.state;
  return closure.call(which, userbuf, &datatype, &count, filebuf, &position, &state);
}

template <class Function, int which>
Function* conversion(Subroutine given) {
  if (given == mpi_conversion_fn_null_) return nullptr;
  return on_conversion<which>;
}

inline int on_extent(MPI_Datatype type, MPI_Aint* extent, void* extra) {
  const auto& closure = *static_cast<const Closure*>(extra);
  MPI_Fint datatype = number(type);
  MPI_Aint state = closure.state;
  return closure.call(2, &datatype, extent, &state);
}

// The closure of a generalized request. `on_free` deletes it.
inline void* request_closure(MPI_Aint* state, std::array<Subroutine, 3> subroutines) {
  return new Closure{*state, subroutines, state};
}

// The callback gets the state's value as given at the start. Some programs expect a callback's change to
// reach their variable, while in others that variable no longer exists. So it is written only if the callback
// has changed the value.
int call_for_request(void* extra, int which, auto*... arguments) {
  auto& closure = *static_cast<Closure*>(extra);
  MPI_Aint state = closure.state;
  const int code = closure.call(which, &state, arguments...);
  if (state != closure.state) *closure.variable = closure.state = state;
  return code;
}

inline int on_query(void* extra, MPI_Status* status) { return call_for_request(extra, 0, status); }
inline int on_cancel(void* extra, int complete) { return call_for_request(extra, 2, &complete); }
inline int on_free(void* extra) {
  const std::unique_ptr<Closure> last(static_cast<Closure*>(extra));
  return call_for_request(extra, 1);
}

}  // namespace vb::fortran
