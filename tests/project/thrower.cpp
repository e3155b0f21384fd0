// Exceptions from a program's error handlers and callbacks. It is built for both ABIs, and as a plug-in too.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <stdexcept>

#define CHECK(condition) \
  ((condition) ? (void)0 : (std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)))

namespace {

struct Raised {
  int error_class;
};

int raises = 0;
void raise_error(MPI_Comm* /*comm*/, int* code, ...) {
  ++raises;
  Raised raised{};
  MPI_Error_class(*code, &raised.error_class);
  throw raised;
}

// The class that reached the caller, from one run of the handler.
template <class Call>
int caught(Call call) {
  raises = 0;
  try {
    call();
  } catch (const Raised& raised) {
    CHECK(raises == 1);
    return raised.error_class;
  }
  return MPI_SUCCESS;
}

int refuse_copy(MPI_Comm /*comm*/, int /*key*/, void* /*state*/, void* /*in*/, void* /*out*/, int* /*flag*/) {
  throw std::runtime_error("no copies");
}

}  // namespace

extern "C" int throw_through_mpi() {
  MPI_Comm comm = MPI_COMM_NULL, copy = MPI_COMM_NULL;
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_dup(MPI_COMM_SELF, &comm);
  MPI_Comm_create_errhandler(raise_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  int key = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  CHECK(caught([&] { MPI_Send(&key, 1, MPI_INT, 5, 0, comm); }) == MPI_ERR_RANK);
  CHECK(caught([&] { MPI_Ibcast(&key, 1, MPI_INT, 5, comm, &request); }) == MPI_ERR_ROOT);
  CHECK(caught([&] { MPI_Comm_call_errhandler(comm, MPI_ERR_TAG); }) == MPI_ERR_TAG);
  CHECK(std::uncaught_exceptions() == 0 && !std::current_exception());

  // Another callback's exception becomes the call's error.
  MPI_Comm_create_keyval(refuse_copy, MPI_COMM_NULL_DELETE_FN, &key, nullptr);
  MPI_Comm_set_attr(comm, key, nullptr);
  CHECK(caught([&] { MPI_Comm_dup(comm, &copy); }) == MPI_ERR_OTHER);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(MPI_Comm_dup(comm, &copy), text, &length);
  std::puts(std::strstr(text, "no copies") != nullptr ? "passed" : text);
  return std::fflush(stdout);
}

// An argument says that the C++ runtime is a shared library.
int main(int argc, char** /*argv*/) {
  MPI_Init(nullptr, nullptr);
  throw_through_mpi();
  CHECK(argc == 1 || std::uncaught_exceptions() == 0);
  return MPI_Finalize();
}
