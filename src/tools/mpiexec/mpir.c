// The symbols of the MPIR Process Acquisition Interface, which the MPI Forum specifies. A debugger reads the
// layout of the table from the debugging information, so this file always has that.
#include "tools/mpiexec/mpir.h"

MPIR_PROCDESC* MPIR_proctable;
int MPIR_proctable_size;
volatile int MPIR_being_debugged;
volatile int MPIR_debug_state;

// Only the presence of these two counts. They say that mpiexec is no rank, and that it releases the ranks
// itself, so a debugger may attach to any subset of them.
int MPIR_i_am_starter;
int MPIR_partial_attach_ok;

__attribute__((noinline)) void MPIR_Breakpoint(void) { __asm__ volatile("" ::: "memory"); }
