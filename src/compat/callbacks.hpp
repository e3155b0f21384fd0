// Calls the callbacks that were written for a foreign ABI.
#pragma once

#include "compat/arguments.hpp"
#include "compat/layer.hpp"

namespace vb::compat {

template <class... Arguments>
int call(Callback function, Arguments... arguments) {
  return ours<Code>(reinterpret_cast<int (*)(Arguments...)>(function)(arguments...));
}

using Comms = Handles<MPI_Comm, Comm>;
using Types = Handles<MPI_Datatype, Datatype>;

inline void on_user(Callback function, void* in, void* inout, void* length, MPI_Datatype* type) {
  TheirHandle datatype = theirs<Types>(*type);
  call(function, in, inout, length, &datatype);
}
constexpr auto on_user_c = on_user;

template <class Family>
void on_errhandler(Callback function, Ours<Family>* object, int* error) {
  Theirs<Family> handle = theirs<Family>(*object);
  int code = theirs<Code>(*error);
  call(function, &handle, &code);
  *error = ours<Code>(code);
}

template <class Family>
int on_copy(Callback function, Ours<Family> object, int key, void* state, void* in, void* out, int* flag) {
  return call(function, theirs<Family>(object), key, state, in, out, flag);
}

template <class Family>
int on_delete(Callback function, Ours<Family> object, int key, void* value, void* state) {
  return call(function, theirs<Family>(object), key, value, state);
}

// Calls `use` with the status converted to their layout, and converts it back.
int with_status(MPI_Status* status, auto use) {
  Status converted{};
  if (status != nullptr) write_status(*status, converted);
  const int code = use(&converted);
  if (status != nullptr) read_status(converted, *status);
  return code;
}

inline int on_grequest_query(Callback function, void* state, MPI_Status* status) {
  return with_status(status, [&](Status* converted) { return call(function, state, converted); });
}
constexpr auto on_grequest_poll = on_grequest_query;
inline int on_grequest_free(Callback function, void* state) { return call(function, state); }
inline int on_grequest_cancel(Callback function, void* state, int complete) {
  return call(function, state, complete);
}
// A trampoline cannot forward a floating-point argument, so the timeout is 0, as it is in MPICH.
inline int on_grequest_wait(Callback function, int count, void** states, MPI_Status* status) {
  return with_status(status,
                     [&](Status* converted) { return call(function, count, states, 0.0, converted); });
}

inline int on_datarep_extent(Callback function, MPI_Datatype type, MPI_Aint* extent, void* state) {
  return call(function, theirs<Types>(type), extent, state);
}
inline int on_datarep_conversion(Callback function, void* memory, MPI_Datatype type, Count count, void* file,
                                 MPI_Offset position, void* state) {
  return call(function, memory, theirs<Types>(type), count, file, position, state);
}
constexpr auto on_datarep_conversion_c = on_datarep_conversion;

inline void on_event_cb(Callback function, void* event, void* registration, MPI_T_cb_safety safety,
                        void* state) {
  call(function, event, registration, theirs<Safety>(safety), state);
}
inline void on_event_free_cb(Callback function, void* registration, MPI_T_cb_safety safety, void* state) {
  call(function, registration, theirs<Safety>(safety), state);
}
inline void on_event_dropped_cb(Callback function, Count count, void* registration, int source,
                                MPI_T_cb_safety safety, void* state) {
  call(function, count, registration, source, theirs<Safety>(safety), state);
}

}  // namespace vb::compat
