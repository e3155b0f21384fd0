// The procedures that Fortran programs call, under all their linker names. Each calls the C function of its
// own name, which is how a tool written in C sees Fortran's calls.
#include "fortran/callbacks.hpp"

#pragma GCC visibility push(default)
#include "entries/fortran_bindings.inc"
#pragma GCC visibility pop
