// A program for MPICH's or Open MPI's ABI that passes each kind of value that differs from the standard
// ABI's.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define WORLD MPI_COMM_WORLD

// The library that the program is linked to may be too old for these.
int MPIX_Comm_revoke(MPI_Comm comm) __attribute__((weak));
#ifdef OPEN_MPI
int OMPI_Affinity_str(int format, char* given, char* current, char* all) __attribute__((weak));
#define CALL_LACKING() OMPI_Affinity_str(0, NULL, NULL, NULL)
#define LACKING "OMPI_Affinity_str"
enum { revoked = 77 };
#else
int MPIX_Delete_error_class(int error_class) __attribute__((weak));
#define CALL_LACKING() MPIX_Delete_error_class(0)
#define LACKING "MPIX_Delete_error_class"
enum { revoked = 103 };
#endif

static int rank, size;

static int class_of(int code) {
  MPI_Error_class(code, &code);
  return code;
}

static void messages(void) {
  enum { many = 100 };
  int sent[many], got[many], count = 0, index = 0;
  MPI_Request requests[2 * many];
  MPI_Status statuses[2 * many];
  for (int i = 0; i < many; ++i) {
    sent[i] = i;
    MPI_Irecv(&got[i], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[i]);
    MPI_Isend(&sent[i], 1, MPI_INT, (rank + 1) % size, i, WORLD, &requests[many + i]);
  }
  MPI_Waitall(2 * many, requests, statuses);
  for (int i = 0; i < many; ++i) {
    MPI_Get_count(&statuses[i], MPI_BYTE, &count);
    CHECK(got[i] == i && statuses[i].MPI_TAG == i && statuses[i].MPI_SOURCE == (rank + size - 1) % size);
    CHECK(count == 4 && requests[i] == MPI_REQUEST_NULL);
  }
  MPI_Waitany(many, requests, &index, MPI_STATUS_IGNORE);
  CHECK(index == MPI_UNDEFINED);
  statuses->MPI_ERROR = 12345;
  MPI_Recv(got, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, statuses);
  CHECK(statuses->MPI_SOURCE == MPI_PROC_NULL && statuses->MPI_TAG == MPI_ANY_TAG &&
        statuses->MPI_ERROR == 12345);

  MPI_Count large = 0;
  MPI_Status_set_elements_x(statuses, MPI_BYTE, (MPI_Count)3 << 32);
  MPI_Status_set_cancelled(statuses, 1);
  MPI_Get_elements_x(statuses, MPI_BYTE, &large);
  MPI_Test_cancelled(statuses, &count);
  CHECK(large == (MPI_Count)3 << 32 && count == 1);
}

static void add(void* in, void* inout, int* length, MPI_Datatype* type) {
  CHECK(*type == MPI_LONG && *length == 1);
  *(long*)inout += *(long*)in;
}

static void collectives(void) {
  long sum = 1;
  MPI_Op op;
  MPI_Op_create(add, 1, &op);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, op, WORLD);
  MPI_Op_free(&op);
  CHECK(sum == size && op == MPI_OP_NULL);

  int values[8], ones[8], places[8], topology = 0, source = 0, dest = 0, none = 0;
  MPI_Datatype types[8];
  for (int i = 0; i < size; ++i) values[i] = rank, ones[i] = 1, places[i] = 4 * i, types[i] = MPI_INT;
  MPI_Alltoallw(MPI_IN_PLACE, NULL, NULL, NULL, values, ones, places, types, WORLD);
  CHECK(values[size - 1] == size - 1);
  MPI_Comm line;
  MPI_Cart_create(WORLD, 1, &size, &none, 0, &line);
  MPI_Topo_test(line, &topology);
  MPI_Cart_shift(line, 0, size, &source, &dest);
  CHECK(topology == MPI_CART && source == MPI_PROC_NULL && dest == MPI_PROC_NULL);
  MPI_Comm_free(&line);
  const int* volatile unweighted = MPI_UNWEIGHTED;  // GCC would take the constant for an empty array.
  MPI_Dist_graph_create_adjacent(WORLD, 1, &rank, unweighted, 1, &rank, unweighted, MPI_INFO_NULL, 0, &line);
  MPI_Dist_graph_neighbors_count(line, &source, &dest, &none);
  CHECK(source == 1 && none == 0);
}

