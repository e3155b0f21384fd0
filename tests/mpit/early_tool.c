// A tool that starts before MPI and ends after it.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : (puts("FAILED: " #condition), exit(1)))

static MPI_T_cvar_handle control(const char* name) {
  int index = -1, count = 0;
  MPI_T_cvar_handle handle = MPI_T_CVAR_HANDLE_NULL;
  CHECK(MPI_T_cvar_get_index(name, &index) == MPI_SUCCESS);
  CHECK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) == MPI_SUCCESS);
  return handle;
}

int main(void) {
  int number = 0, index = -1, rank = 0;
  CHECK(MPI_T_cvar_get_num(&number) == MPI_T_ERR_NOT_INITIALIZED);
  CHECK(MPI_T_init_thread(MPI_THREAD_SINGLE, &number) == MPI_SUCCESS);
  MPI_Count limit = 0;
  CHECK(MPI_T_cvar_read(control("eager_limit"), &limit) == MPI_SUCCESS && limit == 3072);
  limit = 100;
  CHECK(MPI_T_cvar_write(control("eager_limit"), &limit) == MPI_SUCCESS);

  MPI_T_pvar_session session = MPI_T_PVAR_SESSION_NULL;
  MPI_T_pvar_handle waited = MPI_T_PVAR_HANDLE_NULL;
  MPI_T_pvar_session_create(&session);
  MPI_T_pvar_get_index("rendezvous_messages", MPI_T_PVAR_CLASS_COUNTER, &index);
  MPI_T_pvar_handle_alloc(session, index, NULL, &waited, &number);
  MPI_T_pvar_start(session, waited);

  MPI_Init(NULL, NULL);
  CHECK(MPI_T_cvar_write(control("channels"), &limit) == MPI_T_ERR_CVAR_SET_NEVER);
  char data[2][200] = {{0}};
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Sendrecv(data[0], 200, MPI_CHAR, 1 - rank, 0, data[1], 200, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  MPI_Finalize();

  unsigned long long messages = 0;
  CHECK(MPI_T_pvar_read(session, waited, &messages) == MPI_SUCCESS && messages == 1);
  CHECK(MPI_T_finalize() == MPI_SUCCESS);
  CHECK(MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
  return 0;
}
