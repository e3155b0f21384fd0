// See mpir.c.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

typedef struct MPIR_PROCDESC {
  char* host_name;
  char* executable_name;
  int pid;
} MPIR_PROCDESC;

enum { MPIR_DEBUG_SPAWNED = 1 };

extern MPIR_PROCDESC* MPIR_proctable;  // By rank.
extern int MPIR_proctable_size;
extern volatile int MPIR_being_debugged;  // The debugger sets it.
extern volatile int MPIR_debug_state;
void MPIR_Breakpoint(void);

#ifdef __cplusplus
}
#endif