#ifdef OPEN_MPI
static void extensions(void) {
  MPI_Comm part;
  int members = 0, ignored = 1;
  MPI_Comm_split_type(WORLD, OMPI_COMM_TYPE_HOST, 0, MPI_INFO_NULL, &part);
  MPI_Comm_size(part, &members);
  CHECK(members == size && MPI_Comm_f2c(MPI_Comm_c2f(part)) == part && MPI_Comm_c2f(part) > 2);
  MPI_Comm_split_type(WORLD, OMPI_COMM_TYPE_HWTHREAD, 0, MPI_INFO_NULL, &part);
  CHECK(part != MPI_COMM_NULL && MPI_Comm_c2f(WORLD) == 0 && MPI_Type_f2c(39) == MPI_INT);
  // An argument that is not significant may be any pointer.
  MPI_Allgather(MPI_IN_PLACE, 0, (MPI_Datatype)0x1230, &ignored, 1, MPI_INT, MPI_COMM_SELF);

  // Calls return the class itself, and its string still has the cause.
  char text[MPI_MAX_ERROR_STRING];
  MPI_Comm_set_errhandler(part, MPI_ERRORS_RETURN);
  CHECK(MPI_Send(NULL, 0, MPI_INT, 0, -77, part) == MPI_ERR_TAG);
  MPI_Error_string(MPI_ERR_TAG, text, &members);
  CHECK(strstr(text, "-77") != NULL);
}
#else
static void extensions(void) {
  // Older headers lack the names. The numbers are 1 and -2.
  const MPI_Datatype float16 = 0x4c000246, bfloat16 = 0x4c00024c;
  unsigned short half = rank == 0 ? 0x3c00 : 0xc000, brain = rank < 2 ? 0x3f80 : 0;
  char name[MPI_MAX_OBJECT_NAME];
  int length = 0;
  MPI_Allreduce(MPI_IN_PLACE, &half, 1, float16, MPI_MAX, WORLD);
  MPI_Allreduce(MPI_IN_PLACE, &brain, 1, bfloat16, MPI_SUM, WORLD);
  MPI_Type_get_name(bfloat16, name, &length);
  CHECK(half == 0x3c00 && brain == 0x4000 && strcmp(name, "MPIX_BFLOAT16") == 0);
}
#endif

// No string is longer than the program's header says.
static void strings(void) {
  char name[2 * MPI_MAX_OBJECT_NAME] = {0}, key[2 * MPI_MAX_INFO_KEY];
  int length = 0, keys = 0, found = 0;
  memset(name, 'x', sizeof name - 1);
  MPI_Comm_set_name(MPI_COMM_SELF, name);
  MPI_Comm_get_name(MPI_COMM_SELF, name, &length);
  CHECK(length == MPI_MAX_OBJECT_NAME - 1 && name[length] == 0 && name[length + 1] == 'x');
  MPI_Info info;
  MPI_Info_create(&info);
  MPI_Info_set(info, "mpi_assert_strict_persistent_collective_ordering", "true");
  MPI_Comm_set_info(MPI_COMM_SELF, info);
  MPI_Comm_get_info(MPI_COMM_SELF, &info);
  MPI_Info_get_nkeys(info, &keys);
  while (keys-- > 0) {
    MPI_Info_get_nthkey(info, keys, key);
    MPI_Info_get_valuelen(info, key, &length, &found);
    CHECK(found && strlen(key) < MPI_MAX_INFO_KEY);
  }
}

static int deletions;
static int forget(MPI_Comm comm, int key, void* value, void* state) {
  (void)key, (void)state;
  deletions += comm != MPI_COMM_NULL && value == &deletions;
  return MPI_SUCCESS;
}

static void attributes_and_windows(void) {
  int key = MPI_KEYVAL_INVALID, found = 0, *value = NULL, *cell = NULL;
  MPI_Comm first, second;
  MPI_Comm_create_keyval(MPI_COMM_DUP_FN, forget, &key, NULL);
  MPI_Comm_dup(WORLD, &first);
  MPI_Comm_set_attr(first, key, &deletions);
  MPI_Comm_dup(first, &second);
  MPI_Comm_free(&first);
  MPI_Comm_free(&second);
  MPI_Comm_free_keyval(&key);
  CHECK(deletions == 2 && key == MPI_KEYVAL_INVALID);
  MPI_Comm_get_attr(WORLD, MPI_IO, &value, &found);
  CHECK(found && *value == MPI_ANY_SOURCE);

  MPI_Win win;
  MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, WORLD, &cell, &win);
  MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &value, &found);
  CHECK(*value == MPI_WIN_FLAVOR_ALLOCATE);
  *cell = 0;
  MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
  MPI_Accumulate(&size, 1, MPI_INT, rank == 0 ? MPI_PROC_NULL : 0, 0, 1, MPI_INT, MPI_SUM, win);
  MPI_Win_fence(MPI_MODE_NOSTORE | MPI_MODE_NOSUCCEED, win);
  CHECK(*cell == (rank == 0 ? size * (size - 1) : 0));
  MPI_Win_free(&win);
}

static void types_and_files(const char* name) {
  const int length = 2 * size, cyclic = MPI_DISTRIBUTE_CYCLIC, darg = MPI_DISTRIBUTE_DFLT_DARG,
            mine[] = {rank, rank};
  int integers[8], last = -1, amode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, told = 0;
  MPI_Datatype type, member;
  MPI_Type_create_darray(size, rank, 1, &length, &cyclic, &darg, &size, MPI_ORDER_FORTRAN, MPI_INT, &type);
  MPI_Type_commit(&type);
  MPI_Type_get_contents(type, 8, 0, 1, integers, NULL, &member);
  CHECK(integers[4] == cyclic && integers[5] == darg && integers[7] == MPI_ORDER_FORTRAN &&
        member == MPI_INT);

  MPI_File file;
  CHECK(class_of(MPI_File_open(WORLD, name, MPI_MODE_RDONLY, MPI_INFO_NULL, &file)) == MPI_ERR_NO_SUCH_FILE);
  CHECK(MPI_File_open(WORLD, name, amode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
  MPI_File_get_amode(MPI_File_f2c(MPI_File_c2f(file)), &told);
  MPI_File_set_view(file, 0, MPI_INT, type, "native", MPI_INFO_NULL);
  MPI_File_write_all(file, mine, 2, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
  MPI_File_seek(file, -1, MPI_SEEK_END);
  MPI_File_read(file, &last, 1, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
  CHECK(last == size - 1 && told == amode && file == MPI_FILE_NULL);
  MPI_Type_free(&type);
}

static int raised;
static void note(MPI_Comm* comm, int* code, ...) { raised = *comm == WORLD ? *code : MPI_SUCCESS; }

static void errors(void) {
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(note, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  const int code = MPI_Bcast(NULL, 0, MPI_INT, size, WORLD);
  CHECK(class_of(code) == MPI_ERR_ROOT && raised == code);
  CHECK(class_of(MPI_Send(NULL, 0, MPI_INT, -5, 0, WORLD)) == MPI_ERR_RANK);
  int added = 0, length = 0;
  MPI_Add_error_class(&added);
  MPI_Comm_call_errhandler(WORLD, added);
  CHECK(added > MPI_ERR_LASTCODE && raised == added);

  char text[MPI_MAX_ERROR_STRING];
  CHECK(class_of(CALL_LACKING()) == MPI_ERR_UNSUPPORTED_OPERATION);
  MPI_Error_string(raised, text, &length);
  CHECK(strstr(text, LACKING) != NULL);

  MPI_Comm own;
  MPI_Comm_dup(MPI_COMM_SELF, &own);
  MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
  CHECK(MPIX_Comm_revoke(own) == MPI_SUCCESS && class_of(MPI_Barrier(own)) == revoked);
  MPI_Comm_free(&own);
}

int main(int argc, char** argv) {
  int provided = 0, length = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  CHECK(provided >= MPI_THREAD_SERIALIZED && provided <= MPI_THREAD_MULTIPLE && size <= 8);
  messages();
  collectives();
  extensions();
  strings();
  attributes_and_windows();
  types_and_files(argv[1]);
  errors();
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  MPI_Get_library_version(version, &length);
  if (rank == 0) puts(version);
  return MPI_Finalize();
}
